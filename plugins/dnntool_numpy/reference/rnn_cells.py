"""One step of each recurrent cell, with its gradient.

A step takes the input's share of the gates, already multiplied by its weights. It returns the new
states, and a function from their gradients to those of the gates and the old states. That function
also adds to the gradients of the weights that the step used.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dnntool.runtime.arrays import Array
from dnntool_numpy.reference.eltwise import Arrays

Gradients = tuple[Array, Array, Array]  # of the gates, the old state and the old cell state
Rounding = Callable[[Array], Array]
Step = tuple[Array, Array, Callable[[Array, Array], Gradients]]


def product(x: Array, weights: Array) -> Array:
    """Multiply the last axis of `x` by weights of inputs, gates and outputs."""
    return np.tensordot(x, weights, 1)


def transposed_product(gates: Array, weights: Array) -> Array:
    return np.tensordot(gates, weights, ((-2, -1), (1, 2)))


@dataclass
class Layer:
    """One direction of one layer. `own` has its weights and bias, and `diffs` their gradients."""

    own: Arrays
    diffs: Arrays
    activation: str
    slope: float  # of a leaky ReLU
    stored: Rounding  # gives a gate or state as a kernel would keep it

    def _logistic(self, x: Array) -> Array:
        return self.stored(1 / (1 + np.exp(-x)))

    def _tanh(self, x: Array) -> Array:
        return self.stored(np.tanh(x))

    def vanilla(self, gates: Array, h: Array, c: Array, step: int) -> Step:
        total = (gates + product(h, self.own["weights_iter"]))[:, 0]
        if self.activation == "relu":
            slope = np.where(total > 0, 1, self.slope).astype(total.dtype)
            new = total * slope
        else:
            new = self._tanh(total) if self.activation == "tanh" else self._logistic(total)
            slope = 1 - new * new if self.activation == "tanh" else new * (1 - new)

        def backward(dh: Array, dc: Array) -> Gradients:
            diff = (dh * slope)[:, None]
            return diff, self._through_state(h, diff), dc

        return new, c, backward

    def lstm(self, gates: Array, h: Array, c: Array, step: int) -> Step:
        total = gates + product(h, self.own["weights_iter"])
        peep = self.own.get("weights_peephole", np.zeros((3, 1), total.dtype))
        admit, keep = (
            self._logistic(total[:, 0] + peep[0] * c),
            self._logistic(total[:, 1] + peep[1] * c),
        )
        fresh = self._tanh(total[:, 2])
        new_c = keep * c + admit * fresh
        show, squashed = self._logistic(total[:, 3] + peep[2] * new_c), np.tanh(new_c)
        shown, projection = show * squashed, self.own.get("weights_projection")

        def backward(dh: Array, dc: Array) -> Gradients:
            if projection is not None:
                self.diffs["weights_projection"] += shown.T @ dh
                dh = dh @ projection.T
            d_show = dh * squashed * show * (1 - show)
            dc = dc + dh * show * (1 - squashed * squashed) + d_show * peep[2]
            d_admit, d_keep = dc * fresh * admit * (1 - admit), dc * c * keep * (1 - keep)
            diff = np.stack([d_admit, d_keep, dc * admit * (1 - fresh * fresh), d_show], 1)
            if "weights_peephole" in self.own:
                peeked = np.stack([d_admit * c, d_keep * c, d_show * new_c])
                self.diffs["weights_peephole"] += peeked.sum(1)
            dc = dc * keep + d_admit * peep[0] + d_keep * peep[1]
            return diff, self._through_state(h, diff), dc

        return shown if projection is None else shown @ projection, new_c, backward

    def gru(self, gates: Array, h: Array, c: Array, step: int) -> Step:
        """The reset gate applies before the product, or with a fourth bias, after it."""
        weights, bias = self.own["weights_iter"], self.own["bias"]
        is_linear_first = len(bias) == 4
        total = gates[:, :2] + product(h, weights[:, :2])
        update, reset = self._logistic(total[:, 0]), self._logistic(total[:, 1])
        linear = h @ weights[:, 2] + bias[3] if is_linear_first else h
        gated = reset * linear
        fresh = self._tanh(gates[:, 2] + (gated if is_linear_first else gated @ weights[:, 2]))
        ignored = 1 - self.own["attention"][step] if "attention" in self.own else 1
        keep = update * ignored

        def backward(dh: Array, dc: Array) -> Gradients:
            d_keep, d_fresh = dh * (h - fresh), dh * (1 - keep) * (1 - fresh * fresh)
            if "attention" in self.own:
                self.diffs["attention"][step] -= (d_keep * update).sum(1, keepdims=True)
            if is_linear_first:
                d_gated, d_linear = d_fresh, d_fresh * reset
                self.diffs["bias"][3] += d_linear.sum(0)
                self.diffs["weights_iter"][:, 2] += h.T @ d_linear
                d_old = d_linear @ weights[:, 2].T
            else:
                d_gated = d_fresh @ weights[:, 2].T
                self.diffs["weights_iter"][:, 2] += gated.T @ d_fresh
                d_old = d_gated * reset
            d_update = d_keep * ignored * update * (1 - update)
            diff = np.stack([d_update, d_gated * linear * reset * (1 - reset), d_fresh], 1)
            return diff, dh * keep + d_old + self._through_state(h, diff[:, :2]), dc

        return keep * h + (1 - keep) * fresh, c, backward

    def _through_state(self, h: Array, diff: Array) -> Array:
        """Go back through the product of the state and the weights of the first gates."""
        count = diff.shape[1]
        self.diffs["weights_iter"][:, :count] += product(h.T, diff)
        return transposed_product(diff, self.own["weights_iter"][:, :count])
