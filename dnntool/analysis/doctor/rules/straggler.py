"""One rank runs the same problems more slowly than the others, which then wait for it."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, cite, named
from dnntool.analysis.identity import problem_keys
from dnntool.analysis.units import duration
from dnntool.model import Finding
from dnntool.trace import Source

_SLOWER = 1.3  # runs on one machine differ by up to about a quarter
_LEAST_CALLS, _LEAST_MS = 3, 1
_REPORTED = 5
_SETTINGS = {"isa": "ISA", "version": "oneDNN version", "threads": "thread count"}
_REMEDIES = {
    "isa": "Schedule all ranks on one CPU model, and look for ONEDNN_MAX_CPU_ISA on that host.",
    "version": "Install the same build of the framework on every host.",
    "threads": "Give every rank the same number of threads, and as many cores.",
}
_ELSEWHERE = (
    "Its header equals the others', so look at the host: other load, ranks pinned to the same "
    "cores, memory on a remote NUMA node (numactl --cpunodebind --membind), or a throttled clock."
)

_calls, _ms, _peers = pl.col("calls"), pl.col("ms"), pl.col("peers_ms")


def rule(case: Case) -> Iterator[Finding]:
    if case.timings["source"].n_unique() < 2:
        return
    rows = _against_peers(case)
    ranks = rows.group_by("source").agg(
        _calls.sum(), own=(_ms * _calls).sum(), peers=(_peers * _calls).sum()
    )
    whole = case.timings.group_by("source").agg(whole=(pl.col("median_ms") * _calls).sum())
    slow = ranks.join(whole, on="source").filter(
        pl.col("own") > _SLOWER * pl.col("peers"),
        pl.col("own") - pl.col("peers") > _LEAST_MS,
        pl.col("own") > pl.col("whole") / 2,  # or it is another workload
        pl.col("peers") > 0,
        _calls >= _LEAST_CALLS,
    )
    slow = slow.sort(pl.col("peers") - pl.col("own"), "source")
    if slow.height > _REPORTED:
        case.notes.append(f"{slow.height:,} sources straggle; the slowest {_REPORTED} are shown.")
    stragglers = set(slow["source"])
    others = [case.trace.sources[i] for i in ranks["source"].sort() if i not in stragglers]
    for index, own, peers in slow.head(_REPORTED).select("source", "own", "peers").rows():
        source = case.trace.sources[index]
        differences = _differences(source, others)
        contrast = "".join(
            f"; its {_SETTINGS[name]} is {value}, theirs {usual}"
            for name, (value, usual) in differences.items()
        )
        kernels = rows.filter(_ms > _peers, source=index).join(case.trace.signatures, on="sig")
        yield Finding(
            "straggler",
            f"{source.name} takes {own / peers:.1f} times as long as the other sources for the "
            f"same problems{contrast or '; its header shows no difference'}",
            "\n".join(_REMEDIES[name] for name in differences) or _ELSEWHERE,
            cost_ms=own - peers,
            evidence=tuple(cite(kernels.with_columns(cost_ms=(_ms - _peers) * _calls), _described)),
            details={"source": source.name, "ratio": own / peers, "differs": differences},
        )


def _against_peers(case: Case) -> pl.DataFrame:
    """Returns each source's time for a call of each problem, beside that of the median source."""
    keys = problem_keys(case.trace.signatures).rank("dense")
    rows = case.timings.drop_nulls("median_ms")
    rows = rows.with_columns(key=keys.gather(rows["sig"]))
    rows = rows.group_by("source", "key").agg(
        _calls.sum(),
        pl.col("sig", "line").sort_by("ms").last(),
        ms=(pl.col("median_ms") * _calls).sum() / _calls.sum(),
    )
    typical = rows.filter(pl.len().over("key") > 1).sort("ms", "source").group_by("key")
    middle = pl.col("ms", "sig").get((pl.len() - 1) // 2).name.prefix("peers_")
    rows = rows.join(typical.agg(middle), on="key")
    return rows.with_columns(peers_impl=case.trace.signatures["impl"].gather(rows["peers_sig"]))


def _differences(source: Source, others: list[Source]) -> dict[str, list[object]]:
    differences = {}
    for name in _SETTINGS:
        known = Counter(filter(None, (getattr(other.header, name) for other in others)))
        value = getattr(source.header, name)
        if known and value and value != (usual := known.most_common(1)[0][0]):
            differences[name] = [value, usual]
    return differences


def _described(row: Row) -> str:
    theirs = f" on {row['peers_impl']}" if row["peers_impl"] != row["impl"] else ""
    return f"{named(row)}: {duration(row['ms'])} against {duration(row['peers_ms'])}{theirs}"
