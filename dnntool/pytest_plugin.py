"""The `dnntool_check` fixture. pytest loads this in every run, so it imports late."""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from threading import Event
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from dnntool.checks.results import CheckResult
    from dnntool.checks.targets import Checkable
    from dnntool.execute.builds import Lib
    from dnntool.execute.journal import Progress
    from dnntool.execute.worker import Worker
    from dnntool.runtime import Engine, Implementation


@pytest.fixture(scope="session")
def dnntool_worker() -> Iterator[Worker]:
    """The process in which all the checks of a session run."""
    if sys.platform != "linux":
        pytest.skip("dnntool's checks need Linux")
    from dnntool.execute.worker import Worker

    with Worker() as worker:
        yield worker


@dataclass(frozen=True)
class Checker:
    """The value of the `dnntool_check` fixture."""

    worker: Worker

    def __call__(
        self,
        target: Checkable,
        engine: str | Engine | None = None,
        *,
        lib: Lib | None = None,
        isa: str | None = None,
        impl: str | type[Implementation] | None = None,
        checks: str | Iterable[str] | None = None,
        families: str | Iterable[str] | None = None,
        threads: int | Iterable[int] | None = None,
        repeat: int | None = None,
        top: int | None = None,
        seed: int = 0,
        timeout: float | None = None,
        memory_limit: int | None = None,
        progress: Progress | None = None,
        cancel: Event | None = None,
    ) -> CheckResult:
        from rich.console import Console

        from dnntool.checks import CHECKS, check
        from dnntool.report.text.check import render
        from dnntool.runtime import EngineUnavailable

        try:
            result = check(
                target,
                engine,
                lib=lib,
                isa=isa,
                impl=impl,
                checks=CHECKS if checks is None else checks,
                families=families,
                threads=threads,
                repeat=repeat,
                top=top,
                seed=seed,
                timeout=timeout,
                memory_limit=memory_limit,
                progress=progress,
                cancel=cancel,
                worker=self.worker,
            )
        except EngineUnavailable as error:
            pytest.skip(str(error))
        if not result.ok:
            report = io.StringIO()
            Console(file=report, width=120).print(render(result, one_line=True), crop=False)
            pytest.fail(report.getvalue(), pytrace=False)
        for case in result.skipped:
            warnings.warn(f"not checked: {case.problem}: {case.why_skipped}", stacklevel=2)
        for note in result.notes:
            warnings.warn(note, stacklevel=2)
        return result


@pytest.fixture
def dnntool_check(dnntool_worker: Worker) -> Checker:
    """Like `dnntool.checks.check`. A finding fails the test, and so does checking nothing."""
    return Checker(dnntool_worker)
