"""Renders the summary of a run as text."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from dnntool.analysis.summary import Summary
from dnntool.report.style import counted, duration, heading, percent, plain
from dnntool.report.text.steps import logged_part
from dnntool.report.text.steps import render_lines as render_steps
from dnntool.report.text.top import Fitted, frame_table
from dnntool.trace import Header
from dnntool.trace.tables import MKL_OPS

_OTHER_OPS = {
    "graph_exec": ("graph execution", "they contain primitive executions"),
    "graph_compile": ("graph compilation", "they contain creates"),
    "graph_op": ("graph op", "inside graph executions"),
    "ukernel": ("ukernel call", "not primitives"),
    "external": ("external kernel call", "inside executions"),
    "mkl_parallel": ("MKL call", "by other threads, at the same time"),
    "create_nested": ("nested create", "inside creates"),
}
_SHOWN = 5
_HARMLESS = r"unused primitive execution argument \(80\)"


def describe_header(header: Header) -> str:
    threads = "" if header.threads is None else counted(header.threads, "thread")
    version = f"oneDNN {header.version}" if header.version else header.engine
    mkl = header.mkl and f"MKL {header.mkl}"
    parts = [
        header.framework,
        version,
        mkl,
        header.isa,
        f"{header.runtime} {threads}".strip(),
        *header.gpus,
    ]
    return " · ".join(filter(None, parts)) or "No header: version, ISA and threads are not known"


def render(summary: Summary) -> RenderableType:
    warnings = (plain(warning, "bold red") for warning in summary.warnings)
    parts: list[RenderableType] = [*warnings, *machines(summary), Text()]
    if summary.steps:
        parts += [*render_steps(summary.steps), heading(f"oneDNN, {logged_part(summary.steps)}")]
        if not summary.by_op.keys() - MKL_OPS:
            parts.append(Text("No call of oneDNN is in this log, or none passes the filters."))
            return Group(*parts, *_tables(summary), *_notes(summary))
    return Group(*parts, *totals(summary), *_tables(summary), *_notes(summary))


def machines(summary: Summary) -> Iterator[Text]:
    sources = [s for s in summary.sources if s.tag or s.header != Header()] or summary.sources
    headers = Counter(describe_header(source.header) for source in sources)
    for text, count in headers.most_common(_SHOWN):
        yield plain(f"{counted(count, 'source')}: {text}" if len(sources) > 1 else text)
    if processes := max(
        (s.header.processes for s in summary.sources if s.header.processes > 1), default=0
    ):
        yield plain(f"{processes:,} headers in one stream: several processes or runs", "dim")


def totals(summary: Summary) -> Iterator[Text]:
    def line(label: str, ms: float, note: str) -> Text:
        return Text.assemble(f"{label:<8}", (f"{duration(ms):>9}", "bold"), f"  {note}")

    untimed = f", {summary.untimed_calls:,} logged with no time" if summary.untimed_calls else ""
    yield line("Execute", summary.exec_ms, counted(summary.exec_calls, "call") + untimed)
    if summary.create_calls:
        states = (f"{t.calls:,} {state.replace('_', ' ')}" for state, t in summary.by_cache.items())
        note = ", ".join([counted(summary.create_calls, "call"), *states])
        yield line("Create", summary.create_ms, note)
    if inside := summary.coverage:
        basis = "wall time" if inside.basis == "wall" else "from the first call to the last"
        label = "Run"
        if summary.steps and summary.steps.thinned_after_ms is not None:
            label, basis = "Logged", "while every call was logged"
        note = f"{basis}, {percent(inside.share)} of it inside oneDNN"
        if summary.selection.hides_calls:
            note += ", with the calls that the filters hide"
        yield line(label, inside.wall_ms / inside.sources.height, note)
    if (mkl := summary.total("mkl")).calls and not summary.steps:
        yield line("MKL", mkl.ms, f"{counted(mkl.calls, 'call')}, listed by `dnntool top`")
    for op, (noun, why) in _OTHER_OPS.items():
        if (total := summary.total(op)).calls and not (summary.steps and op in MKL_OPS):
            what = f"{counted(total.calls, noun)}, {duration(total.ms)}"
            yield plain(f"Not added: {what} ({why})", "dim")


def _tables(summary: Summary) -> Iterator[RenderableType]:
    if summary.exec_calls:
        yield heading("By kind")
        yield frame_table(summary.by_kind.drop("mean_ms"))
        families = summary.by_family.select("family", "share").rows()
        yield plain("Kernels: " + ", ".join(f"{n} {percent(s)}" for n, s in families), "dim")
        yield heading("Costliest problems")
        yield Fitted(summary.hotspots.drop("dtype").head(_SHOWN))
    elif summary.reasons.height:
        yield heading("Reasons for rejecting an implementation")
        yield frame_table(summary.reasons)
    # PyTorch passes an empty scratchpad with every call, which oneDNN remarks on and ignores.
    notices = summary.notices.filter(~summary.notices["text"].str.contains(_HARMLESS))
    if notices.height:
        yield heading("Errors, warnings and failed checks")
        yield frame_table(notices.head(2 * _SHOWN))


def _notes(summary: Summary) -> Iterator[Text]:
    def listed(items: list[str], count: int) -> str:
        return ", ".join(items[:_SHOWN]) + (", …" if count > _SHOWN else "")

    notes = []
    if count := summary.damaged_lines:
        where = listed(list(summary.damaged), count)
        notes.append(
            plain(f"{counted(count, 'line')} cut short and not counted: {where}", "yellow")
        )
    if summary.unknown:
        items = [f"{what} ({calls:,})" for what, calls in summary.unknown.items()]
        notes.append(plain(f"Counted, but not known to dnntool: {listed(items, len(items))}"))
    if count := summary.line_counts.get("other", 0):
        notes.append(plain(f"{counted(count, 'free-form line')} with no timing", "dim"))
    if count := summary.line_counts.get("debug", 0):
        notes.append(plain(f"{counted(count, 'line')} of debuginfo or pattern matching", "dim"))
    if count := summary.line_counts["dispatch"]:
        notes.append(plain(f"{counted(count, 'dispatch line')}: see `dnntool why`", "dim"))
    if not (summary.by_op or summary.steps):
        notes.append(plain("No timed call is in this log, or none passes the filters.", "dim"))
    yield from [Text(), *notes] if notes else []
