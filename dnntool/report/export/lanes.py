"""Assigns intervals to lanes, so that those in one lane nest or follow each other."""

import polars as pl

MAX_LANES = 1024
# A timestamp is a double with steps of 0.24 µs, and a duration has six digits.
_ROUNDING_NS, _ROUNDING_SHARE = 1000, 100_000


def with_lanes(rows: pl.DataFrame) -> pl.DataFrame:
    """Sorts by time and adds `lane`. Needs `first` and `last` in ns, and `rank`.

    An interval may lie within one of a lower rank; rank 0 also within its own. Where only
    rounding makes two overlap, the earlier one is shortened.
    """
    rows = rows.sort("first", "rank", -pl.col("last"), maintain_order=True)
    if not (rows["last"] > rows["first"].shift(-1)).any():
        return rows.with_columns(lane=pl.lit(0, pl.Int64))
    firsts, lasts, ranks = (rows[name].to_list() for name in ("first", "last", "rank"))
    stacks: list[list[int]] = []  # for each lane, the intervals that are open in it
    lanes = []
    for index, (first, rank) in enumerate(zip(firsts, ranks, strict=True)):
        for lane, stack in enumerate(stacks):  # noqa: B007
            while stack:
                top = stack[-1]
                end = lasts[top]
                if end > first:
                    slack = _ROUNDING_NS + (end - firsts[top]) // _ROUNDING_SHARE
                    if (ranks[top] < rank or not ranks[top]) and lasts[index] <= end + slack:
                        lasts[index] = min(lasts[index], end)
                        fits = True
                        break
                    if end - first > min(slack, (end - firsts[top]) // 2):
                        fits = False
                        break
                    lasts[top] = first
                stack.pop()
            if not stack or fits:
                break
        else:
            lane = len(stacks) if len(stacks) < MAX_LANES else index % MAX_LANES
            if lane == len(stacks):
                stacks.append([])
        stacks[lane].append(index)
        lanes.append(lane)
    return rows.with_columns(last=pl.Series(lasts), lane=pl.Series(lanes))
