"""New shapes keep arriving, and each makes the library build primitives."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, cite, claim, named
from dnntool.analysis.doctor import remedies
from dnntool.analysis.identity import is_compute_heavy, layer_key
from dnntool.analysis.units import counted, duration
from dnntool.model import Finding, Shape

_COMPARED = 500  # shapes of one layer
_BUCKETS, _SETTLED_SHARE = 16, 0.75
_MEANINGS = {"mb": "batch size", "ih": "height", "iw": "width", "id": "depth", "t": "time steps"}


def rule(case: Case) -> Iterator[Finding]:
    built = case.first_builds.filter(op="create")
    is_timed = built.height > 0
    rows = built if is_timed else case.kernels.with_columns(ms=0.0)
    if case.trace.selection.steady:
        rows = _where_first_met(case, rows, "create" if is_timed else "exec")
    rows = rows.with_columns(layer=layer_key().hash())
    # Kinds without weights share one key among many layers, so more shapes are required.
    shapes = pl.col("problem").n_unique().over("layer")
    least = pl.when(is_compute_heavy()).then(3).otherwise(6) if is_timed else 8
    varying = rows.with_columns(shapes=shapes).filter(pl.col("shapes") >= least)
    late = varying.filter(_is_late(case, varying))
    if late.height < max(2, 0.3 * rows.height) or _has_settled(case, late):
        return
    is_heavy = is_compute_heavy().first()
    layers = late.group_by("layer").agg(is_heavy, pl.sum("ms"), pl.len(), pl.min("sig"))
    layer = layers.sort("kind", "ms", "len", "sig")["layer"][-1]
    sample = varying.filter(layer=layer)
    dimensions = _dimensions(sample)
    if not dimensions:
        return
    late = late.with_columns(cost_ms="ms")
    what = " and ".join(dimensions)
    ranges = " and ".join(f"{dim} from {low} to {high}" for dim, (low, high) in dimensions.items())
    yield claim(
        "shape-churn",
        f"new shapes keep coming and each needs new primitives: {sample['kind'][0]} varies in "
        f"{ranges} ({counted(sample['shapes'][0], 'shape')}); "
        f"{counted(late.height, 'primitive')} came after the warm-up",
        remedies.fewer_shapes(case.setting, sample.row(0, named=True), what),
        late,
        cite(late.filter(layer=layer), _described),
        op="create",
        dimensions={name: list(extent) for name, extent in dimensions.items()},
    )


def _where_first_met(case: Case, rows: pl.DataFrame, op: str) -> pl.DataFrame:
    """Gives each row its first line in the whole run, which may be in the hidden warm-up."""
    firsts = case.trace.whole.events.lazy().filter(op=op).group_by("source", "sig")
    return rows.update(firsts.agg(pl.min("line")).collect(), on=["source", "sig"])


def _is_late(case: Case, rows: pl.DataFrame) -> pl.Expr:
    """Tests whether a shape first appears after the warm-up, by when every layer has run."""
    if case.phases.found:
        looped = pl.col("source").is_in([loop.source for loop in case.phases.loops])
        return looped & case.phases.is_steady
    # Without a loop, require layers that appear in more sizes than one network would use.
    is_churning = is_compute_heavy() & (pl.col("shapes") >= 8)
    share = rows.select(is_churning.sum() / is_compute_heavy().sum()).item()
    return pl.col("sig") > pl.min("sig").over("layer") if share >= 0.5 else pl.lit(False)


def _has_settled(case: Case, late: pl.DataFrame) -> bool:
    """Tests whether there are only a few sizes, all met early in the run, as after bucketing."""
    if late.select(pl.max("shapes")).item() > _BUCKETS:
        return False
    newest = late.lazy().group_by("source").agg(newest=pl.max("line"))
    calls = case.execs.join(newest, on="source")
    after = calls.select((pl.col("line") > pl.col("newest")).mean()).collect().item()
    return (after or 0) > _SETTLED_SHARE


def _dimensions(rows: pl.DataFrame) -> dict[str, tuple[int, int]]:
    """Returns the range of the two input sizes that vary most."""
    values: dict[str, list[int]] = {}
    problems = rows["problem"].gather_every(rows.height // _COMPARED + 1)
    for problem in problems:
        for name, size in _sizes(rows["kind"][0], Shape(problem)).items():
            values.setdefault(name, []).append(size)
    varying = {name: sizes for name, sizes in values.items() if len(set(sizes)) > 1}
    most = sorted(varying, key=lambda name: -len(set(varying[name])))[:2]
    return {name: (min(varying[name]), max(varying[name])) for name in most}


def _sizes(kind: str, shape: Shape) -> dict[str, int]:
    if not shape.tensors:
        inputs = {key: n for key, n in shape.sizes.items() if key not in ("oh", "ow", "od")}
        return {f"{k} ({_MEANINGS[k]})" if k in _MEANINGS else k: n for k, n in inputs.items()}
    source = shape.tensors[0]
    if kind == "matmul" and len(shape.tensors) > 1 and len(source) > 1:
        batches = {f"batch dimension {at}": n for at, n in enumerate(source[:-2])}
        rows = {"M (rows: tokens or batch)": source[-2]}
        return batches | rows | {"K": source[-1], "N": shape.tensors[1][-1]}
    return {f"dimension {at}": n for at, n in enumerate(source)}


def _described(row: Row) -> str:
    return f"{named(row)}: " + (f"built in {duration(row['ms'])}" if row["ms"] else "first call")
