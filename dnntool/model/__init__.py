"""Frozen values that parse and print oneDNN's notation. No I/O."""

from dnntool.model import kinds
from dnntool.model.arguments import Argument
from dnntool.model.attributes import Attributes, Quantization
from dnntool.model.finding import Evidence, Finding
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.result import Result
from dnntool.model.shape import RUNTIME_DIM, Axis, Dims, Shape

__all__ = [
    "RUNTIME_DIM",
    "Argument",
    "Attributes",
    "Axis",
    "Dims",
    "Evidence",
    "Finding",
    "MemoryDesc",
    "Problem",
    "Quantization",
    "Result",
    "Shape",
    "kinds",
]
