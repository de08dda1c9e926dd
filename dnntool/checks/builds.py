"""Tells which of several builds of a library have a fault."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dnntool.checks.results import CheckResult
from dnntool.errors import DnntoolError
from dnntool.model import Result


def build_names(devices: Iterable[str]) -> list[str]:
    """Name each build by its version, and by its position too if two have the same."""
    banners = [device.partition(" on ")[0] for device in devices]
    return [
        f"{banner} (#{number})" if banners.count(banner) > 1 else banner
        for number, banner in enumerate(banners, start=1)
    ]


def verdict(statuses: Mapping[str, str]) -> str:
    """Say how a fault came or went, given whether each build passed, failed or skipped it."""
    ran = sorted((name for name in statuses if statuses[name] != "skipped"), key=_version)
    failing = [name for name in ran if statuses[name] == "failed"]
    passing = [name for name in ran if statuses[name] == "passed"]
    if not passing:
        return "in every build" if len(failing) == len(statuses) else "not run on the others"
    if ran[-1] in failing:
        first = ran[ran.index(passing[-1]) + 1]
        if _version(first) > _version(passing[-1]):
            return f"a regression in {first}"
    elif failing:
        first = ran[ran.index(failing[-1]) + 1]
        if _version(first) > _version(failing[-1]):
            return f"fixed in {first}"
    return f"only in {', '.join(failing)}"


def _version(name: str) -> list[int]:
    found = re.search(r"v(\d+(?:\.\d+)*)", name)
    return [int(part) for part in found[1].split(".")] if found else []


@dataclass(frozen=True, repr=False)
class BuildComparison(Result):
    """One run of `check` on each build, and the problems that fail on any of them."""

    results: Mapping[str, CheckResult]  # by the build's name
    faults: Mapping[str, Mapping[str, str]]  # for each such problem, its status on each build

    def __repr__(self) -> str:
        return f"<BuildComparison: {len(self.faults)} failing on {', '.join(self.results)}>"

    @property
    def ok(self) -> bool:
        """Whether every build was checked and nothing was found."""
        return all(result.ok for result in self.results.values())

    def to_json(self) -> dict[str, Any]:
        """Return the lists of every build joined, with each entry naming its build."""
        reports = {name: result.to_json() for name, result in self.results.items()}
        data: dict[str, Any] = {
            key: [entry | {"build": name} for name, each in reports.items() for entry in each[key]]
            for key in ("passed", "skipped", "failed", "findings", "skipped_checks")
        }
        results = self.results.values()
        return data | {
            "engine": next(iter(results)).engine,
            "devices": [result.device for result in results],
            "faults": [
                {"problem": problem, "builds": dict(statuses), "verdict": verdict(statuses)}
                for problem, statuses in self.faults.items()
            ],
            "notes": list(dict.fromkeys(note for result in results for note in result.notes)),
            "cancelled": any(result.cancelled for result in results),
        }


def compare_builds(results: Sequence[CheckResult]) -> BuildComparison:
    """Compare what `check` found for one input on each of several builds."""
    if not results:
        raise DnntoolError("there are no results to compare")
    named = dict(zip(build_names(result.device for result in results), results, strict=True))
    statuses = {  # a problem may have several cases, and the worst counts
        name: {case.problem: case.status for case in (*result.passed, *result.failed)}
        for name, result in named.items()
    }
    failing = dict.fromkeys(case.problem for result in results for case in result.failed)
    faults = {
        problem: {name: found.get(problem, "skipped") for name, found in statuses.items()}
        for problem in failing
    }
    return BuildComparison(named, faults)
