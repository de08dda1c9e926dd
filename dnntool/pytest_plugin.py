"""The `dnntool_check` fixture. pytest loads this in every run, so it imports late."""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from dnntool.checks.results import CheckResult
    from dnntool.execute.worker import Worker


@pytest.fixture(scope="session")
def dnntool_worker() -> Iterator[Worker]:
    """The process in which all the checks of a session run."""
    if sys.platform != "linux":
        pytest.skip("dnntool's checks need Linux")
    from dnntool.execute.worker import Worker

    with Worker() as worker:
        yield worker


@pytest.fixture
def dnntool_check(dnntool_worker: Worker) -> Callable[..., CheckResult]:
    """Like `dnntool.checks.check`. A finding fails the test, and so does checking nothing."""
    from rich.console import Console

    from dnntool.checks.runner import check
    from dnntool.report.text.check import render
    from dnntool.runtime import EngineUnavailable

    def run(target: Any, engine: Any = "numpy", **options: Any) -> CheckResult:
        try:
            result = check(target, engine, worker=dnntool_worker, **options)
        except EngineUnavailable as error:
            pytest.skip(str(error))
        if not result.ok:
            report = io.StringIO()
            Console(file=report, width=120).print(render(result, one_line=True), crop=False)
            pytest.fail(report.getvalue(), pytrace=False)
        for case in result.skipped:
            warnings.warn(f"not checked: {case.problem}: {case.to_json()['reason']}", stacklevel=2)
        for note in result.notes:
            warnings.warn(note, stacklevel=2)
        return result

    return run
