"""The parts from which each kind declares its benchdnn driver, for writing and for reading."""

from dnntool.model.kinds.base.benchdnn.command import Command, NoReproducer
from dnntool.model.kinds.base.benchdnn.draft import Descs, Draft, NotRead

__all__ = ["Command", "Descs", "Draft", "NoReproducer", "NotRead"]
