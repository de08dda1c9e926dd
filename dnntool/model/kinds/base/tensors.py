"""Working out what a primitive reads and writes from the fields of its verbose line.

A line names fewer tensors than a primitive takes (`data` stands for source and destination),
and in a backward pass `src` may stand for its gradient. Arguments have unambiguous names.
"""

from collections.abc import Iterator, Sequence

from dnntool.errors import NotationError
from dnntool.model import layout, post_ops
from dnntool.model.arguments import Argument, Role, quantized_argument
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import RUNTIME_DIM, Dims


class Tensors:
    """Collects the arguments of one problem, and matches them to its logged descriptors."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.found: dict[str, Argument] = {}

    def slot(self, logged: str, nth: int = 0) -> int | None:
        """Find a descriptor by its names in `logged`, which lists the newest generation first."""
        for name in logged.split():
            slots = [i for i, (n, d) in enumerate(self.problem.descs) if n == name]
            if slots and not self.problem.descs[slots[0]][1].is_absent:
                return slots[min(nth, len(slots) - 1)]
        return None

    def desc(self, logged: str) -> MemoryDesc | None:
        slot = self.slot(logged)
        return None if slot is None else self.problem.descs[slot][1]

    def add(self, name: str, role: Role, dims: Dims, logged: str = "", nth: int = 0) -> None:
        slot = self.slot(logged, nth)
        if slot is None:
            self.found[name] = Argument(name, MemoryDesc.plain(dims), role)
            return
        desc = self.problem.descs[slot][1]
        # Old versions print a height of 1 for 1-D data.
        while len(dims) > (layout.rank_of(desc.tag) or len(dims)) >= 2 and dims[2] == 1:
            dims = dims[:2] + dims[3:]
        self.found[name] = Argument(name, desc.but(dims=dims), role, slot)

    def add_data(self, src: Dims, dst: Dims) -> None:
        """Add source and destination, or their gradients, which may be logged by those names."""
        if self.problem.is_forward:
            self.add("src", "in", src, "src data")
            self.add("dst", "out", dst, "dst data")
        else:
            self.add("diff_dst", "in", dst, "diff_dst dst diff data")
            self.add("diff_src", "out", src, "diff_src src diff data")

    def add_same_size(self, kept: str = "") -> None:
        """Add data that keep their size. A backward pass also reads `kept`, src or dst."""
        dims = self.problem.shape.data
        self.add_data(dims, dims)
        if kept and not self.problem.is_forward:
            self.add(kept, "in", dims, "dst data" if kept == "dst" else "data")

    def add_sources(self, sources: Sequence[Dims], dst: Dims) -> None:
        for nth, dims in enumerate(sources):
            self.add(f"src{nth}", "in", dims, "src", nth)
        self.add("dst", "out", dst, "dst")

    def listed(self, count: int) -> tuple[Dims, ...]:
        """Return the lists of dimensions in the shape, which must have at least `count`."""
        problem = self.problem
        if len(problem.shape.tensors) < count:
            raise NotationError(
                f"{problem.kind} needs {count} lists of dimensions, "
                f"not {problem.shape.text[:200]!r}"
            )
        return problem.shape.tensors

    def arguments(self) -> dict[str, Argument]:
        """Return what was added and what the attributes add, inputs first."""
        problem, found = self.problem, self.found
        if "dst" in found and any(isinstance(op, post_ops.Sum) for op in problem.attrs.post_ops):
            found["dst"] = Argument("dst", found["dst"].desc, "inout", found["dst"].slot)
        everything = [*found.values(), *_of_attributes(problem, found)]
        return {arg.name: arg for arg in sorted(everything, key=lambda arg: arg.is_written)}


def masked(dims: Dims, mask: int) -> Dims:
    return tuple(size if mask >> dim & 1 else 1 for dim, size in enumerate(dims))


def broadcast(*tensors: Dims) -> Dims:
    if len({len(dims) for dims in tensors}) != 1:
        raise NotationError("the sources differ in rank")
    return tuple(next((n for n in sizes if n != 1), 1) for sizes in zip(*tensors, strict=True))


def _of_attributes(problem: Problem, found: dict[str, Argument]) -> Iterator[Argument]:
    attrs = problem.attrs
    for prefix, entries, dtype in (
        ("scales", attrs.scales, "f32"),
        ("zero_points", attrs.zero_points, "s32"),
    ):
        for entry in entries:
            if target := found.get(quantized_argument(entry.arg, found)):
                dims = masked(target.desc.dims, entry.mask)
                groups = ((1,) * len(dims) + entry.groups)[len(entry.groups) :]
                dims = tuple(
                    n if n == RUNTIME_DIM else -(-n // max(group, 1))
                    for n, group in zip(dims, groups, strict=True)
                )
                desc = MemoryDesc.plain(dims, entry.dtype or dtype)
                yield Argument(f"{prefix}_{target.name}", desc, "in")
    if "dst" not in found:
        return
    dst = found["dst"].desc.dims
    for index, op in enumerate(attrs.post_ops):
        if isinstance(op, post_ops.Binary):
            tag = op.tag if layout.rank_of(op.tag) == len(dst) else layout.plain(len(dst))
            desc = MemoryDesc(masked(dst, op.mask), op.dtype, tag, op.strides)
        elif isinstance(op, post_ops.Prelu):
            desc = MemoryDesc(masked(dst, op.mask), "f32", layout.channels_last(len(dst)))
        else:
            continue
        yield Argument(f"post_op{index}", desc, "in")
