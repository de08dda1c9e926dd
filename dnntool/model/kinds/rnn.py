"""Recurrent layers: vanilla RNN, LSTM and GRU."""

import re

from dnntool.errors import NotationError
from dnntool.model import dtypes
from dnntool.model.kinds.base import Command, Kind
from dnntool.model.kinds.base.benchdnn import NoReproducer
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem

_RNN_GATES = {"vanilla_rnn": 1, "vanilla_lstm": 4}  # every GRU has 3
# Early versions join these into one word, so they are searched for, not looked up by key.
_CELL = re.compile(r"vanilla_(?:rnn|lstm|gru|augru)|lbr_(?:gru|augru)|gru_linear_before_reset")
_DIRECTION = re.compile(r"(?<=directional_)(?:left2right|right2left|concat|sum)")
_ACTIVATION = re.compile(r"(?<=eltwise_)(?:relu|tanh|logistic)")


class Rnn(Kind):
    name = driver = "rnn"
    is_compute_heavy = ref_is_fast = True
    has_channels = is_runnable = False
    inner_kinds = ("matmul", "gemm", "reorder")

    def flops(self, problem: Problem) -> int:
        shape, (directions, gates, hidden) = problem.shape, _cell(problem)
        cell = 2 * gates * hidden * (shape["sic"] + shape["slc"])
        if any(name == "wei_proj" and not desc.is_absent for name, desc in problem.descs):
            cell += 2 * hidden * shape["dic"]
        passes = 1 if problem.is_forward else 2
        return passes * directions * shape["l"] * shape["t"] * shape["mb"] * cell

    def nbytes(self, problem: Problem) -> int:
        """Count the tensors that the line lists, which omits cell states and the workspace."""
        shape, (directions, gates, hidden) = problem.shape, _cell(problem)
        cells, steps = shape["l"] * directions, shape["t"] * shape["mb"]
        output = shape["dic"] if "dic" in shape.sizes else hidden
        is_concat = dict(problem.aux).get("direction", "").endswith("concat")
        elements = {
            "src_layer": steps * shape["slc"],
            "src_iter": cells * shape["mb"] * shape["sic"],
            "wei_layer": cells * shape["slc"] * gates * hidden,
            "wei_iter": cells * shape["sic"] * gates * hidden,
            "wei_peephole": cells * 3 * hidden,
            "wei_proj": cells * hidden * output,
            "bias": cells * (gates + 1 if problem.alg.startswith("lbr") else gates) * hidden,
            "dst_layer": steps * output * (2 if is_concat else 1),
            "dst_iter": cells * shape["mb"] * output,
        }
        sizes = [
            elements.get(name.removeprefix("diff_"), 0) * dtypes.bits(desc.dtype)
            for name, desc in problem.descs
            if not desc.is_absent
        ]
        if not any(sizes):
            raise NotationError("the line lists no tensor")
        return sum(sizes) // 8

    def phrases(self, problem: Problem) -> list[str]:
        shape, cell = problem.shape, problem.short_alg.removeprefix("vanilla_").replace("_", " ")
        counts = (shape["l"], "layer"), (shape["t"], "step")
        depths = [f"{n:,} {noun}" if n == 1 else f"{n:,} {noun}s" for n, noun in counts]
        channels = f"{shape['slc']} → {shape['dic']} channels"
        return [cell.upper(), *depths, channels, f"batch {shape['mb']}"]

    def benchdnn(self, command: Command) -> str:
        aux = command.problem.fields[4]
        cell, direction, activation = (
            word.search(aux) for word in (_CELL, _DIRECTION, _ACTIVATION)
        )
        if not cell or not direction:
            raise NoReproducer("the line does not name the cell and its direction")
        descs = {name: desc for name, desc in command.problem.descs if not desc.is_absent}
        command.direction("prop")
        command.add("alg", cell[0].replace("gru_linear_before_reset", "lbr_gru").upper())
        command.add("direction", direction[0])
        if cell[0] == "vanilla_rnn":
            command.add("activation", activation[0].upper() if activation else "TANH")
        command.add("flags", command.aux("flags"))
        command.add("cfg", _types(command, descs))
        command.add("tag", *_tags(command, descs))
        states = [descs[name] for name in ("src_layer", "src_iter", "dst_iter") if name in descs]
        command.add("trivial-strides", "false" if any(desc.strides for desc in states) else "true")
        for name, option in ("wei_peephole", "with-peephole"), ("wei_proj", "with-projection"):
            command.add(option, "true" if name in descs else "")

        shape = command.problem.shape
        hidden = output = shape["dhc" if "dhc" in shape.sizes else "dic"]
        if "dlc" not in shape.sizes:
            output = shape["dic"]
        elif "wei_proj" in descs:
            output = shape["dlc"] // (2 if direction[0] == "concat" else 1)
        sizes = "".join(f"{key}{shape[key]}" for key in ("l", "t", "mb", "sic", "slc"))
        return f"{sizes}dhc{hidden}dic{output}"


def _cell(problem: Problem) -> tuple[int, int, int]:
    """Return the numbers of directions, gates and hidden channels."""
    shape = problem.shape
    directions = 2 if dict(problem.aux).get("direction", "").startswith("bi") else 1
    hidden = shape["dhc"] if "dhc" in shape.sizes else shape["dic"]
    return directions, _RNN_GATES.get(problem.alg, 3), hidden


def _types(command: Command, descs: dict[str, MemoryDesc]) -> str:
    if "src_layer" not in descs or descs["src_layer"].dtype == dtypes.UNLOGGED:
        command.notes.append("data types are not logged: f32 is assumed")
        return "f32"
    source = descs["src_layer"]
    if dtypes.is_integer(source.dtype):
        state = descs.get("src_iter", descs.get("dst_iter", source)).dtype
        return f"{state}{source.dtype}{state}{descs.get('dst_layer', source).dtype}"
    bias = descs.get("bias", source).dtype
    return source.dtype + ("f32" if bias == "f32" != source.dtype else "")


def _tags(command: Command, descs: dict[str, MemoryDesc]) -> list[str]:
    """Return the three tags. In a backward pass, that of the weights applies to their gradient."""
    weights = "wei_layer" if command.problem.is_forward else "diff_wei_layer"
    tags = []
    for name in "src_layer", weights, "dst_layer":
        desc = descs.get(name, MemoryDesc())
        is_chosen = desc.was_any or desc.format_kind or desc.flags or not desc.tag.islower()
        tags.append("any" if is_chosen or (desc.strides and name == weights) else desc.tag)
    return tags
