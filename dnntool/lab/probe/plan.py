"""Decides which builds stand in for the library that wrote a log."""

from __future__ import annotations

from dataclasses import dataclass

from dnntool.analysis.dispatch.setting import Setting
from dnntool.execute.builds import Build, Fit, Lib, Writer, find_builds, rank, survey_builds
from dnntool.lab.probe.library import Library
from dnntool.lab.probe.search import Move
from dnntool.model import isa
from dnntool.trace import Trace

_MOST_BUILDS = 3  # a process has room for about five copies of libdnnl
_MOST_THREADS = 4096


@dataclass(frozen=True)
class Plan:
    """The libraries to ask about one source's problems. There are none if no build fits."""

    libraries: tuple[Library, ...] = ()
    moves: tuple[Move, ...] = ()
    caveat: str = ""  # why none fits
    version: str = ""  # the log's
    other_isa: str = ""  # the log's, if it is not the one that is asked

    def note(self, asked: str) -> str:
        """Names the library that answered, and how it differs from the one that wrote the log."""
        differences = [self.other_isa] if self.other_isa else []
        if not asked.startswith(f"oneDNN {self.version} "):
            differences.insert(
                0, f"oneDNN {self.version}" if self.version else "an unnamed version"
            )
        origin = f"; the log is from {' on '.join(differences)}" if differences else ""
        return f"Asked {asked}{origin}."


def installed(lib: Lib | None) -> list[Build]:
    return survey_builds()[0] if lib is None else find_builds(lib)


def plan_for(trace: Trace, source: int, builds: list[Build]) -> Plan:
    header = trace.sources[source].header
    writer = Writer.of(trace.but(events=trace.events.filter(source=source)))
    if not builds:
        return Plan(caveat="no oneDNN is installed to ask; `dnntool engines` says how to get one")
    if header.version and not header.version.startswith("3."):
        return Plan(caveat=f"the log is from oneDNN {header.version}, and only 3.x can be asked")
    if not header.version and Setting.of(trace).is_before(3):
        return Plan(caveat="the lines are from a version before 3, which cannot be asked")
    by_version = {fit.build.version: fit for fit in reversed(rank(builds, writer))}
    fits = [fit for fit in rank(builds, writer) if by_version[fit.build.version] == fit]
    best, *others = fits[:_MOST_BUILDS]
    logged_isa, here = isa.from_description(header.isa), best.isa or best.build.isa
    # A kernel that a lesser ISA reaches is there on the log's too; the reverse does not hold.
    if logged_isa and here not in isa.included_in(logged_isa):
        return Plan(caveat=f"the log's ISA is {logged_isa}, and here it is {here}")

    def library(fit: Fit, limit: str | None) -> Library:
        # Choosing a kernel starts no threads, so there may be more of them than cores.
        threads = writer.threads(_MOST_THREADS) if fit.build.runtime == "OpenMP" else None
        return Library(str(fit.build.path), str(fit.build), limit, threads)

    moves = []
    if best.isa and logged_isa == here:
        name = best.build.isa
        name = f"AVX-512 ({name})" if name.startswith("avx512") else name
        words = f"run on a CPU with {name}, with no ISA limit"
        moves.append(Move(words, library(best, None), "isa"))
    for fit in others:
        is_older = _number(fit.build.version) < _number(header.version or best.build.version)
        words = f"{'go back to' if is_older else 'use'} {fit.build}"
        moves.append(Move(words, library(fit, fit.isa), "build", is_older))
    libraries = tuple(library(fit, fit.isa) for fit in (best, *others))
    other_isa = "" if logged_isa == here else logged_isa or "an unnamed ISA"
    return Plan(libraries, tuple(moves), version=header.version, other_isa=other_isa)


def _number(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]
