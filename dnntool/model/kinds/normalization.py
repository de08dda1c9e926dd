"""Batch, group and layer normalization, which differ in what they take statistics over."""

import math

from dnntool.errors import NotationError
from dnntool.model.kinds.base import Attrs, Draw, Examples, Kind, Tensors, Values
from dnntool.model.kinds.base.assembly import INFERENCE, assemble, data_descs, unless_default
from dnntool.model.kinds.base.benchdnn import Command, Descs, Draft, NotRead, options, sizes
from dnntool.model.kinds.base.samples import BACKWARD_DATA, TRAINING, sample
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Dims, Shape

EPSILON = 1e-5  # oneDNN does not log it
_PROPS = (INFERENCE, TRAINING, "backward", BACKWARD_DATA)
_FILLING = (options.Inert("check-alg"), options.Inert("debug-check-ws"))
_TWO_TYPES = (
    options.Direction(),
    options.Types("dt", "src", "dst"),
    options.Tags("tag", src="abx", dst="any"),
    options.Flags("GCHRAM"),
    *_FILLING,
)


def batch_normalization(
    src: MemoryDesc,
    flags: str = "",
    *,
    eps: float = EPSILON,
    prop: str = INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    """The flags are G given statistics, C scale, H shift, R relu, A add and relu."""
    aux = {"flags": flags, "eps": unless_default(eps, EPSILON)}
    shape = Shape.of_data(src.dims)
    return assemble("batch_normalization", prop, data_descs(src, prop), shape, attrs, **aux)


def group_normalization(
    src: MemoryDesc,
    groups: int,
    flags: str = "",
    *,
    dst: MemoryDesc | None = None,
    eps: float = EPSILON,
    prop: str = INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    if groups < 1 or len(src.dims) < 2 or src.dims[1] % groups:
        raise NotationError(f"{groups} groups do not divide the channels of {src}")
    like = layer_normalization(src, flags, dst=dst, eps=eps, prop=prop, attrs=attrs)
    return like.but(kind="group_normalization", shape=Shape.of_data(src.dims, prefix=f"g{groups}"))


def layer_normalization(
    src: MemoryDesc,
    flags: str = "",
    *,
    dst: MemoryDesc | None = None,
    eps: float = EPSILON,
    prop: str = INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    """Normalize over the last dimension. Flag M gives RMS normalization."""
    aux = {"flags": flags, "eps": unless_default(eps, EPSILON)}
    shape = Shape.of_tensors(src.dims)
    descs = [("src", src), ("dst", dst or src)]
    if prop.startswith("backward"):
        descs.append(("diff_src", src))
    return assemble("layer_normalization", prop, descs, shape, attrs, **aux)


def epsilon(problem: Problem) -> float:
    return problem.number("eps", EPSILON)


class _StatisticsTag(options.Option):
    def write(self, command: Command) -> None:
        stats = command.logged("stats")
        command.add(self.name, command.tag(stats) if stats else "undef")

    def read(self, text: str, draft: Draft) -> None:
        if text != "undef" and draft.rank > 1:
            draft.types["stats"], draft.tags["stats"] = "f32", text


class _ScaleType(options.Option):
    def write(self, command: Command) -> None:
        if desc := command.logged("scale", "shift"):
            command.add(self.name, desc.dtype)

    def read(self, text: str, draft: Draft) -> None:
        draft.types["scale"], draft.tags["scale"] = options.data_type(text), "a"


class _Epsilon(options.Option):
    """The lnorm driver has no such option."""

    def write(self, command: Command) -> None:
        if command.aux(self.name):
            command.notes.append("benchdnn uses its own epsilon, 1/16")

    def read(self, text: str, draft: Draft) -> None:
        if text:
            raise NotRead("benchdnn has no such option for lnorm")


class _Normalization(Kind):
    is_spatial = needs_own_inputs = has_small_results = runs_in_place = True

    def statistics_and_channels(self, problem: Problem, dims: Dims) -> tuple[Dims, Dims]:
        """Return the dimensions of mean and variance, and those of scale and shift."""
        return dims[1:2] or dims, dims[1:2] or dims

    def add_tensors(self, args: Tensors) -> None:
        problem, dims, flags = args.problem, args.problem.shape.data, args.problem.flags
        stats, channels = self.statistics_and_channels(problem, dims)
        args.add_data(dims, dims)
        args.add("src", "in", dims, "src data")
        if "A" in flags and problem.is_forward:
            args.add("src1", "in", dims, "data")
        elif "A" in flags:
            args.add("diff_src1", "out", dims, "diff")
        given = "G" in flags or not problem.is_forward
        if given or problem.prop == "forward_training":
            for name in ["variance"] if "M" in flags else ["mean", "variance"]:
                args.add(name, "in" if given else "out", stats, "stats")
        for flag, name in ("C", "scale"), ("H", "shift"):
            if flag in flags and (problem.is_forward or name == "scale"):
                args.add(name, "in", channels, name)
            if flag in flags and problem.prop == "backward":
                args.add(f"diff_{name}", "out", channels, f"diff_{name}")

    def benchdnn_descs(self, draft: Draft) -> Descs:
        descs = [("src", draft.desc("src")), ("dst", draft.desc("dst"))]
        return descs if draft.is_forward else [*descs, ("diff_src", draft.desc("src"))]

    def terms(self, problem: Problem) -> int:
        statistics, _ = self.statistics_and_channels(problem, problem["src"].dims)
        return problem["src"].elements // max(math.prod(statistics), 1)

    def reach(self, problem: Problem) -> int:
        return 24

    def values(self, draw: Draw) -> Values:
        if draw.name == "variance":
            return draw.whole(16, 128) / 64
        if draw.name == "scale":
            return draw.away_from_zero()
        if draw.name != "src":
            return draw.spread(bits=6)
        # Neighbours lie on either side of the mean, so no variance comes close to zero.
        values = draw.whole(2, 12) if draw.is_integer else draw.whole(512, 1536) / 1024
        for axis in range(values.ndim):
            values.swapaxes(axis, 0)[1::2] *= -1
        return values + (12 if draw.dtype[0] == "u" else 1 if draw.is_integer else 0.25)


class BatchNormalization(_Normalization):
    name, driver = "batch_normalization", "bnorm"
    benchdnn_options = (
        options.Direction(),
        options.Types("dt", "data"),
        options.TagsOrStrides("tag", data="abx"),
        options.Strides("data", "data"),
        options.Flags("GCHRAM"),
        *_FILLING,
    )
    benchdnn_sizes = sizes.Named("data", unlogged={"eps": "eps"})

    def needs_workspace(self, problem: Problem) -> bool:
        return "R" in problem.flags or "A" in problem.flags

    def benchdnn_descs(self, draft: Draft) -> Descs:
        return draft.data_descs()

    def examples(self) -> Examples:
        for prop in _PROPS:
            for flags in "", "CH", "GC", "CHR", "CHA":
                src = sample((3, 19, 4, 5), tag="last" if "C" in flags else "blocked")
                yield flags, batch_normalization(src, flags, prop=prop)
        yield "bf16", batch_normalization(sample((3, 19, 7), "bf16"), "CH", prop=TRAINING)


class GroupNormalization(_Normalization):
    name, driver = "group_normalization", "gnorm"
    benchdnn_options = _TWO_TYPES
    benchdnn_sizes = sizes.Named("src", before={"g": None}, unlogged={"eps": "eps"})

    def statistics_and_channels(self, problem: Problem, dims: Dims) -> tuple[Dims, Dims]:
        return (dims[0], problem.shape["g"]), dims[1:2]

    def examples(self) -> Examples:
        for prop in _PROPS:
            for flags in "", "CH", "GC":
                yield flags, group_normalization(sample((2, 12, 3, 5)), 3, flags, prop=prop)


class LayerNormalization(_Normalization):
    name, driver = "layer_normalization", "lnorm"
    is_spatial = has_channels = False
    benchdnn_options = (
        *_TWO_TYPES,
        _StatisticsTag("stat_tag", "any"),
        _ScaleType("ss_dt", "f32"),
        _Epsilon("eps"),
    )
    benchdnn_sizes = sizes.Listed("src")

    def statistics_and_channels(self, problem: Problem, dims: Dims) -> tuple[Dims, Dims]:
        return dims[:-1] or (1,), dims[-1:]

    def benchdnn_descs(self, draft: Draft) -> Descs:
        descs, flags = super().benchdnn_descs(draft), draft.aux["flags"]
        if "stats" in draft.types and (draft.prop != INFERENCE or "G" in flags):
            descs.append(("stats", draft.desc("stats", draft.rank - 1)))
        names = [name for flag, name in (("C", "scale"), ("H", "shift")) if flag in flags]
        if draft.prop == "backward":
            names += [f"diff_{name}" for name in names]
        return [*descs, *((name, draft.desc("scale", 1)) for name in names)]

    def examples(self) -> Examples:
        for prop in _PROPS:
            for flags in "", "CH", "GC":
                yield flags, layer_normalization(sample((2, 3, 37)), flags, eps=0.01, prop=prop)
        src, attrs = sample((5, 37)), "attr-scales:src0:0+dst:0"
        yield "rms", layer_normalization(src, "CM", prop=TRAINING)
        yield "int8", layer_normalization(src, "CH", dst=src.but(dtype="s8"), attrs=attrs)
