"""Reorder, and the two helpers beside it that oneDNN logs: transform and zero_pad."""

from dnntool.errors import NotationError
from dnntool.model import layout
from dnntool.model.kinds.base import Attrs, Examples, Kind, Tensors
from dnntool.model.kinds.base.assembly import assemble, runtime_mask, source_descs
from dnntool.model.kinds.base.benchdnn import (
    Command,
    Descs,
    Draft,
    NoReproducer,
    NotRead,
    options,
    sizes,
)
from dnntool.model.kinds.base.benchdnn.draft import whole
from dnntool.model.kinds.base.samples import sample
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape, times

_COMPENSATIONS = {"s8s8_comp": ("s8m", 1), "zp_comp": ("zpm", 8)}  # as logged, and the flag


def reorder(src: MemoryDesc, dst: MemoryDesc, *, attrs: Attrs = "") -> Problem:
    if src.is_any or dst.is_any:
        raise NotationError("a reorder needs definite layouts, not `any`")
    descs = source_descs([src.but(props="", mask=None)], dst.but(props="", mask=None))
    aux = {"runtime-dim-mask": runtime_mask(src) or None}
    return assemble("reorder", "undef", descs, Shape.of_tensors(src.dims), attrs, **aux)


class _Compensation(options.Option):
    def write(self, command: Command) -> None:
        src, dst = command.tensor("src"), command.tensor("dst")
        words = {logged: word for word, (logged, _) in _COMPENSATIONS.items()}
        flags = [f"{words[extra[:3]]}:{extra[3:]}" for extra in dst.extras if extra[:3] in words]
        command.add(self.name, "+".join(flags))
        if src.flags or (dst.flags and not flags):
            command.notes.append("benchdnn cannot ask for this compensation: it is left out")

    def read(self, text: str, draft: Draft) -> None:
        masks = dict(part.partition(":")[::2] for part in text.split("+") if part)
        if unknown := masks.keys() - _COMPENSATIONS.keys():
            raise NotRead(f"there is no compensation {min(unknown)[:40]}")
        asked = [(*_COMPENSATIONS[word], masks[word]) for word in _COMPENSATIONS if word in masks]
        draft.details["dst"] = {
            "flags": sum(flag for _, flag, _ in asked),
            "extras": tuple(f"{logged}{whole(mask)}" for logged, _, mask in asked),
        }


class Reorder(Kind):
    name = driver = "reorder"
    only_moves_data, has_backward_pass = True, False
    benchdnn_options = (
        options.Types("sdt", "src"),
        options.Types("ddt", "dst"),
        options.TagsOrStrides("stag", src="abx"),
        options.TagsOrStrides("dtag", dst="abx"),
        options.Strides("src", "dst"),
        _Compensation("oflag"),
        options.Masks("runtime-dim-mask", 1),
        options.Option("cross-engine", "none"),
    )
    benchdnn_sizes = sizes.Listed("src")

    def add_tensors(self, args: Tensors) -> None:
        args.add_same_size()

    def phrases(self, problem: Problem) -> list[str]:
        forms = [f"{problem[a].dtype} {self.layout_name(problem, a)}" for a in ("src", "dst")]
        return [f"reorder of {times(problem.shape.data)} from {forms[0]} to {forms[1]}"]

    def layout_name(self, problem: Problem, argument: str) -> str:
        desc = problem[argument]
        if len(desc.dims) not in (3, 4):
            return desc.tag or desc.format_kind
        # No line says what is reordered, but only weights are blocked in their first dimension.
        is_weights = any("A" in arg.desc.tag for arg in problem.arguments.values())
        return layout.familiar_name(desc.tag, weights=is_weights) or desc.format_kind

    def benchdnn_descs(self, draft: Draft) -> Descs:
        return [("src", draft.desc("src")), ("dst", draft.desc("dst"))]

    def examples(self) -> Examples:
        dims = (3, 18, 4, 5)
        src, narrow = sample(dims), sample(dims, "u8", "last")
        for tag in "plain", "last", "blocked", "ABcd8b16a2b":
            yield f"to-{tag}", reorder(src, sample(dims, tag=tag))
            yield f"from-{tag}", reorder(sample(dims, tag=tag), sample(dims, tag="cdba"))
        for dtype in "bf16", "f16", "f8_e5m2", "f8_e4m3", "s32", "s8", "u8", "s4", "u4":
            yield f"to-{dtype}", reorder(src, sample(dims, dtype))
            yield f"from-{dtype}", reorder(sample(dims, dtype), src)
        yield "quantize", reorder(src, narrow, attrs="attr-scales:dst:2 attr-zero-points:dst:0")
        yield "dequantize", reorder(narrow, src, attrs="attr-scales:src0:2 attr-zero-points:src0:0")
        yield "sum", reorder(src, sample(dims, tag="last"), attrs="attr-post-ops:sum:0.5")
        yield "strided", reorder(MemoryDesc.strided((5, 7), "f32", (1, 9)), sample((5, 7)))


class Transform(Kind):
    name, is_runnable = "transform", False

    def add_tensors(self, args: Tensors) -> None:
        args.add_same_size()


class _OnlyTensor(options.Option):
    def write(self, command: Command) -> None:
        if not command.problem.descs or not command.problem.shape.tensors:
            raise NoReproducer("the line describes no tensor")
        command.add("dt", command.problem.descs[0][1].dtype)
        command.add("tag", command.problem.descs[0][1].tag)


class ZeroPad(Kind):
    name, driver = "zero_pad", "zeropad"
    is_runnable = prints_shape = False
    benchdnn_options = (_OnlyTensor("tag"),)
