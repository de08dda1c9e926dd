import os
import sys
import time
from functools import partial
from threading import Event

import pytest

from dnntool.checks import check
from dnntool.checks.conformance import conformance
from dnntool.errors import DnntoolError
from dnntool.execute import journal
from dnntool.execute.kernels.transfer import made_in_worker
from dnntool.execute.runner import OUT_OF_TIME, Runner
from dnntool.execute.worker import Worker
from dnntool.lab.replay import replay
from dnntool.lab.tune import tune
from dnntool.runtime import Unimplemented

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the worker needs Linux")


@pytest.fixture(scope="module")
def worker():
    with Worker() as shared:
        yield shared


def raising(error):
    def job():
        raise error

    return job


@pytest.mark.parametrize("in_process", [False, True])
def test_a_job_passes_is_skipped_or_fails_alike_in_either_process(worker, in_process):
    runner = Runner(None if in_process else worker)
    jobs = lambda: 7, raising(Unimplemented("no")), raising(DnntoolError("bad")), lambda: [][0]
    assert [(each.status, each.value, each.reason) for each in map(runner.run, jobs)] == [
        ("passed", 7, ""),
        ("skipped", None, "no"),
        ("failed", None, "bad"),
        ("failed", None, "IndexError: list index out of range"),
    ]
    assert (runner.run(os.getpid).value == os.getpid()) == in_process


def test_a_crash_is_retried_after_the_set_up_but_only_if_other_jobs_came_first(worker):
    runner = Runner(worker)
    runner.set_up(lambda: os.environ.update(STATE="ready"))
    runner.run(lambda: os.environ.update(STATE="spoilt"))
    victim = runner.run(lambda: os.environ["STATE"] == "ready" or os.abort())
    assert (victim.value, victim.first_try.reason) == (True, "the job was killed by SIGABRT")
    runner.restart()
    culprit = runner.run(os.abort)
    assert (culprit.status, culprit.crashed, culprit.first_try) == ("failed", True, None)


def test_a_deadline_stops_a_job_and_skips_the_next(worker):
    Runner(worker).run(int)
    runner = Runner(worker, deadline=time.monotonic() + 1)
    stopped = runner.run(partial(time.sleep, 600))
    assert (stopped.death.hung, stopped.first_try) == (True, None)
    assert runner.run(int).reason == OUT_OF_TIME


def test_a_job_reports_progress_and_is_cancelled(worker):
    cancel, seen = Event(), []

    def progress(*position):
        seen.append(position)
        if position[2] == "inside":
            cancel.set()

    def job(item):
        if item == "b":
            journal.tell_progress(0, 1, "inside")
            time.sleep(600)
        return item

    runner = Runner(worker, progress, cancel)
    assert runner.map(lambda item: runner.run(partial(job, item)).value, "abc", str.upper) == ["a"]
    assert seen == [(0, 3, "A"), (1, 3, "B"), (0, 1, "inside")]


def test_a_value_made_in_the_worker_is_kept_between_jobs(worker):
    job = partial(lambda calls: calls.append(0) or len(calls), made_in_worker(list))
    assert [Runner(worker).run(job).value for _ in range(3)] == [1, 2, 3]


def test_the_code_of_no_command_loads_polars_in_the_worker():
    job = partial(lambda *_: "polars" in sys.modules, replay, tune, check, conformance)
    with Worker() as fresh:
        assert Runner(fresh).run(job).value is False
