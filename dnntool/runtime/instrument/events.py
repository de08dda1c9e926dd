"""The events that hooks produce, and their verbose lines."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dnntool.model import Problem
from dnntool.runtime.errors import Rejection, raised_at
from dnntool.runtime.instrument.observer import Observer
from dnntool.runtime.memory import Device
from dnntool.runtime.primitive import Call, Implementation
from dnntool.runtime.primitive.descriptor import Signature
from dnntool.trace.formats import writer


class Note(NamedTuple):
    """The text of a line that has no duration."""

    text: str
    location: str


# Operation, signature, start, and either the end or a Note.
Event = tuple[str, Signature, float, Any]


class EventSource(Observer):
    """Turns each hook into an Event for `keep`."""

    def keep(self, event: Event) -> None:
        raise NotImplementedError

    def executed(self, call: Call, start: float, end: float) -> None:
        self.keep(("exec", call.signature, start, end))

    def created(
        self, impl: Implementation, state: str, nested: bool, start: float, end: float
    ) -> None:
        operation = f"create_nested:{state}" if nested else f"create:{state}"
        self.keep((operation, impl.signature, start, end))

    def rejected(self, engine: Device, rejection: Rejection) -> None:
        note = Note(rejection.reason, rejection.location)
        self._note("create:dispatch", engine, rejection.impl, rejection.problem, note)

    def invalid(self, engine: Device, problem: Problem, message: str, location: str) -> None:
        self._note("exec:check", engine, "", problem, Note(message, location))

    def failed(self, call: Call, error: Exception) -> None:
        note = Note(f"{call.impl.name} raised {error!r}", raised_at(error))
        self._note("error", call.primitive.engine, "", call.problem, note)

    def _note(
        self, operation: str, engine: Device, impl: str, problem: Problem, note: Note
    ) -> None:
        self.keep((operation, (engine, engine.label, impl, problem), time.perf_counter(), note))


class Formatter:
    """Makes the lines of one log: a header comes first, and a GPU is named before its first use."""

    def __init__(self) -> None:
        self._announced: set[str] = set()

    def lines(self, events: Iterable[Event], epoch: float | None) -> Iterator[str]:
        """Yields the lines. `epoch` is Unix time minus `perf_counter`; None omits timestamps."""
        described: dict[int, str] = {}  # by identity: the events keep their signatures alive
        for operation, signature, start, end in events:
            description = described.get(id(signature))
            if description is None:
                engine, label, impl, problem = signature
                description = described[id(signature)] = problem.info(label, impl)
                if engine.label not in self._announced:
                    yield from self._header(engine, epoch is not None)
            stamp = None if epoch is None else (start + epoch) * 1e3
            if type(end) is float:
                yield writer.timed(stamp, operation, description, (end - start) * 1e3)
            else:
                text = f"{description},{end.text}" if signature[2] else end.text
                yield writer.message(stamp, operation, signature[3].kind, text, end.location)

    def _header(self, engine: Device, timestamps: bool) -> Iterator[str]:
        is_first = not self._announced
        self._announced.add(engine.label)
        if is_first:
            yield writer.info(engine.banner)
        if engine.kind == "cpu":
            yield writer.info(f"cpu,runtime:{engine.runtime_kind},nthr:{engine.threads}")
            yield writer.info(f"cpu,isa:{engine.isa}")
        else:
            yield writer.info(f"{engine.kind},runtime:{engine.runtime_kind}")
            name = engine.device.replace(",", "")
            yield writer.info(f"{engine.kind},engine,{engine.index},name:{name}")
        if is_first:
            yield writer.template(timestamps)


def current_epoch() -> float:
    """Returns what to add to `perf_counter` for oneDNN's clock, which on Windows is the same."""
    return 0.0 if sys.platform == "win32" else time.time() - time.perf_counter()
