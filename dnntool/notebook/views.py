"""Views of the values that no command prints on their own."""

from rich.console import Group, RenderableType

from dnntool.model import Finding, MemoryDesc, Problem, dtypes, layout
from dnntool.report import words
from dnntool.report.style import counted, plain, table


def trace(value: object) -> RenderableType:
    from dnntool.analysis.summary import summary
    from dnntool.report.text.summary import render
    from dnntool.trace import Trace

    assert isinstance(value, Trace)
    return Group(render(summary(value)), *map(finding, value.findings))


def finding(value: Finding) -> RenderableType:
    from dnntool.report.text import check, doctor

    if "reproduce" in value.details or "engine" in value.details:
        return check.render_finding(value)
    return doctor.render_finding(value)


def memory_desc(desc: MemoryDesc) -> RenderableType:
    name = layout.familiar_name(desc.tag, weights="A" in desc.tag)
    facts = [words.times(desc.dims), desc.dtype, desc.tag or desc.format_kind]
    facts += [f"({name})"] * (name != desc.tag)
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


def problem(value: Problem) -> RenderableType:
    return Group(
        plain(words.shape_in_words(value), "bold"),
        table(["tensor", "size", "type", "layout", ""], words.tensors_in_words(value)),
        *(plain(f"{name}: {text}") for name, text in words.attributes_in_words(value)),
        plain(value, "dim"),
    )
