"""A function that only passes its options on has the same options and defaults as its target."""

import inspect

import pytest

import dnntool
from dnntool.analysis.diff import diff
from dnntool.analysis.doctor import doctor
from dnntool.analysis.summary.breakdown import top
from dnntool.api import Filters
from dnntool.checks import CHECKS, check
from dnntool.lab.optimize import search
from dnntool.lab.probe import explain
from dnntool.lab.replay import replay
from dnntool.lab.tune import tune
from dnntool.pytest_plugin import Checker
from dnntool.report.export import export
from dnntool.trace import Selection

Trace = dnntool.Trace


def options(function):
    found = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in found if each.default is not each.empty}


@pytest.mark.parametrize(
    ("front", "target", "added", "hidden"),
    [
        (Trace.replay, replay, [], []),
        (Trace.tune, tune, [], []),
        (Trace.check, check, [], ["worker"]),
        (Checker.__call__, check, [], ["worker"]),
        (Trace.filter, Selection.of, [], []),
        (Trace.top, top, [], []),
        (Trace.why, explain, [], []),
        (Trace.doctor, doctor, ["probe", "lib"], ["name_layers"]),
        (Trace.diff, diff, [], []),
        (Trace.export, export, [], []),
        (dnntool.optimize, search.optimize, ["inputs", "step", "optimizer"], []),
    ],
    ids=lambda each: getattr(each, "__qualname__", ""),
)
def test_options_and_defaults_agree(front, target, added, hidden):
    ours = {name: value for name, value in options(front).items() if name not in added}
    if target is check and ours["checks"] is None:  # so that importing them loads no checks
        ours["checks"] = CHECKS
    assert ours == {name: value for name, value in options(target).items() if name not in hidden}


def test_the_filters_of_other_methods_are_those_of_filter():
    assert Filters.__annotations__.keys() == options(Trace.filter).keys()
