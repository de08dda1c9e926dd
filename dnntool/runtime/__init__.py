"""oneDNN's primitive life cycle: dispatch, create through a cache, execute on a stream."""

from dnntool.runtime.dispatch import primitive_cache
from dnntool.runtime.engine import Engine, EngineSpec
from dnntool.runtime.errors import (
    EngineUnavailable,
    InvalidArguments,
    OutOfMemory,
    Rejection,
    Unimplemented,
)
from dnntool.runtime.instrument.observer import Observer
from dnntool.runtime.instrument.recording import Recorder
from dnntool.runtime.instrument.verbosity import verbose
from dnntool.runtime.memory import Allocation, Memory
from dnntool.runtime.plugins import engine_names, get_engine
from dnntool.runtime.primitive import BaseEngine, Call, Implementation, Primitive, Stream
from dnntool.runtime.primitive.descriptor import BACKWARD, FORWARD

__all__ = [
    "BACKWARD",
    "FORWARD",
    "Allocation",
    "BaseEngine",
    "Call",
    "Engine",
    "EngineSpec",
    "EngineUnavailable",
    "Implementation",
    "InvalidArguments",
    "Memory",
    "Observer",
    "OutOfMemory",
    "Primitive",
    "Recorder",
    "Rejection",
    "Stream",
    "Unimplemented",
    "engine_names",
    "get_engine",
    "primitive_cache",
    "verbose",
]
