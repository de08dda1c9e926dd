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
}
