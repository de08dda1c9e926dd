"""Names the layers that call a primitive, where the log has scopes."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import polars as pl

from dnntool.analysis.steps.attribution import modules_of
from dnntool.analysis.steps.modules import has_scopes
from dnntool.analysis.steps.parts import NO_MODULE, has_steps
from dnntool.trace import Trace
from dnntool.trace.tables import collected

_CALLS = 200_000  # enough to meet every layer


@contextmanager
def preparing_layers(trace: Trace) -> Iterator[None]:
    """Does most of the work of `layers_by_signature` on another core while the block runs.

    The run's `anatomy` must be known, or both threads would work it out.
    """
    with ThreadPoolExecutor(1) as beside:
        if has_steps(trace) and has_scopes(trace):
            beside.submit(modules_of, trace, trace.events.clear())
        yield


def layers_by_signature(trace: Trace, sigs: Collection[int]) -> dict[int, list[str]]:
    """Returns the names of the scopes in which each signature ran, costliest first."""
    if not sigs or not has_scopes(trace):
        return {}
    wanted = pl.col("sig").is_in(pl.Series(list(sigs), dtype=pl.UInt32).implode())
    events = collected(trace.events.lazy().filter(wanted).head(_CALLS), trace.events)
    scopes = trace.scopes.filter(pl.col("start") <= (events.select(pl.max("start")).item() or 0))
    modules = modules_of(trace.but(scopes=scopes, selected_from=trace.whole), events)
    totals = events.group_by("sig", modules).agg(pl.sum("ms")).filter(pl.col("module") != NO_MODULE)
    ranked = totals.sort("ms", "module", descending=[True, False])
    return dict(ranked.group_by("sig").agg("module").rows())


def in_modules(names: Sequence[str]) -> str:
    """Names the first module, in a phrase such as `in module a and 2 more`."""
    more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return f"in module {names[0]}{more}"
