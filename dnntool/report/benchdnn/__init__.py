"""Logged problems as command lines for benchdnn 3.12."""

from dnntool.model.kinds.base.benchdnn import NoReproducer
from dnntool.report.benchdnn.command import Reproducer, reproducer
from dnntool.report.benchdnn.script import reproducers, script

__all__ = ["NoReproducer", "Reproducer", "reproducer", "reproducers", "script"]
