"""The `Kind` base class with the types in its methods, and helpers that several kinds share."""

from dnntool.model.kinds.base.assembly import Attrs, PerAxis
from dnntool.model.kinds.base.kind import Draw, Examples, Kind, Values
from dnntool.model.kinds.base.tensors import Tensors

__all__ = ["Attrs", "Draw", "Examples", "Kind", "PerAxis", "Tensors", "Values"]
