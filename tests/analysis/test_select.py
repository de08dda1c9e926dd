"""The command line, Python and the terminal UI select the same calls."""

import asyncio
import csv
import io
import re

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import dnntool
from dnntool.cli.main import cli as commands
from dnntool.trace import Selection
from dnntool.trace.selection import query_for
from tests.tui.driving import opened, piloted, relu, sample, scope

_VALUES = {
    "kind": ["conv", "reorder", "convolution", "pool", "matmul", "inner"],
    "impl": ["ref", "jit", "avx2", "jit:uni", "gemm", "any"],
    "dtype": ["s8", "u8", "f32", "f16", "u8:s8"],
    "module": ["net", "net.a", "net.a b", "(none)", "ne"],
    "source": ["a", "b.log", "*.log"],
}
_FILTERS = st.fixed_dictionaries(
    {},
    optional={
        name: st.lists(st.sampled_from(values), min_size=1, max_size=2).map(",".join)
        for name, values in _VALUES.items()
    },
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, samples):
    folder = tmp_path_factory.mktemp("run")
    (folder / "a.log").write_text((samples / "cnn_int8_ref_fallback_avx2.log").read_text())
    scopes = [scope("net.a", 0, 4), scope("net.a b", 5, 4), scope("net", 0, 15)]
    calls = [relu(1, start=start, impl="ref:any") for start in (1, 6, 11, 20)]
    (folder / "b.log").write_text("".join([*calls, *scopes]))
    return folder


def on_the_command_line(log, filters):
    options = [f"--{name}={value}" for name, value in filters.items()]
    done = CliRunner().invoke(commands, ["top", str(log), "--by=id", "--csv", *options])
    assert done.exit_code == 0, done.output
    return {int(row["id"]): int(row["calls"]) for row in csv.DictReader(io.StringIO(done.stdout))}


def typed(filters):
    def quoted(values):
        return ",".join(f'"{value}"' if " " in value else value for value in values.split(","))

    return " ".join(f"{name}={quoted(values)}" for name, values in filters.items())


@settings(max_examples=3)
@given(st.lists(_FILTERS, min_size=12, max_size=12))
def test_all_front_ends_select_the_same_calls(folder, several):
    trace = dnntool.load(folder)

    async def compare():
        async with opened(folder) as user:
            await user.press("2")
            for filters in several:
                in_python = dict(trace.top("id", **filters).rows["id", "calls"].rows())
                assert on_the_command_line(folder, filters) == in_python
                await user.paste_filter(typed(filters))
                if in_python:
                    shown = user.app.workspace.view.query_one("#rows").sheet.rows
                    assert dict(shown["id", "calls"].rows()) == in_python
                else:
                    assert "No executions match" in user.sees

    asyncio.run(compare())


@pytest.mark.parametrize(
    ("log", "term", "calls"),
    [("capi_plain_layouts_v3_13", "impl=ref", 4), ("cnn_int8_ref_fallback_avx2", "dtype=s8", 108)],
)
@piloted
async def test_a_term_means_the_same_in_the_ui(log, term, calls):
    assert sum(on_the_command_line(sample(log), dict([term.split("=")])).values()) == calls
    async with opened(sample(log)) as user:
        await user.filter(term)
        assert user.line("Execute").endswith(f" {calls} calls")


@given(st.lists(st.text('a "=,-#', min_size=1, max_size=6), min_size=1, max_size=3))
def test_options_read_back_from_their_query(values):
    terms = Selection.of(impl=values, match=values[0]).terms
    assert [term.values for term in terms] == [tuple(values), (values[0],)]


def test_two_equal_signs_ask_for_the_whole_value(tmp_path):
    (tmp_path / "log").write_text(relu(1, impl="jit:avx2") + relu(2, impl="jit:avx2_vnni"))
    signatures = dnntool.load(tmp_path).signatures
    assert Selection("impl=jit:avx2").matches(signatures).to_list() == [True, True]
    assert Selection(query_for({"impl": "jit:avx2"})).matches(signatures).to_list() == [True, False]


def test_a_filtered_trace_knows_how_much_of_the_run_is_in_onednn(cli):
    log = sample("resnet50_f32_nchw")
    whole = dnntool.load(log)
    part = whole.filter(kind="reorder")
    assert part.whole is whole and part.execs.height < whole.execs.height
    assert part.summary().coverage.share == pytest.approx(0.31, abs=0.005)
    assert part.doctor().notes == whole.doctor(kind="reorder").notes != ()
    assert "low-coverage" not in [finding.rule for finding in part.doctor(min_share=0)]
    for command in (["export", "--to=html"], ["tui"]):
        shown = cli(*command, log, "--kind=reorder").stdout
        assert set(re.findall(r"([\d.]+)% of it inside", shown)) == {"31.0"}
        assert "of the steady state is spent" not in shown


def test_filters_in_a_row_are_the_filters_together():
    whole = dnntool.load(sample("resnet50_f32_nchw"))
    together = whole.filter(kind="reorder", since_ms=100, until_ms=400, steady=True)
    in_a_row = whole.filter(kind="reorder").filter(since_ms=100).filter(until_ms=400, steady=True)
    assert in_a_row.events.equals(together.events) and together.events.height
    assert in_a_row.selection == together.selection


def test_why_on_a_filtered_trace_still_links_every_line():
    whole = dnntool.load(sample("cnn_int8_ref_fallback_avx2"))
    decision = whole.filter(impl="ref:any", kind="conv").why().decisions[0]
    assert decision.rejected and decision == whole.why(decision.id).decisions[0]


def test_a_filtered_trace_is_compared_with_the_same_part_of_a_file():
    log = sample("resnet50_f32_nchw")
    assert dnntool.load(log).filter(kind="conv").diff(log).change == 0


@piloted
async def test_the_ui_opens_a_window_with_no_end():
    async with opened(sample("resnet50_f32_nchw"), selection=Selection.of(since_ms=200)) as user:
        calls = dnntool.load(sample("resnet50_f32_nchw")).summary(since_ms=200).exec_calls
        assert user.line("Execute").endswith(f" {calls} calls") and "from 200 ms" in user.sees
        await user.press("4")
        assert "convolution" in user.sees
