"""Recurrent layers: vanilla RNN, LSTM and GRU."""

import math

from dnntool.errors import NotationError
from dnntool.model import dtypes
from dnntool.model.arguments import Argument, Role
from dnntool.model.kinds.base import Attrs, Draw, Examples, Kind, Tensors, Values
from dnntool.model.kinds.base.assembly import INFERENCE, assemble
from dnntool.model.kinds.base.benchdnn import Descs, Draft
from dnntool.model.kinds.base.samples import TRAINING, power_of_two, sample
from dnntool.model.kinds.rnn.cell import ACTIVATIONS, DIRECTIONS, GATES, Cell
from dnntool.model.kinds.rnn.driver import OPTIONS, RnnSizes, descs_of
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape

_REQUIRED = ("src_layer", "wei_layer", "wei_iter", "dst_layer")


def rnn(
    alg: str,
    src: MemoryDesc,
    hidden: int,
    *,
    layers: int = 1,
    direction: str = "left2right",
    activation: str = "tanh",
    states: bool = True,
    bias: bool = True,
    peephole: bool = False,
    projection: int = 0,
    flags: str = "",
    prop: str = INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    """Build a recurrent layer for `src` of steps, batch and channels. Its weights are `any`.

    `alg` is vanilla_rnn, vanilla_lstm, vanilla_gru, lbr_gru, vanilla_augru or lbr_augru. `states`
    adds the initial and final states, and `projection` is the number of an LSTM's output channels.
    With the flag O, a backward pass overwrites the gradients of the weights; else it adds to them.
    """
    for word, known in (alg, GATES), (direction, DIRECTIONS), (activation, ACTIVATIONS):
        if word not in known:
            raise NotationError(f"an rnn has no {word!r}; choose from {', '.join(known)}")
    if len(src.dims) != 3 or (alg != "vanilla_lstm" and (peephole or projection)):
        raise NotationError(
            "src needs 3 dimensions, and only an LSTM has peepholes or a projection"
        )
    (steps, batch, source), output = src.dims, projection or hidden
    cell = Cell(alg, direction, activation, layers, steps, batch, output, source, hidden, output)
    if not cell.is_consistent:
        raise NotationError(f"each layer gives {output} channels, but takes {source}")
    state, weights = MemoryDesc((), src.dtype, "abcd"), MemoryDesc((), src.dtype)
    given = {
        "src_layer": src,
        "src_iter": states and state,
        "wei_layer": weights,
        "wei_iter": weights,
        "wei_peephole": peephole and state.but(dtype="f32"),
        "wei_proj": projection and weights,
        "bias": bias and state.but(dtype="f32"),
        "dst_layer": MemoryDesc((), src.dtype, src.tag),
        "dst_iter": states and state,
    }
    descs = [(name, desc) for name, desc in given.items() if isinstance(desc, MemoryDesc)]
    if prop.startswith("backward"):
        descs += [(f"diff_{name}", MemoryDesc((), "f32", desc.tag)) for name, desc in descs]
    return assemble("rnn", prop, descs, Shape(cell.shape), attrs, **cell.aux, flags=flags)


def _argument(logged: str) -> str:
    return logged.replace("wei_proj", "wei_projection").replace("wei_", "weights_")


class Rnn(Kind):
    name = driver = "rnn"
    is_compute_heavy = ref_is_fast = needs_own_inputs = spoils_workspace = True
    has_channels, has_fixed_layouts = False, True
    inner_kinds = ("matmul", "gemm", "reorder")
    benchdnn_options, benchdnn_sizes = OPTIONS, RnnSizes()

    def add_tensors(self, args: Tensors) -> None:
        problem, cell = args.problem, Cell.of(args.problem)
        if not cell.alg or not cell.direction:
            raise NotationError("the line does not name the cell and its direction")
        present = {name for name in cell.dims if name in _REQUIRED or args.desc(name)}
        if cell.alg == "vanilla_lstm":  # a cell state is not logged, and comes with the other
            present |= {f"{name}_c" for name in ("src_iter", "dst_iter") if name in present}
        if "augru" in cell.alg:
            present.add("attention")
        unlogged = {"attention": args.desc("src_layer")}
        unlogged |= dict.fromkeys(["src_iter_c", "dst_iter_c"], args.desc("bias"))
        for logged, dims in cell.dims.items():
            if logged not in present:
                continue
            name, is_result = _argument(logged), logged.startswith("dst")
            role: Role = "out" if is_result and problem.is_forward else "in"
            args.add(name, role, dims, logged)
            if (like := unlogged.get(logged)) and like.dtype != dtypes.UNLOGGED:
                args.found[name] = Argument(name, MemoryDesc.plain(dims, like.dtype), role)
            if not problem.is_forward:
                adds = logged.startswith(("wei", "bias")) and "O" not in problem.flags
                role = "in" if is_result else "inout" if adds else "out"
                args.add(f"diff_{name}", role, dims, f"diff_{logged}")

    def needs_workspace(self, problem: Problem) -> bool:
        return True

    def modernized(self, problem: Problem, notes: list[str]) -> Problem:
        cell = Cell.of(problem)
        if "src_iter_c" in problem.arguments and problem["src_layer"].dtype in ("bf16", "f16"):
            notes.append("the type of the cell states is not logged: that of the bias is assumed")
        # oneDNN prints the bias in the place of its gradient, which is always f32.
        descs = tuple((n, d.but(dtype="f32") if n == "diff_bias" else d) for n, d in problem.descs)
        if (logged := dict(descs)).keys() & {"wei_layer", "wei_iter"} == {"wei_layer"}:
            descs += (("wei_iter", logged["wei_layer"]),)  # the two always have one format
        others = {key: value for key, value in problem.aux if key in ("flags", "alpha")}
        aux = tuple((cell.aux | others).items())
        return problem.but(descs=descs, shape=Shape(cell.shape), aux=aux)

    def flops(self, problem: Problem) -> int:
        cell = Cell.of(problem)
        step = 2 * cell.gates * cell.hidden * (cell.state + cell.source)
        if any(name == "wei_proj" and not desc.is_absent for name, desc in problem.descs):
            step += 2 * cell.hidden * cell.output
        passes = 1 if problem.is_forward else 2
        return passes * cell.directions * cell.layers * cell.steps * cell.batch * step

    def nbytes(self, problem: Problem) -> int:
        """Count the tensors that the line lists, which omits cell states and the workspace."""
        dims = Cell.of(problem).dims
        sizes = [
            math.prod(dims.get(name.removeprefix("diff_"), [0])) * dtypes.bits(desc.dtype)
            for name, desc in problem.descs
            if not desc.is_absent
        ]
        if not any(sizes):
            raise NotationError("the line lists no tensor")
        return sum(sizes) // 8

    def state_type(self, problem: Problem) -> str:
        return problem["src_layer"].dtype

    def terms(self, problem: Problem) -> int:
        cell = Cell.of(problem)
        return cell.source + cell.state

    def phrases(self, problem: Problem) -> list[str]:
        shape, cell = problem.shape, problem.short_alg.removeprefix("vanilla_").replace("_", " ")
        counts = (shape["l"], "layer"), (shape["t"], "step")
        depths = [f"{n:,} {noun}" if n == 1 else f"{n:,} {noun}s" for n, noun in counts]
        channels = f"{shape['slc']} → {shape['dic']} channels"
        return [cell.upper(), *depths, channels, f"batch {shape['mb']}"]

    def benchdnn_descs(self, draft: Draft) -> Descs:
        return descs_of(draft)

    def values(self, draw: Draw) -> Values:
        cell = Cell.of(draw.problem)
        has_kink = cell.alg == "vanilla_rnn" and cell.activation == "relu"
        if draw.name == "attention":
            return draw.whole(0, 16) / 16
        if draw.name == "bias" and has_kink:  # rounding must not decide which side a sum is on
            return draw.away_from_zero()
        if draw.name in ("weights_layer", "weights_iter", "weights_projection"):
            # Each step shrinks the error of the one before, however long the sequence.
            gain = 1 / 8 if has_kink else 1
            return draw.spread(gain * power_of_two(max(self.terms(draw.problem), 1) ** -0.5))
        return draw.spread()

    def examples(self) -> Examples:
        src, square = sample((3, 5, 7)), sample((4, 3, 19))
        for prop in INFERENCE, TRAINING, "backward":
            for alg in GATES:
                # oneDNN 3.13 gets the gradients of an AUGRU wrong.
                if prop != "backward" or "augru" not in alg:
                    yield alg, rnn(alg, src, 19, prop=prop)
            for direction in "right2left", "concat", "sum":
                deep = rnn("vanilla_lstm", square, 19, layers=2, direction=direction, prop=prop)
                yield direction, deep
            for activation in "relu", "logistic":
                yield activation, rnn("vanilla_rnn", src, 19, activation=activation, prop=prop)
            yield "stateless", rnn("lbr_gru", src.with_tag("bac"), 19, states=False, prop=prop)
            yield "peephole", rnn("vanilla_lstm", src, 19, peephole=True, flags="O", prop=prop)
            yield "projection", rnn("vanilla_lstm", src, 19, projection=11, prop=prop)
            yield "bf16", rnn("vanilla_lstm", src.but(dtype="bf16"), 19, prop=prop)
