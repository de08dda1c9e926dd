"""Matmul, inner product and convolution: a reference kernel, a tiled one, and nesting."""

from __future__ import annotations

from dnntool.model import layout
from dnntool.runtime import FORWARD
from dnntool.runtime.conv_as_ip import ConvolutionAsInnerProduct
from dnntool_opencl.blocks import Kernel
from dnntool_opencl.contraction import Contraction, contractions, size
from dnntool_opencl.pointwise import Generated
from dnntool_opencl.source import Source, template

_SIDE = 16  # work-items along each side of a tiled kernel's work-group
_LOCAL_BYTES = 32 * 1024  # enough for every tile


class Product(Generated):
    kind = ("matmul", "inner_product", "convolution")
    props = (*FORWARD, "backward_data", "backward_weights")

    def setup(self) -> None:
        super().setup()
        if self.problem.kind == "matmul":
            self._check_matmul()
        else:
            self._choose_layouts()
        self.choose_defaults()
        source = Source(self.problem)
        for contraction in contractions(self.problem):
            result = source.descs[contraction.result.name]
            if result.padded_dims != result.dims:
                self.add_for_each(source, contraction.result.name, "")
            if result.elements:
                self.kernels.append(self.kernel(source, contraction.arranged(source)))

    def kernel(self, source: Source, work: Contraction) -> Kernel:
        raise NotImplementedError

    def _check_matmul(self) -> None:
        self.require(self.problem.is_forward, "bad propagation kind")
        src, weights, dst = (self.problem[name].dims for name in ("src", "weights", "dst"))
        batches = zip(src[:-2], weights[:-2], dst[:-2], strict=True)
        consistent = all({left, right} <= {1, both} for left, right, both in batches)
        self.require(consistent and src[-1] == weights[-2], "inconsistent dimensions")

    def _choose_layouts(self) -> None:
        """Choose channels-last, unless the user has fixed the layout of the data."""
        problem = self.problem
        src, weights, dst = (problem.tensor(name) for name in ("src", "weights", "dst"))
        rank = len(src.dims)
        if problem.kind == "convolution":
            sane = all(min(a.kernel, a.stride, a.dilation + 1) > 0 for a in problem.shape.axes)
            same_rank = 2 < rank == len(dst.dims) <= len(weights.dims)
            self.require(sane and same_rank, "inconsistent dimensions")
        fixed = (d.tag for d in (src, dst, weights) if d.has_layout and len(d.dims) == rank)
        tag = next((tag for tag in fixed if tag.islower()), layout.channels_last(rank))
        self.choose(src=tag, diff_src=tag)
        if problem.kind == "convolution":
            self.choose(dst=tag, diff_dst=tag)
        if len(weights.dims) > rank:
            tag = "a" + "".join(chr(ord(letter) + 1) for letter in tag)
        self.choose(weights=tag, diff_weights=tag)


def _kernel(source: Source, work: Contraction, text: str, *tile: int, shape: tuple) -> Kernel:
    groups = _tiles(work, *tile)
    code = work.definitions(source) + text
    return Kernel(code, tuple(source.descs), size(work.rows), (groups, 1), shape)


def _tiles(work: Contraction, rows: int, columns: int) -> int:
    return size(work.batch) * -(-size(work.rows) // rows) * -(-size(work.columns) // columns)


class Reference(Product):
    name = "ocl:ref"
    is_reference = True

    def kernel(self, source: Source, work: Contraction) -> Kernel:
        columns = min(32, self.group_size)
        rows = self.group_size // columns
        return _kernel(source, work, template("reference"), rows, columns, shape=(columns, rows))


class Tiled(Product):
    name = "ocl:tiled"

    def setup(self) -> None:
        device = self.engine.cl.handle
        roomy = device.max_work_group_size >= _SIDE**2 and device.local_mem_size >= _LOCAL_BYTES
        self.require(roomy, "unsupported architecture: work-groups or local memory are too small")
        super().setup()

    def kernel(self, source: Source, work: Contraction) -> Kernel:
        down, across = self._registers(work)
        constants = {
            "RM": down,
            "RN": across,
            "ROWS_FIT": down == 8 and size(work.rows) % (_SIDE * down) == 0,
            "LEFT_IS_DEEP": work.is_deep(source, work.left),
            "RIGHT_IS_DEEP": work.is_deep(source, work.right),
        }
        text = "".join(f"#define {name} {value:d}\n" for name, value in constants.items())
        tile = _SIDE * down, _SIDE * across
        return _kernel(source, work, text + template("tiled"), *tile, shape=(_SIDE, _SIDE))

    def _registers(self, work: Contraction) -> tuple[int, int]:
        """Return the largest tile that is mostly used and still gives every compute unit work."""
        for limit in (8, 4):
            down, across = (
                max(n for n in (1, 4, 8) if n == 1 or (n <= limit and size(axes) > _SIDE * n // 2))
                for axes in (work.rows, work.columns)
            )
            if _tiles(work, _SIDE * down, _SIDE * across) * 8 >= self.engine.threads * limit:
                return down, across
        return 1, 1


class AsInnerProduct(ConvolutionAsInnerProduct):
    required_isa = None
