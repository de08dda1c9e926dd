"""Builds one self-contained HTML page for a run, or for a diff of two."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

import jinja2
import polars as pl
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from rich.console import Group

from dnntool.analysis.coverage import coverage
from dnntool.analysis.diff import THRESHOLD, Diff, Side
from dnntool.analysis.dispatch import HOW_TO_RECORD, why
from dnntool.analysis.dispatch.operators import operator_routes
from dnntool.analysis.doctor import Diagnosis, doctor
from dnntool.analysis.roofline import Peaks, roofline
from dnntool.analysis.steps.modules import has_scopes, module_tree
from dnntool.analysis.steps.overview import StepKind
from dnntool.analysis.steps.parts import has_operators
from dnntool.analysis.summary import Summary, summary
from dnntool.analysis.summary.breakdown import top
from dnntool.analysis.summary.step_tree import step_tree
from dnntool.analysis.timeline import thinning
from dnntool.lab.probe import probed, with_proofs
from dnntool.model import Evidence
from dnntool.report import words
from dnntool.report.benchdnn import NoReproducer, reproducer
from dnntool.report.html import step_section
from dnntool.report.html.markup import stylesheet, to_html
from dnntool.report.plots import Plots, diff_plot, roofline_plot, step_plots
from dnntool.report.plots.canvas import image
from dnntool.report.style import counted, duration, percent, table, visible
from dnntool.report.text import diff as diff_report
from dnntool.report.text.doctor import at_stake, is_major, nothing_judged, stake
from dnntool.report.text.phases import describe
from dnntool.report.text.roofline import render as render_roofline
from dnntool.report.text.routes import render as render_routes
from dnntool.report.text.steps import library_rows
from dnntool.report.text.steps import render_lines as render_steps
from dnntool.report.text.summary import describe_header
from dnntool.report.text.summary import render as render_summary
from dnntool.report.text.top import frame_table
from dnntool.report.text.why import render_decision
from dnntool.trace import Trace

_ROWS, _FINDINGS, _MODULES, _DIFF_ROWS = 15, 50, 60, 300
_FLAMES = 3
_NOT_IN_HOTSPOTS = ("mean_ms", "p95_ms", "gbps", "intensity")


class Tile(NamedTuple):
    name: str
    value: str
    remark: str = ""
    mood: str = ""


def _page(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else visible(value),
    )
    environment.filters["code"] = _with_code
    page = environment.get_template(template)
    return page.render(values, stylesheet=stylesheet, version=version("dnntool"))


def _with_code(text: str) -> Markup:
    """Escapes a message, and turns its `backticked` parts into <code> elements."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(visible(text)))))


def _svg(draw: Callable[[Axes], object]) -> Markup:
    """Returns a plot as inline SVG. It is safe markup, because matplotlib escapes its text."""
    text = image(draw, "svg").decode(errors="replace")
    return Markup(text[text.index("<svg") :])


def trace_page(trace: Trace, peaks: Peaks | None = None, *, probe: bool = True) -> str:
    totals, diagnosis, plots = summary(trace), doctor(trace), Plots(trace)
    if probe:
        diagnosis = with_proofs(trace, diagnosis)
    hotspots, rates = top(trace, limit=_ROWS).rows.drop(_NOT_IN_HOTSPOTS), roofline(trace, peaks)
    names = [source.name for source in trace.sources]
    headers = Counter(describe_header(source.header) for source in trace.sources)

    def where(item: Evidence) -> str:
        if item.line is None:
            return ""
        return f"{names[item.source or 0]}:{item.line}" if len(names) > 1 else f"line {item.line}"

    return _page(
        "trace.html",
        title=", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else ""),
        subtitles=[header for header, _ in headers.most_common(_ROWS)],
        tiles=_tiles(trace, totals, diagnosis),
        phases=describe(diagnosis.phases),
        diagnosis=diagnosis,
        max_findings=_FINDINGS,
        unjudged=nothing_judged(diagnosis),
        stake=stake,
        is_major=is_major,
        where=where,
        hotspots=to_html(frame_table(hotspots)) if hotspots.height else "",
        costliest=[_details(trace, sig) for sig in hotspots["id"]],
        **_steps(trace, totals, plots),
        **_dispatch(trace, probe),
        plots={
            "breakdown": _svg(lambda ax: plots.breakdown(ax=ax)),
            "histogram": _svg(lambda ax: plots.histogram(ax=ax)),
            "timeline": _svg(lambda ax: plots.timeline(ax=ax)),
            "roofline": _svg(lambda ax: roofline_plot.draw(rates, ax)),
        },
        roofline=to_html(render_roofline(rates, _ROWS)),
        summary=to_html(render_summary(replace(totals, steps=None))),
        thinning=thinning(trace),
        is_estimated=has_operators(trace) and "mkl" in totals.by_op,
        skipped=trace.skipped[:_ROWS],
    )


def _steps(trace: Trace, totals: Summary, plots: Plots) -> dict[str, Any]:
    """Returns the parts of the page that divide the program: its steps, or else its scopes."""
    values: dict[str, Any] = {}
    if totals.steps:
        values["step"] = to_html(Group(*render_steps(totals.steps)))
        if totals.steps.kinds[1:]:  # the tiles divide a single kind
            values["step_plot"] = _svg(lambda ax: plots.steps(ax=ax))
    if has_operators(trace) and (tree := step_tree(trace)).height:
        names = tree["step"].unique(maintain_order=True).head(_FLAMES)
        values["flames"] = [_svg(partial(step_plots.flame, trace, name)) for name in names]
        values["modules"] = to_html(step_section.tree_table(tree))
        if (routes := operator_routes(trace)).routes:
            values["routes"] = to_html(render_routes(routes))
    elif has_scopes(trace):
        values["modules"] = _modules(trace)
    return values


def _call_tiles(trace: Trace, totals: Summary) -> list[Tile]:
    tiles = [Tile("Execute", duration(totals.exec_ms), counted(totals.exec_calls, "call"))]
    if totals.create_calls:
        calls = counted(totals.create_calls, "call")
        tiles.append(Tile("Create", duration(totals.create_ms), calls))
    if inside := coverage(trace):
        tiles.append(Tile("In oneDNN", percent(inside.share), f"of {duration(inside.wall_ms)}"))
    return tiles


def _step_tiles(kind: StepKind) -> list[Tile]:
    shares = [
        Tile(name, percent(share), duration(share * kind.median_ms))
        for _, name, share in library_rows(kind)
    ]
    median = f"median of {counted(kind.count, 'step')}"
    return [Tile("Step", duration(kind.median_ms), median), *shares]


def _tiles(trace: Trace, totals: Summary, diagnosis: Diagnosis) -> list[Tile]:
    tiles = _step_tiles(totals.steps.main) if totals.steps else _call_tiles(trace, totals)
    ms, _ = at_stake(diagnosis)
    remark = f"{duration(ms)}{' a step' if diagnosis.steps else ''} at stake" if ms else ""
    if diagnosis.unjudged and not diagnosis.findings:
        return [*tiles, Tile("Findings", "-", "nothing to judge")]
    mood = "worse" if diagnosis.findings else "better"
    return [*tiles, Tile("Findings", f"{len(diagnosis):,}", remark, mood)]


def _details(trace: Trace, sig: int) -> dict[str, Any]:
    problem = trace.problem(sig)
    try:
        found = reproducer(trace.signature(sig))
        command, notes = found.command, found.notes
    except NoReproducer as error:
        command, notes = "", (f"No reproducer: {error}.",)
    tensors = table(["tensor", "size", "type", "layout", ""], words.tensors_in_words(problem))
    return {
        "id": sig,
        "words": words.shape_in_words(problem),
        "tensors": to_html(tensors),
        "attributes": words.attributes_in_words(problem),
        "command": command,
        "notes": notes,
    }


def _modules(trace: Trace) -> Markup:
    tree = module_tree(trace).with_row_index()
    cost = pl.max_horizontal("wall_ms", "ms")
    shown = tree.sort(cost, "depth", descending=[True, False]).head(_MODULES).sort("index")
    rows = [
        [
            "  " * row["depth"] + row["module"],
            f"{row['entries']:,}",
            duration(row["wall_ms"]),
            duration(row["ms"]),
            percent(row["ms"] / row["wall_ms"] if row["wall_ms"] else None),
        ]
        for row in shown.iter_rows(named=True)
    ]
    if tree.height > shown.height:
        rows.append([counted(tree.height - shown.height, "cheaper module"), "", "", "", ""])
    return to_html(table(["module", ">entries", ">wall", ">in oneDNN", ">share"], rows))


def _dispatch(trace: Trace, probe: bool) -> dict[str, Any]:
    used = top(trace, "kind,impl,family,isa", limit=_ROWS)
    implementations = used.rows.select(*used.by, "calls", "ms", "share")
    values = {"implementations": to_html(frame_table(implementations)) if used.groups else ""}
    if trace.rejections.is_empty():
        return values if has_operators(trace) else values | {"how_to_record": HOW_TO_RECORD}
    dispatch = probed(trace, why(trace)) if probe else why(trace)
    reasons = dispatch.reasons.filter(is_routine=False)
    reasons = reasons.select("reason", "primitives", "ms", "action").head(_ROWS)
    shown = dispatch.head(_ROWS).decisions
    return values | {
        "reasons": to_html(frame_table(reasons)) if reasons.height else "",
        "decisions": [(decision, to_html(render_decision(decision))) for decision in shown],
        "probe_notes": dispatch.notes,
        "more_decisions": dispatch.table.height - len(shown),
    }


def _diff_tiles(result: Diff) -> list[Tile]:
    if result.change is None:
        return [Tile("Change", "-", "the runs cannot be compared", "worse")]
    what = diff_report.measured(result).lower()
    is_small = abs(result.change) < max(THRESHOLD, result.noise)
    mood = "" if is_small else "worse" if result.change > 0 else "better"
    tiles = [
        Tile("Before", duration(result.before.step_ms), what),
        Tile("After", duration(result.after.step_ms), what),
        Tile("Change", f"{result.change:+.1%}", f"noise: ±{result.noise:.1%}", mood),
    ]
    if result.shift is not None:
        tiles.append(Tile("Common shift", f"{result.shift:+.1%}", "of the unchanged kernels"))
    return tiles


def diff_page(result: Diff) -> str:
    def header(side: Side) -> str:
        facts = {"oneDNN {}": side.version, "{}": side.isa, "threads: {}": side.threads}
        return " · ".join(k.format(v) for k, v in facts.items() if v) or "the log has no header"

    def tabulated(rows: pl.DataFrame) -> Markup | None:
        return to_html(diff_report.changes_table(rows.head(_DIFF_ROWS))) if rows.height else None

    before, after = result.before, result.after
    changed = result.changes.filter(diff_report.DIFFERS)
    causes = diff_report.main_causes(result, _ROWS)
    same = result.changes.filter(~diff_report.DIFFERS)
    left_out = sum(max(rows.height - _DIFF_ROWS, 0) for rows in (changed, same))
    # The folder that both share says nothing, and need not go into a bug report.
    shared = os.path.commonprefix([before.name, after.name]).rfind(os.sep) + 1  # noqa: RUF071
    return _page(
        "diff.html",
        title=f"{before.name[shared:]} → {after.name[shared:]}",
        subtitles=[f"Before: {header(before)}", f"After: {header(after)}"],
        tiles=_diff_tiles(result),
        incomparable=result.incomparable,
        headlines=diff_report.headlines(result),
        notes=result.notes,
        plot=_svg(lambda ax: diff_plot.draw(result, _ROWS, ax)),
        causes=to_html(diff_report.causes_table(causes)) if causes.height else None,
        changed=tabulated(changed),
        same=tabulated(same),
        same_title=f"{counted(same.height, 'problem')} within the noise",
        left_out=left_out and counted(left_out, "more problem"),
    )
