"""The options of benchdnn's rnn driver."""

import re

from dnntool.model import dtypes
from dnntool.model.kinds.base.benchdnn import Command, Descs, Draft, NoReproducer, NotRead, options
from dnntool.model.kinds.base.benchdnn.draft import truth
from dnntool.model.kinds.base.benchdnn.sizes import Sizes, batch, needed, pairs
from dnntool.model.kinds.rnn.cell import ACTIVATIONS, DIRECTIONS, GATES, Cell
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape

_COUNTS = {"l": "1", "t": "1", "mb": "2"}  # with their defaults
_FLOATS = re.compile(r"(f32|bf16|f16)(f32)?")  # data and weights, then the bias
_INTEGERS = re.compile(r"(f32|[us]8)([us]8)\1(f32|[us]8)")  # states, source, states, destination
_QUANTIZATION = {"u8": "63.5:28", "s8": "32:0"}  # the scale and shift that benchdnn uses


def _cell(command: Command) -> Cell:
    cell = Cell.of(command.problem)
    if not cell.alg or not cell.direction:
        raise NoReproducer("the line does not name the cell and its direction")
    return cell


class _Cell(options.Option):
    def write(self, command: Command) -> None:
        command.add(self.name, _cell(command).alg.upper())

    def read(self, text: str, draft: Draft) -> None:
        if text.lower() not in GATES:
            raise NotRead("there is no such cell")
        draft.aux["alg"] = text.lower()


class _Direction(options.Option):
    def write(self, command: Command) -> None:
        command.add(self.name, _cell(command).direction)

    def read(self, text: str, draft: Draft) -> None:
        if (word := text.lower().rpartition("_")[2]) not in DIRECTIONS:
            raise NotRead(f"choose from {', '.join(DIRECTIONS)}")
        draft.aux["direction"] = DIRECTIONS[word]


class _Activation(options.Option):
    def write(self, command: Command) -> None:
        if (cell := _cell(command)).alg == "vanilla_rnn":
            command.add(self.name, cell.activation.upper())

    def read(self, text: str, draft: Draft) -> None:
        if draft.aux["alg"] != "vanilla_rnn":
            draft.aux["activation"] = "undef"
        elif text.lower() in ACTIVATIONS:
            draft.aux["activation"] = f"eltwise_{text.lower()}"
        else:
            raise NotRead(f"a vanilla cell needs one of {', '.join(ACTIVATIONS)}")


class _Types(options.Option):
    def write(self, command: Command) -> None:
        source = command.logged("src_layer")
        if not source or source.dtype == dtypes.UNLOGGED:
            command.notes.append("data types are not logged: f32 is assumed")
            config = "f32"
        elif dtypes.is_integer(source.dtype):
            state = (command.logged("src_iter", "dst_iter") or source).dtype
            result = (command.logged("dst_layer") or source).dtype
            config = f"{state}{source.dtype}{state}{result}"
        else:
            bias = (command.logged("bias") or source).dtype
            config = source.dtype + ("f32" if bias == "f32" != source.dtype else "")
        if not (_FLOATS.fullmatch(config) or _INTEGERS.fullmatch(config)):
            raise NoReproducer(f"benchdnn has no rnn configuration for the data types {config}")
        command.add(self.name, config)

    def read(self, text: str, draft: Draft) -> None:
        if found := _FLOATS.fullmatch(text):
            state = source = result = weights = found[1]
            bias, projection = found[2] or found[1], "f32"
        elif found := _INTEGERS.fullmatch(text):
            state, source, result = found.groups()
            weights, bias, projection = "s8", "f32", "s8"
            draft.attrs["options"] = (("rnn_data_qparams", _QUANTIZATION[source]),)
        else:
            raise NotRead("there is no such configuration")
        draft.types |= {"src_layer": source, "src_iter": state, "wei_layer": weights}
        draft.types |= {"wei_iter": weights, "wei_peephole": "f32", "wei_proj": projection}
        draft.types |= {"bias": bias, "dst_layer": result, "dst_iter": state}


class _Tags(options.Option):
    """Of source, weights and destination. Backward, that of the weights is their gradient's."""

    def write(self, command: Command) -> None:
        weights = "wei_layer" if command.problem.is_forward else "diff_wei_layer"
        tags = []
        for name in "src_layer", weights, "dst_layer":
            desc = command.logged(name) or MemoryDesc()
            is_chosen = desc.was_any or desc.format_kind or desc.flags or not desc.tag.islower()
            tags.append("any" if is_chosen or (desc.strides and name == weights) else desc.tag)
        command.add(self.name, *tags)

    def read(self, text: str, draft: Draft) -> None:
        source, weights, result = options.one_each(text, 3)
        draft.tags |= {"src_layer": source, "dst_layer": result}
        draft.tags |= dict.fromkeys(["wei_layer", "wei_iter"], weights)
        draft.tags |= dict.fromkeys(["src_iter", "dst_iter", "wei_peephole"], "abx")


class _TrivialStrides(options.Option):
    """If false, benchdnn leaves a gap of one element after each step and each row of a state."""

    def write(self, command: Command) -> None:
        descs = map(command.logged, ("src_layer", "src_iter", "dst_iter"))
        command.add(self.name, "false" if any(d and d.strides for d in descs) else "true")

    def read(self, text: str, draft: Draft) -> None:
        if truth(text):
            return
        dims = _drafted(draft).dims
        for name in "src_layer", "dst_layer":
            if not (desc := draft.desc(name, 3).but(dims=dims[name])).is_any:
                strides = list(desc.outer_strides)
                strides[strides.index(max(strides))] += 1
                draft.strides[name] = tuple(strides)
        for name in "src_iter", "dst_iter":
            draft.strides[name] = MemoryDesc.plain(
                (*dims[name][:3], dims[name][3] + 1)
            ).outer_strides


class _With(options.Option):
    """Whether an LSTM has the weights `logged`."""

    def __init__(self, name: str, logged: str) -> None:
        super().__init__(name, "false")
        self.logged = logged

    def write(self, command: Command) -> None:
        command.add(self.name, "true" if command.logged(self.logged) else "")

    def read(self, text: str, draft: Draft) -> None:
        if not truth(text):
            del draft.types[self.logged]
        elif draft.aux["alg"] != "vanilla_lstm":
            raise NotRead("only an LSTM has that")


class RnnSizes(Sizes):
    def write(self, command: Command) -> str:
        return _cell(command).shape

    def read(self, text: str, draft: Draft) -> None:
        given = pairs(text, ("l", "t", "mb", "sic", "slc", "dhc", "dic"))
        sizes = {key: batch(given, draft, key, default) for key, default in _COUNTS.items()}
        sizes["sic"] = needed(given, "sic")
        for key, default in ("slc", "sic"), ("dhc", "sic"), ("dic", "dhc"):
            sizes[key] = needed(given, key) if given.get(key, "0") != "0" else sizes[default]
        draft.rank = 3
        draft.shape = Shape("".join(f"{key}{size}" for key, size in sizes.items()))


def _drafted(draft: Draft) -> Cell:
    return Cell.of(Problem("rnn", draft.prop, (), draft.shape, aux=tuple(draft.aux.items())))


def descs_of(draft: Draft) -> Descs:
    cell = _drafted(draft)
    if cell.output != cell.hidden and "wei_proj" not in draft.types:
        raise NotRead("dic may differ from dhc only with a projection")
    descs = [(name, draft.desc(name, len(cell.dims[name]))) for name in draft.types]
    if draft.is_forward:
        return descs
    states, weights = ("src_iter", "dst_iter"), ("wei_layer", "wei_iter")
    return [
        *((name, desc.but(tag="any") if name in weights else desc) for name, desc in descs),
        *((f"diff_{n}", MemoryDesc((), "f32", "any" if n in states else d.tag)) for n, d in descs),
    ]


OPTIONS = (
    options.Direction("FWD_I", name="prop", backward="backward"),
    _Cell("alg", "VANILLA_RNN"),
    _Direction("direction", "left2right"),
    _Activation("activation", "RELU"),
    options.Flags("O"),
    _Types("cfg", "f32"),
    _Tags("tag", "any"),
    _TrivialStrides("trivial-strides", "true"),
    _With("with-peephole", "wei_peephole"),
    _With("with-projection", "wei_proj"),
    options.Option("skip-nonlinear", "false"),
    *map(options.Inert, ("l", "t", "scaling", "scaling-proj")),
)
