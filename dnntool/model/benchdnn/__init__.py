"""Problems as benchdnn commands, and back. Each kind declares its driver's options once."""

from dnntool.model.benchdnn.read import DRIVERS, is_command, read_problem
from dnntool.model.benchdnn.write import Reproducer, command_line, finish
from dnntool.model.kinds.base.benchdnn import NoReproducer, NotRead

__all__ = [
    "DRIVERS",
    "NoReproducer",
    "NotRead",
    "Reproducer",
    "command_line",
    "finish",
    "is_command",
    "read_problem",
]
