"""The helper process that takes verbose lines out of a program's output."""

# One of these follows each mark. After the client's LAST it wants no more records, and after
# the relay's LAST the relay ends.
MORE, LAST = b"+", b"."
