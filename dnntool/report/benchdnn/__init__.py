"""Logged problems as command lines for benchdnn 3.12."""

from dnntool.model.benchdnn import NoReproducer, Reproducer
from dnntool.report.benchdnn.command import reproducer
from dnntool.report.benchdnn.script import reproducers, script

__all__ = ["NoReproducer", "Reproducer", "reproducer", "reproducers", "script"]
