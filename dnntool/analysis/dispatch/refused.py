"""Finds the problems that every implementation rejected."""

import polars as pl

from dnntool.analysis.dispatch import Dispatch, Rejected
from dnntool.model.impl import is_reference
from dnntool.trace import Trace
from dnntool.trace.fields import with_derived

_PROBLEM = ["engine", "kind", "prop", "dtype", "attrs", "problem"]


def may_have_refusals(trace: Trace) -> bool:
    """Tests whether a reference kernel rejected anything, which is cheaper than `refused`."""
    is_last_resort = pl.col("impl").str.contains("ref") | pl.col("location").str.contains(r"\Wref_")
    return trace.reasons.select(is_last_resort.any()).item()


def refused(trace: Trace, dispatch: Dispatch) -> pl.DataFrame:
    """Returns the rows of `Dispatch.table` that no implementation took, in the order of the log.

    Reference code is tried last, so a search that ended before it did find an implementation.
    """
    orphans = dispatch.table.filter(pl.col("impl").is_null())
    # A filter hides a winner's calls, but not its signature.
    served = with_derived(trace.signatures.join(orphans, on="problem", how="semi"), ["dtype"])
    orphans = orphans.join(served, on=_PROBLEM, how="anti")
    tried = dispatch.rejections.join(orphans, on="id", how="semi", maintain_order="left")
    # Lines that name no problem may be the start of the next search.
    is_sure = ~pl.col("by_position") | pl.col("by_position").all().over("id")
    last = tried.filter(pl.col("nested").is_null(), is_sure).unique("id", keep="last").sort("line")
    is_exhausted = pl.Series(map(_is_reference, last["impl"]), dtype=pl.Boolean)
    return last.filter(is_exhausted).select("id").join(orphans, on="id", maintain_order="left")


def last_word(rejected: tuple[Rejected, ...]) -> Rejected:
    """Returns the last rejection by reference code, passing over the mere "not sparse" ones."""
    references = [each for each in rejected if _is_reference(each.impl) and not each.nested]
    return ([each for each in references if "sparse" not in each.reason] or references)[-1]


def _is_reference(impl: str) -> bool:
    return is_reference("", impl) or impl.startswith("ref_")
