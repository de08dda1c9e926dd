"""A weighted sum of tensors of one size."""

from collections.abc import Sequence
from contextlib import suppress

from dnntool.errors import NotationError
from dnntool.model.kinds.base import Attrs, Examples, Kind, Tensors
from dnntool.model.kinds.base.assembly import assemble, number_text, source_descs
from dnntool.model.kinds.base.benchdnn import (
    Command,
    Descs,
    Draft,
    options,
    sizes,
)
from dnntool.model.kinds.base.benchdnn.draft import number
from dnntool.model.kinds.base.samples import sample
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape

_MAX_SOURCES = 1024  # DNNL_ARG_MULTIPLE_DST - DNNL_ARG_MULTIPLE_SRC


def sum(
    sources: Sequence[MemoryDesc],
    dst: MemoryDesc | None = None,
    scales: Sequence[float] | None = None,
    *,
    attrs: Attrs = "",
) -> Problem:
    descs = source_descs(sources, dst)
    if scales is not None and len(scales) != len(sources):
        raise NotationError(f"{len(sources)} sources cannot have {len(scales)} scales")
    scaled = scales is not None and any(scale != 1 for scale in scales)
    text = ":".join(number_text(float(scale)) for scale in scales or ()) if scaled else None
    return assemble("sum", "undef", descs, Shape.of_tensors(sources[0].dims), attrs, scales=text)


def sum_scales(problem: Problem) -> list[float]:
    """Return the scale of each source. oneDNN does not log them."""
    count = len([name for name in problem.arguments if name.startswith("src")])
    text = dict(problem.aux).get("scales")
    with suppress(ValueError):
        scales = [1.0] * count if text is None else [float(part) for part in text.split(":")]
        if len(scales) == count:
            return scales
    raise NotationError(f"scales:{text} must be {count} numbers")


class _Scales(options.Option):
    def write(self, command: Command) -> None:
        command.add(self.name, *sum_scales(command.problem))

    def read(self, text: str, draft: Draft) -> None:
        scales = list(map(number, options.one_each(text, len(draft.source_descs()) - 1)))
        if set(scales) != {1}:
            draft.aux["scales"] = ":".join(map(number_text, scales))


class Sum(Kind):
    name = driver = "sum"
    has_backward_pass, ref_is_fast = False, True
    inner_kinds, relative_error = ("reorder",), 2e-6
    benchdnn_options = (
        options.SourceTypes("f32:f32"),
        options.Types("ddt", "dst"),
        options.SourceTags(),
        options.JoinedTag(),
        _Scales("scales", "1"),
    )
    benchdnn_sizes = sizes.Listed("dst")
    runs_in_place = True

    def terms(self, problem: Problem) -> int:
        return len(sum_scales(problem))

    def reach(self, problem: Problem) -> int:
        return 60

    def add_tensors(self, args: Tensors) -> None:
        dims, logged = args.listed(1)[0], [name for name, _ in args.problem.descs].count("src")
        args.add_sources([dims] * min(int(args.problem.number("num", logged)), _MAX_SOURCES), dims)

    def benchdnn_descs(self, draft: Draft) -> Descs:
        return draft.source_descs()

    def examples(self) -> Examples:
        src = sample((2, 19, 3, 5))
        yield "scaled", sum([src, src, src], scales=[1, 0.5, -2])
        yield "mixed", sum([sample(src.dims, "s8"), sample(src.dims, tag="last")], src)
