"""Orders builds by how well they stand in for the library that wrote a log."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypeVar

from dnntool.execute.builds.build import Build, cpu_flags
from dnntool.execute.builds.find import Lib, find_builds, survey_builds
from dnntool.model import isa

if TYPE_CHECKING:
    from dnntool.trace import Trace

T = TypeVar("T")


@dataclass(frozen=True)
class Writer:
    """What headers say about the library that wrote some logs. Several may say different things."""

    versions: frozenset[str] = frozenset()
    commits: frozenset[str] = frozenset()
    runtimes: frozenset[str] = frozenset()
    isas: frozenset[str] = frozenset()
    thread_counts: frozenset[int] = frozenset()
    is_torch: bool = False  # a recording of PyTorch, which may have no line of oneDNN

    @classmethod
    def of(cls, *traces: Trace) -> Self:
        """Read the headers of the sources that have calls left after filtering, or else all."""
        headers, commits = [], set[str]()
        for trace in traces:
            used = trace.events["source"].unique() if len(trace.sources) > 1 else ()
            sources = [trace.sources[index] for index in used] or trace.sources
            headers += [source.header for source in sources]
            commits |= _commits(trace, used)
        return cls(
            _stated(header.version for header in headers),
            frozenset(commits),
            _stated(header.runtime for header in headers),
            _stated(isa.from_description(header.isa) for header in headers),
            _stated(header.threads for header in headers) or _stated(map(_mkl_threads, traces)),
            any(recorded_fact(trace, "framework").startswith("PyTorch") for trace in traces),
        )

    def has_commit_of(self, build: Build) -> bool:
        pairs = ((commit, build.commit) for commit in self.commits if build.commit)
        return any(a.startswith(b) or b.startswith(a) for a, b in pairs)  # either may be short

    def may_be(self, build: Build) -> bool:
        """Return whether the headers name this build's version, and no commit but its own."""
        is_other_commit = bool(self.commits) and not self.has_commit_of(build)
        return build.version in self.versions and not is_other_commit

    def threads(self, most: int) -> int | None:
        """Return the logs' thread count, if they agree on one and it is at most `most`."""
        count = _only(self.thread_counts)
        return count if count and count <= most else None


@dataclass(frozen=True)
class Fit:
    """A build, with the options for `get_engine` that bring it closest to a log."""

    build: Build
    is_same_build: bool  # by version, and by commit if the log has one
    isa: str | None  # the limit to set; None if none is needed, or the environment sets one
    threads: int | None  # None if the log has no count, or this machine or build cannot use it


def fits(trace: Trace, lib: Lib | None = None) -> list[Fit]:
    """Return the installed builds, or those at `lib`, with the best fit for this log first.

    The list is empty if none is installed. A `lib` that names no usable build raises.
    """
    return rank(survey_builds()[0] if lib is None else find_builds(lib), Writer.of(trace))


def rank(builds: Iterable[Build], writer: Writer) -> list[Fit]:
    """Order builds by commit, then by nearest version. With no version, the newest is first."""
    wanted = max(map(version_number, writer.versions), default=0)

    def distance(build: Build) -> tuple[int, ...]:
        number = version_number(build.version)
        releases = abs(number // 1000 - wanted // 1000) if wanted else 0
        patches = abs(number - wanted) if wanted and not releases else 0
        is_other_runtime = build.runtime not in writer.runtimes
        is_not_its_own = writer.is_torch and not writer.versions and not build.is_in_torch
        is_other_commit = not writer.has_commit_of(build)
        return is_other_commit, releases, patches, is_not_its_own, -number, is_other_runtime

    return [
        Fit(build, writer.may_be(build), _isa_limit(build, writer), _threads(build, writer))
        for build in sorted(builds, key=distance)
    ]


def recorded_fact(trace: Trace, name: str) -> str:
    """Return a field of the recorder's info line, such as `vendor`, or an empty string."""
    texts = trace.messages.filter(trace.messages["level"] == "info")["text"]
    found = texts.str.extract(f"(?:^|,){name}:([^,]{{1,100}})").drop_nulls()
    return found[0] if len(found) else ""


def _mkl_threads(trace: Trace) -> int | None:
    """Return the most threads that a call of MKL had. Those inside a parallel region had one."""
    extras = trace.signatures.filter(component="mkl")["extra"]
    return max(map(int, extras.str.extract(r"nthr:([0-9]{1,4})").drop_nulls()), default=None)


def _commits(trace: Trace, sources: Collection[int]) -> set[str]:
    info = trace.messages.filter(trace.messages["level"] == "info")
    if len(sources):
        info = info.filter(info["source"].is_in(list(sources)))
    return set(info["text"].str.extract(r"\(commit ([0-9a-f]{7,40})\)").drop_nulls())


def version_number(version: str) -> int:
    """Return a number that orders versions such as `3.12.0`."""
    major, minor, patch, *_ = (*map(int, re.findall("[0-9]{1,3}", version)), 0, 0, 0)
    return (major * 1000 + minor) * 1000 + patch


def _isa_limit(build: Build, writer: Writer) -> str | None:
    logged = _only(writer.isas)
    if not logged or any(os.environ.get(f"{name}_MAX_CPU_ISA") for name in ("ONEDNN", "DNNL")):
        return None
    offered = isa.included_in(build.isa)
    if "avx_vnni" in cpu_flags():  # which AVX-512 does not imply
        offered.add("avx2_vnni")
    shared = [name for name in isa.X86_NAMES if name in offered & isa.included_in(logged)]
    return shared[-1] if shared and shared[-1] != build.isa else None


def _threads(build: Build, writer: Writer) -> int | None:
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    most = int(allowed) if allowed.isdecimal() else len(os.sched_getaffinity(0))
    return writer.threads(most) if build.runtime == "OpenMP" else None


def _stated(values: Iterable[T | None]) -> frozenset[T]:
    return frozenset(value for value in values if value)


def _only(values: frozenset[T]) -> T | None:
    return next(iter(values)) if len(values) == 1 else None
