"""oneDNN's primitive life cycle: dispatch, create through a cache, execute on a stream."""

from dnntool.runtime.cache import primitive_cache
from dnntool.runtime.call import Call
from dnntool.runtime.declaration import BACKWARD, FORWARD
from dnntool.runtime.engine import Engine, EngineSpec
from dnntool.runtime.errors import (
    EngineUnavailable,
    InvalidArguments,
    OutOfMemory,
    Rejection,
    Unimplemented,
)
from dnntool.runtime.implementation import Implementation
from dnntool.runtime.instrument.recording import Recorder
from dnntool.runtime.instrument.verbosity import verbose
from dnntool.runtime.memory import Allocation, Memory
from dnntool.runtime.observers import Observer
from dnntool.runtime.plugins import engine_names, get_engine
from dnntool.runtime.primitive import Primitive
from dnntool.runtime.stream import Stream

__all__ = [
    "BACKWARD",
    "FORWARD",
    "Allocation",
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
