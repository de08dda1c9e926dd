"""How a program uses its weights: whether they are constant, and how cold they are at a call."""

from __future__ import annotations

from functools import cached_property

import polars as pl

from dnntool.analysis.steps.parts import anatomy, has_operators
from dnntool.model import Problem, kinds
from dnntool.trace import Trace
from dnntool.trace.tables import MKL_OPS

_LINEAR = ("aten::addmm", "aten::mm", "aten::_addmm_activation")
_CALLS = ("exec", "mkl")
_MOST_SIGNATURES = 5000  # the most called ones are parsed
_nbytes = pl.col("nbytes")


def has_weights(problem: Problem) -> bool:
    """Return whether a problem multiplies by weights. A batch of matrices is taken for data."""
    if problem.nbytes is None or not kinds.of(problem.kind).multiplies_weights:
        return False
    if problem.kind == "matmul":
        return max(problem["weights"].dims[:-2], default=1) <= 1
    return True


class WeightUse:
    """Answers questions about the weights of a whole run, whatever filter the trace has."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace.whole

    @cached_property
    def trains(self) -> bool:
        """Whether there is a backward pass, so that weights change between calls."""
        if self._trace.signatures["prop"].str.starts_with("backward").any():
            return True
        return self._parts is not None and bool((self._parts["phase"] == "backward").any())

    def is_constant(self, sig: int) -> bool:
        """Return whether the problem's weights could be converted once, before the first call."""
        return sig in self._sizes["sig"] and not self.trains

    def working_set(self, sig: int) -> int:
        """Return the bytes of weights that are read before one of this problem's is read again."""
        return self._working_sets.get(sig, 0)

    @cached_property
    def _parts(self) -> pl.DataFrame | None:
        if not has_operators(self._trace):
            return None
        return anatomy(self._trace).parts.filter(pl.col("op").is_in(_CALLS))

    @cached_property
    def _products_of_data(self) -> set[int]:
        """MKL's calls from attention or a convolution, whose second matrix is no weight."""
        events = self._trace.events
        found = set(events.filter(op="mkl_parallel")["sig"].unique())
        if self._parts is not None:
            linear = self._parts.filter(pl.col("operator").is_in(_LINEAR))["sig"].unique()
            found |= set(events.filter(pl.col("op").is_in(MKL_OPS))["sig"].unique()) - set(linear)
        return found

    @cached_property
    def _sizes(self) -> pl.DataFrame:
        """The signatures that have weights: `sig`, their `shape` and their `nbytes`."""
        called = self._trace.events["sig"].value_counts().sort("count", "sig", descending=True)
        rows = []
        for sig in called["sig"].head(_MOST_SIGNATURES):
            problem = self._trace.problem(sig)
            if sig not in self._products_of_data and has_weights(problem):
                weights = problem["weights" if "weights" in problem.arguments else "diff_weights"]
                rows.append((sig, f"{weights.dtype}{weights.dims}", weights.nbytes))
        schema = {"sig": pl.UInt32, "shape": pl.String, "nbytes": pl.Float64}
        return pl.DataFrame(rows, schema, orient="row")

    @cached_property
    def _working_sets(self) -> dict[int, int]:
        found = self._between_calls()
        if self._parts is not None:  # like layers look like a loop, but a step is one pass
            calls = self._parts.unique(["piece", "line"]).join(self._sizes, on="sig")
            in_step = calls.select("sig", _nbytes.sum().over("piece"))
            found = pl.concat([found, in_step])
        return dict(found.group_by("sig").agg(_nbytes.max().cast(pl.Int64, strict=False)).rows())

    def _between_calls(self) -> pl.DataFrame:
        """Estimate from the order of the calls, since a log does not tell like layers apart.

        The shape of weights that comes back most slowly, such as a model's head, spans one pass.
        """
        calls = (
            self._trace.events.lazy()
            .filter(pl.col("op").is_in(_CALLS))
            .join(self._sizes.lazy(), on="sig", maintain_order="left")
            .with_columns(read=_nbytes.cum_sum().over("source"))
            .with_columns(gap=pl.col("read").diff().over("source", "shape"))
        )
        gap = pl.col("gap").quantile(0.5, "lower").over("source", "shape")
        is_alone = (pl.col("gap") <= _nbytes).all().over("source", "shape")  # as in a benchmark
        one_pass = pl.when(is_alone).then(_nbytes).otherwise(gap.max().over("source"))
        return calls.select("sig", nbytes=one_pass.fill_null(_nbytes)).unique().collect()
