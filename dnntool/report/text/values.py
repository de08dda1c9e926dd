"""Text for the values that no command prints on their own."""

from rich.console import Group, RenderableType

from dnntool.analysis.summary import summary
from dnntool.checks.findings import CheckFinding
from dnntool.model import Finding, MemoryDesc, Problem, dtypes, layout
from dnntool.report import words
from dnntool.report.style import counted, plain, table
from dnntool.report.text import check, doctor
from dnntool.report.text.summary import render as render_summary
from dnntool.trace import Trace


def render_trace(trace: Trace) -> RenderableType:
    return Group(render_summary(summary(trace)), *map(render_finding, trace.findings))


def render_finding(finding: Finding) -> RenderableType:
    if isinstance(finding, CheckFinding):
        return check.render_finding(finding)
    return doctor.render_finding(finding)


def render_memory_desc(desc: MemoryDesc) -> RenderableType:
    name = layout.familiar_name(desc.tag, weights="A" in desc.tag)
    facts = [words.times(desc.dims), desc.dtype, desc.tag or desc.format_kind]
    if name != desc.tag:
        facts.append(f"({name})")
    title = plain(" ".join(filter(None, facts)), "bold")
    if not desc.has_layout or desc.dtype not in dtypes.BITS:
        return title
    rows = zip(
        layout.plain(len(desc.dims)),
        desc.dims,
        desc.padded_dims,
        desc.block_sizes,
        desc.outer_strides,
        strict=True,
    )
    size = f"{counted(desc.elements, 'element')} in {counted(desc.nbytes, 'byte')}"
    headers = ["dimension", ">size", ">padded", ">block", ">stride"]
    return Group(title, table(headers, rows), plain(size, "dim"))


def render_problem(value: Problem) -> RenderableType:
    return Group(
        plain(words.shape_in_words(value), "bold"),
        table(["tensor", "size", "type", "layout", ""], words.tensors_in_words(value)),
        *(plain(f"{name}: {text}") for name, text in words.attributes_in_words(value)),
        plain(value, "dim"),
    )
