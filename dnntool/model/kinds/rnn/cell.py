"""The cell, direction and sizes of a recurrent layer, from a line of any generation."""

import re
from dataclasses import dataclass

from dnntool.model.problem import Problem
from dnntool.model.shape import Dims

GATES = {
    "vanilla_rnn": 1, "vanilla_lstm": 4, "vanilla_gru": 3, "lbr_gru": 3, "vanilla_augru": 3,
    "lbr_augru": 3,
}  # fmt: skip
DIRECTIONS = {  # in the order of dnnl_rnn_direction_t
    "left2right": "unidirectional_left2right",
    "right2left": "unidirectional_right2left",
    "concat": "bidirectional_concat",
    "sum": "bidirectional_sum",
}
ACTIVATIONS = ("relu", "tanh", "logistic")

# Early versions join these into one word, so they are searched for, not looked up by key.
_ALG = re.compile("|".join([*GATES, "gru_linear_before_reset"]))
_DIRECTION = re.compile(rf"(?<=directional_)(?:{'|'.join(DIRECTIONS)})")
_ACTIVATION = re.compile(rf"(?<=eltwise_)(?:{'|'.join(ACTIVATIONS)})")


@dataclass(frozen=True)
class Cell:
    """`alg` and `direction` are empty if the line does not name them."""

    alg: str
    direction: str
    activation: str  # of a vanilla cell
    layers: int
    steps: int
    batch: int
    state: int  # channels of the initial state
    source: int  # channels of the input
    hidden: int
    output: int  # differs from `hidden` only under a projection

    @classmethod
    def of(cls, problem: Problem) -> "Cell":
        aux, shape = " ".join(value for _, value in problem.aux), problem.shape
        alg, direction, activation = (
            found[0] if (found := word.search(aux)) else ""
            for word in (_ALG, _DIRECTION, _ACTIVATION)
        )
        hidden = output = shape["dhc" if "dhc" in shape.sizes else "dic"]
        if "dlc" not in shape.sizes:
            output = shape["dic"]
        elif any(name == "wei_proj" and not desc.is_absent for name, desc in problem.descs):
            output = shape["dlc"] // (2 if direction == "concat" else 1)
        alg = alg.replace("gru_linear_before_reset", "lbr_gru")
        sizes = shape["l"], shape["t"], shape["mb"], shape["sic"], shape["slc"]
        return cls(alg, direction, activation or "tanh", *sizes, hidden, output)

    @property
    def directions(self) -> int:
        return 2 if self.direction in ("concat", "sum") else 1

    @property
    def gates(self) -> int:
        return GATES.get(self.alg, 3)

    @property
    def shape(self) -> str:
        """The sizes as oneDNN 3.x prints them."""
        channels = f"sic{self.state}slc{self.source}dhc{self.hidden}dic{self.output}"
        return f"l{self.layers}t{self.steps}mb{self.batch}{channels}"

    @property
    def aux(self) -> dict[str, str]:
        """The cell and direction as oneDNN 3.x prints them."""
        activation = f"eltwise_{self.activation}" if self.alg == "vanilla_rnn" else "undef"
        return {"alg": self.alg, "direction": DIRECTIONS[self.direction], "activation": activation}

    @property
    def dims(self) -> dict[str, Dims]:
        """The dimensions of every tensor that a forward pass may have, by its logged name."""
        cells, steps = (self.layers, self.directions), (self.steps, self.batch)
        biases = self.gates + 1 if self.alg.startswith("lbr") else self.gates
        return {
            "src_layer": (*steps, self.source),
            "src_iter": (*cells, self.batch, self.state),
            "src_iter_c": (*cells, self.batch, self.hidden),
            "attention": (*steps, 1),
            "wei_layer": (*cells, self.source, self.gates, self.hidden),
            "wei_iter": (*cells, self.state, self.gates, self.hidden),
            "wei_peephole": (*cells, 3, self.hidden),
            "wei_proj": (*cells, self.hidden, self.output),
            "bias": (*cells, biases, self.hidden),
            "dst_layer": (*steps, self.output * (2 if self.direction == "concat" else 1)),
            "dst_iter": (*cells, self.batch, self.output),
            "dst_iter_c": (*cells, self.batch, self.hidden),
        }

    @property
    def is_consistent(self) -> bool:
        """Whether each layer and step can take what the one before it gives."""
        needs_own_state = self.steps > 1 or "gru" in self.alg
        return (
            min(self.layers, self.state, self.source, self.hidden, self.output) > 0
            and min(self.steps, self.batch) >= 0
            and (self.layers == 1 or self.source == self.output)
            and (self.state == self.output or not needs_own_state)
        )
