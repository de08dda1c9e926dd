import json
import shlex
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import wraps
from pathlib import Path
from threading import Event

import pytest
from rich.console import Console

import dnntool
from dnntool.checks.findings import Stopped
from dnntool.checks.fuzz import bench, campaign, shares, triage
from dnntool.checks.fuzz.bench import Bench
from dnntool.checks.results import Checked
from dnntool.errors import InternalError
from dnntool.execute.outcome import Cancelled
from dnntool.model import Problem
from dnntool.report import render
from tests.checks.fuzz import planted
from tests.plugins.onednn.builds import path_of

PLANTED = planted.__file__


def fuzz(*kernels, count=60, **options):
    return dnntool.fuzz(kernels=kernels, count=count, jobs=1, isa="any", **options)


def command(*words):
    program = Path(sys.executable).with_name("dnntool")
    return subprocess.run([program, *map(str, words)], capture_output=True, text=True)


def test_a_bug_in_a_tail_is_found_once_and_shrunk():
    (fault,) = fuzz(planted.BadTail).findings
    assert (fault.rule, fault.impl, fault.is_minimal) == ("mismatch", "planted:tail", True)
    src = Problem.parse(fault.problem)["src"]
    assert (src.dims, src.tag) == ((17,), "a")
    assert fault.count > 1


def test_a_bug_in_one_layout_is_found_once_and_shrunk():
    (fault,) = fuzz(planted.BadLayout, count=100).findings
    src = Problem.parse(fault.problem)["src"]
    assert (src.dims, src.tag) == ((1, 1), "aB8b")


def test_shrinking_keeps_to_problems_that_the_kernel_takes():
    (fault,) = fuzz(planted.CrashesInItsLayout, count=1).findings
    assert Problem.parse(fault.problem)["weights"].tag in ("ba", "any")


def test_two_bugs_of_one_kernel_are_told_apart():
    assert sorted(f.rule for f in fuzz(planted.TwoBugs).findings) == ["exception", "mismatch"]


def test_kernels_that_fail_on_one_unusual_feature_are_one_finding():
    kernels = planted.IgnoresTheLayout, planted.IgnoresTheLayoutToo, planted.AlwaysWrong
    alone, shared = sorted(fuzz(*kernels, count=120).findings, key=lambda fault: len(fault.impls))
    assert (alone.impls, alone.related) == (("planted:always",), ())
    assert {shared.impl, *(each.impl for each in shared.related)} == {*shared.impls}
    assert {*shared.impls} == {"planted:order", "planted:too"}


def test_a_slow_kernel_leaves_the_time_to_the_others(monkeypatch):
    def check(self, case, like=None):
        clock[0] += 100 if case.impl == "planted:slow" else 0.1
        if self.stop.is_set():
            raise Cancelled
        return Checked(str(case.problem), case.impl, ran=("guard",))

    clock = [0.0]
    for module in campaign, shares:
        monkeypatch.setattr(module, "monotonic", lambda: clock[0])
    monkeypatch.setattr(Bench, "check", check)
    fast = [type(f"Fast{n}", (planted.Relu,), {"name": f"clean:{n}"}) for n in range(7)]
    slow = type("Slow", (planted.Relu,), {"name": "planted:slow"})
    result = fuzz(*fast, slow, count=80, budget=300)
    assert result.problems >= 78
    assert "planted:slow" not in [row.impl for row in result.reached]
    assert result.skipped[shares.TOO_SLOW] > 2


@pytest.mark.parametrize("kernel", [planted.Relu, planted.Picky])
def test_a_clean_kernel_passes_and_gets_every_problem(kernel):
    result = fuzz(kernel, count=100)
    assert result.ok
    assert [(row.impl, row.problems) for row in result.reached] == [(kernel.name, 100)]


@pytest.mark.parametrize(
    ("kernel", "rule"), [(planted.RaisesInSetup, "exception"), (planted.ExitsInSetup, "crash")]
)
def test_a_fault_in_dispatch_is_a_finding(kernel, rule):
    assert [fault.rule for fault in fuzz(kernel, count=12).findings] == [rule]


def test_a_seed_gives_the_same_problems_on_any_number_of_cores(monkeypatch):
    def problems(seed, jobs):
        seen, check = [], Bench.check
        with monkeypatch.context() as patch:
            patch.setattr(Bench, "check", lambda *a: seen.append(repr(a[1])) or check(*a))
            options = {"kind": "sum,shuffle,concat", "checks": "stack", "count": 30}
            assert dnntool.fuzz("numpy", seed=seed, jobs=jobs, **options).problems == 30
        return Counter(seen)

    assert problems(1, jobs=1) == problems(1, jobs=3) != problems(2, jobs=1)


@pytest.mark.parametrize("how", ["event", "interrupt"])
def test_cancelling_keeps_what_was_found(how):
    cancel = Event()

    def progress(done, total, text):
        if not text.endswith(" 0 faults"):
            cancel.set() if how == "event" else signal.raise_signal(signal.SIGINT)

    result = fuzz(planted.BadTail, count=10**6, progress=progress, cancel=cancel)
    assert result.cancelled
    assert [(f.rule, f.is_minimal) for f in result.findings] == [("mismatch", False)]
    with (console := Console(width=100)).capture() as shown:
        console.print(render(result))
    assert "before this problem was fully shrunk" in shown.get()


def test_a_bug_in_dnntool_skips_one_problem_and_is_no_all_clear(monkeypatch):
    check, errors = bench.check, [InternalError("planted")]

    @wraps(check)
    def fails_once(*arguments, **options):
        if errors:
            raise errors.pop()
        return check(*arguments, **options)

    monkeypatch.setattr(bench, "check", fails_once)
    result = fuzz(planted.Relu, count=3)
    assert (result.ok, result.problems, len(result.errors)) == (False, 2, 1)
    assert "a bug in dnntool" in next(iter(result.skipped))


def test_a_bug_in_shrinking_loses_no_finding(monkeypatch):
    monkeypatch.setattr(triage, "shrink", lambda *_: 1 / 0)
    result = fuzz(planted.BadTail, count=30)
    assert [(fault.rule, fault.is_minimal) for fault in result.findings] == [("mismatch", False)]
    assert "ZeroDivisionError" in str(result.errors[0])


@pytest.mark.parametrize(("hangs", "rules"), [(1, []), (2, ["hang"])])
def test_only_a_hang_that_repeats_is_a_finding(monkeypatch, hangs, rules):
    check, left = Bench.check, [Stopped("execute", rule="hang", message="planted")] * hangs

    def hanging(*arguments):
        return replace(check(*arguments), findings=(left.pop(),) if left else ())

    monkeypatch.setattr(Bench, "check", hanging)
    assert [fault.rule for fault in fuzz(planted.Relu, count=1).findings] == rules


def test_a_budget_that_allows_nothing_is_no_all_clear():
    result = fuzz(planted.Relu, budget=0.001)
    assert (result.ok, result.problems, result.cancelled) == (False, 0, False)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kind": "nothing"}, "cannot fuzz 'nothing'"),
        ({"kind": "matmul"}, "none of your kernels"),
        ({"scale": 1e9}, "scale must be"),
        ({"budget": -1}, "budget must be"),
        ({"checks": "nothing"}, "no check 'nothing'"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(dnntool.DnntoolError, match=words):
        fuzz(planted.Relu, **options)


def test_the_printed_command_reproduces_a_finding():
    done = command("fuzz", "--kernels", f"{PLANTED}:BadTail", "--count", 40, "--seed", 3, "--json")
    assert done.returncode == 1, done.stderr
    report = json.loads(done.stdout)
    (finding,) = report["findings"]
    assert report["problems"] == 40
    assert finding.keys() >= {"rule", "impl", "problem", "message"}
    words = shlex.split(finding["details"]["reproduce"])
    again = command(*words[words.index("dnntool") + 1 :], "--json")
    assert [each["message"] for each in json.loads(again.stdout)["findings"]] == [
        finding["message"]
    ]


def test_the_exit_status_tells_a_pass_from_nothing_checked():
    clean = command("fuzz", "--kernels", f"{PLANTED}:Relu", "--count", 5)
    assert clean.returncode == 0, clean.stderr
    assert "clean:relu" in clean.stdout
    refused = command("fuzz", "--kernels", f"{PLANTED}:Refuses", "--count", 5, "--isa", "any")
    assert refused.returncode == 2
    assert "nothing was checked" in refused.stderr


def test_libdnnl_is_fuzzed_on_its_implementations_instruction_sets_and_threads():
    result = dnntool.fuzz(lib=path_of("wheel"), kind="softmax", count=30, checks="stack")
    assert result.ok
    assert len(result.reached) >= min(len(result.isas), 3)
    assert len(result.threads) >= 3
