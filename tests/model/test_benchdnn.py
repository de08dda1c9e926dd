"""Export, then import, gives the problem back."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

import dnntool
from dnntool.analysis.modernize import modernize
from dnntool.checks.fuzz.variations import generate
from dnntool.model import kinds, post_ops
from dnntool.model.benchdnn import NoReproducer, command_line
from dnntool.report.benchdnn import reproducer
from dnntool.trace.read.benchdnn import NOT_READ, read_benchdnn
from tests.report.export.test_benchdnn import confirmed
from tests.report.lines import call, trace_of


def read_all(commands):
    trace = read_benchdnn(commands)
    rows = [trace.signature(sig) for sig in trace.events["sig"]]
    assert [row["aux"] for row in rows if row["prop"] == NOT_READ] == []
    return [modernize(trace.problem(sig))[0] for sig in trace.events["sig"]]


def is_same_request(ours, theirs):
    if (ours.dims, ours.dtype) != (theirs.dims, theirs.dtype):
        return False
    is_open = [desc.is_any or desc.was_any for desc in (ours, theirs)]
    is_vector = sum(size > 1 for size in ours.dims) <= 1 and not ours.strides
    return all(is_open) or ours.same_layout(theirs) or (is_vector and theirs.is_any)


def settings(problem):
    """Return all but the tensors, whichever way a log spells it."""
    aux = {key: value for key, value in problem.aux if value}
    attrs = problem.attrs
    entries = [
        {(each.arg, each.mask, each.groups, each.options) for each in quantization}
        for quantization in (attrs.scales, attrs.zero_points)
    ]
    ops = [
        replace(op, tag=op.tag == "any") if isinstance(op, post_ops.Binary) else op
        for op in attrs.post_ops
    ]
    rest = attrs.but(scales=(), zero_points=(), post_ops=())
    sizes = problem.shape.sizes, problem.shape.beta
    return problem.kind, problem.prop, aux, entries, ops, rest, sizes


def differences(ours, theirs):
    found = [] if settings(ours) == settings(theirs) else [(settings(ours), settings(theirs))]
    found += ours.arguments.keys() ^ theirs.arguments.keys()
    shared = ours.arguments.keys() & theirs.arguments.keys()
    return found + [
        f"{name}: {ours[name]} became {theirs[name]}"
        for name in shared
        if not is_same_request(ours[name], theirs[name])
    ]


def test_commands_give_the_lines_that_benchdnn_printed_for_them():
    infos, commands = zip(*confirmed(), strict=True)
    for info, read in zip(infos, read_all(commands), strict=True):
        assert differences(modernize(trace_of(call(info)).problem(0))[0], read) == [], info


def test_every_problem_of_all_kinds_comes_back(samples):
    trace = dnntool.load(samples / "all_kinds.log")
    commands = [reproducer(row).command for row in trace.signatures.iter_rows(named=True)]
    wrong = {}
    for sig, read in enumerate(read_all(commands)):
        if found := differences(modernize(trace.problem(sig))[0], read):
            wrong[commands[sig]] = found
    assert len(commands) > 500
    assert wrong == {}


def test_most_examples_come_back_unchanged():
    problems = [modernize(problem)[0] for problem in kinds.examples().values()]
    read = read_all([command_line(problem).command for problem in problems])
    assert list(map(differences, problems, read)).count([]) > 0.85 * len(problems)


@pytest.mark.parametrize("kind", kinds.where(lambda kind: kind.is_runnable and not kind.runs_as))
def test_a_generated_problem_comes_back_or_its_command_says_what_differs(kind):
    rng, unchanged = random.Random(kind), 0
    problems = [modernize(generate(kind, rng).problem)[0] for _ in range(60)]
    if kind == "layer_normalization":  # its driver has a fixed epsilon
        problems = [p.but(aux=tuple(each for each in p.aux if each[0] != "eps")) for p in problems]
    written = []
    for problem in problems:
        with suppress(NoReproducer):  # such as a normalization of 6 dimensions
            written.append((problem, command_line(problem)))
    commands = [each.command for _, each in written]
    for (problem, each), read in zip(written, read_all(commands), strict=True):
        found = differences(problem, read)
        assert each.notes or not found, (each.command, found)
        unchanged += not found
    assert unchanged >= (3 if kind == "rnn" else 15)  # its driver fixes most layouts


SDPA = (
    "gpu,sdpa,ocl:micro:reusable,{},query:f16::blocked:abcd::f0 key:f16::blocked:abdc::f0 "
    "val:f16::blocked:abcd::f0 {}dst:f32::blocked:acbd::f0,{},{},1x2x16x8:1x2x8x32:1x2x32x8"
)


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        (("forward_inference", "", "", "alg:softmax_accurate"), ""),
        (("undef", "", "", "msk:causal:top_left"), "--mask=causal_top_left "),
        (
            ("undef", "msk:bf16::blocked:abcd::f0 ", "", "msk:2d scl:div:f32:host"),
            "--mask=buffer_2d --mdt=bf16 --scale=div ",
        ),
    ],
)
def test_sdpa_has_a_reproducer(fields, options):
    assert reproducer(trace_of(call(SDPA.format(*fields))).signature(0)).command == (
        "benchdnn --sdpa --allow-enum-tags-only=0 --engine=gpu --dt=f16:f16:f16:f32 --qtag=abcd "
        f"--ktag=abdc --vtag=abcd --dtag=acbd {options}1x2x16x8:1x2x8x32:1x2x32x8"
    )


def test_a_quantized_sdpa_has_none():
    line = call(SDPA.format("undef", "", "attr-scales:key:7:f16", ""))
    with pytest.raises(NoReproducer, match="cannot quantize"):
        reproducer(trace_of(line).signature(0))


def test_lnorm_gets_no_epsilon_since_benchdnn_would_refuse_it():
    written = command_line(kinds.examples()["layer_normalization/forward_training/CH"])
    assert "eps" not in written.command
    assert written.notes == ("benchdnn uses its own epsilon, 1/16",)
