"""The plural noun that the UI uses for the calls of each operation."""

OPERATIONS = {
    "exec": "executions",
    "create": "creations",
    "create_nested": "nested creations",
    "external": "external kernel calls",
    "ukernel": "ukernel calls",
    "graph_exec": "graph executions",
    "graph_compile": "graph compilations",
    "graph_op": "graph ops",
    "mkl": "logged MKL calls",
    "mkl_parallel": "MKL calls by other threads",
}


def titled(op: str) -> str:
    """Returns the noun of an operation with a capital first letter."""
    return OPERATIONS[op][0].upper() + OPERATIONS[op][1:]
