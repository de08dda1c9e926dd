"""Says why a problem runs far faster here than in the log, and what would bring that to the log."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from dnntool.execute.builds import Writer, describe
from dnntool.execute.builds.fit import version_number
from dnntool.execute.machine import is_other_vendor
from dnntool.lab.tune.result import Gap, Timing
from dnntool.model import isa
from dnntool.runtime import Engine

if TYPE_CHECKING:
    from dnntool.lab.tune.targets import TuneTarget
    from dnntool.trace import Trace

_FAR = 3  # times slower in the log, which is more than a model's other work explains
_MACHINE = "the machine, or what else it was doing"


@dataclass(frozen=True)
class Setting:
    """How the engine here differs from what wrote the log, in the ways that can make it faster."""

    is_host: bool
    library: str | None  # the change of library, in words, if this is another
    better_isa: str | None
    more_threads: int | None
    is_other_vendor: bool

    @classmethod
    def of(cls, trace: Trace, engine: Engine, threads: int) -> Self:
        writer = Writer.of(trace)
        has_more = any(engine.isa not in isa.included_in(each) for each in writer.isas)
        return cls(
            engine.is_host,
            _library(writer, engine),
            engine.isa if has_more and engine.kind == "cpu" else None,
            threads if threads > max(writer.thread_counts, default=threads) else None,
            is_other_vendor(trace),
        )


def find_gap(
    target: TuneTarget, picked: Timing, setting: Setting, is_other_request: bool
) -> Gap | None:
    """Compare the pick with the logged call. Returns None if they are alike."""
    logged = target.logged
    if not (logged.calls and logged.median_ms):
        return None
    factor = target.steady_ms / logged.calls / picked.ms
    if logged.is_mkl:
        return _from_mkl(factor, logged.threads, picked, setting)
    if factor < _FAR:
        return None
    differs = [
        setting.library and f"the library ({setting.library})",
        setting.better_isa and f"the ISA ({setting.better_isa} here)",
        setting.more_threads and f"the threads ({setting.more_threads} here)",
        is_other_request and "the request (see the note)",
    ]
    named = tuple(each for each in differs if each)
    # Only another kernel shows that the library or the ISA is the cause, not the machine.
    is_other_kernel = picked.impl != logged.impl
    if is_other_kernel:
        named = (f"the kernel ({logged.impl or 'not named'} in the log)", *named)
    causes = [setting.library, setting.better_isa and f"a CPU with {setting.better_isa}"]
    if is_other_kernel and any(causes) and not is_other_request:
        tradeoff = "cpu" if setting.better_isa else "threads" if setting.more_threads else None
        return Gap(factor, named, " on ".join(filter(None, causes)), tradeoff)
    if setting.more_threads and factor <= setting.more_threads:
        return Gap(factor, named, f"{setting.more_threads} threads", "threads")
    cause = _MACHINE if logged.calls > 1 else f"{_MACHINE}; the log has only a cold first call"
    return Gap(factor, (*named, cause), None, None)


def _from_mkl(factor: float, threads: int | None, picked: Timing, setting: Setting) -> Gap:
    if setting.is_other_vendor:
        return Gap(factor, ("the CPU's maker",), "oneDNN", "cpu")
    if threads and threads != picked.threads:
        differs = f"the threads ({threads} in the log, {picked.threads} here)"
        return Gap(factor, (differs,), "oneDNN", "threads")
    return Gap(factor, (), "oneDNN", None)


def _library(writer: Writer, engine: Engine) -> str | None:
    if engine.name != "onednn":
        return None
    build = describe(Path(engine.options["lib"]))
    if writer.may_be(build):
        return None
    logged = max(map(version_number, writer.versions), default=None)
    if logged is not None and logged < version_number(build.version):
        return f"upgrade to oneDNN {build.version}"
    if build.version in writer.versions:
        return f"switch to this build of oneDNN {build.version}"
    return f"switch to oneDNN {build.version}"
