"""Reorder, and the two helpers beside it that oneDNN logs: transform and zero_pad."""

from dnntool.errors import NotationError
from dnntool.model import layout
from dnntool.model.kinds.base import Attrs, Command, Examples, Kind, Tensors
from dnntool.model.kinds.base.assembly import assemble, runtime_mask, source_descs
from dnntool.model.kinds.base.benchdnn import NoReproducer
from dnntool.model.kinds.base.samples import sample
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape, times

_COMPENSATIONS = {"s8m": "s8s8_comp", "zpm": "zp_comp"}


def reorder(src: MemoryDesc, dst: MemoryDesc, *, attrs: Attrs = "") -> Problem:
    if src.is_any or dst.is_any:
        raise NotationError("a reorder needs definite layouts, not `any`")
    descs = source_descs([src.but(props="", mask=None)], dst.but(props="", mask=None))
    aux = {"runtime-dim-mask": runtime_mask(src) or None}
    return assemble("reorder", "undef", descs, Shape.of_tensors(src.dims), attrs, **aux)


class Reorder(Kind):
    name = driver = "reorder"
    only_moves_data, has_backward_pass = True, False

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

    def benchdnn(self, command: Command) -> str:
        src, dst = command.tensors("src", "dst")
        command.add("sdt", src.dtype)
        command.add("ddt", dst.dtype)
        command.layouts(stag=src.but(props=""), dtag=dst.but(props=""))
        flags = [f"{_COMPENSATIONS[e[:3]]}:{e[3:]}" for e in dst.extras if e[:3] in _COMPENSATIONS]
        command.add("oflag", "+".join(flags))
        if src.flags or (dst.flags and not flags):
            command.notes.append("benchdnn cannot ask for this compensation: it is left out")
        command.add("runtime-dim-mask", command.aux("runtime-dim-mask"))
        return command.dims(src)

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


class ZeroPad(Kind):
    name, driver = "zero_pad", "zeropad"
    is_runnable = prints_shape = False

    def benchdnn(self, command: Command) -> str:
        if not command.problem.descs or not command.problem.shape.tensors:
            raise NoReproducer("the line describes no tensor")
        command.add("dt", command.problem.descs[0][1].dtype)
        command.add("tag", command.problem.descs[0][1].tag)
        return command.problem.shape.text
