"""Every distinct problem of a trace, as a shell script."""

import shlex
from collections.abc import Iterator
from typing import Any

import polars as pl

from dnntool.analysis.dispatch import why
from dnntool.analysis.dispatch.refused import may_have_refusals, refused
from dnntool.analysis.summary.breakdown import totals_by_signature
from dnntool.errors import DnntoolError
from dnntool.model.kinds.base.benchdnn import NoReproducer
from dnntool.report.benchdnn.command import reproducer
from dnntool.trace import Trace, tables

_RUN = ["exec", "ukernel", "graph_exec"]
_BUT_SIZES = ["component", "engine", "kind", "prop", "mds", "attrs", "aux", "outline"]
_RESULT = {"sig": pl.UInt32, "arguments": pl.String, "note": pl.String}
# Pasted into zsh, a comment is a command, so comments too hold nothing that a shell acts on.
_ACTIVE = r"[^A-Za-z0-9 _:+.,/%=-]"


def reproducers(trace: Trace) -> pl.DataFrame:
    """Return a row for each distinct command, costliest first, then those that never ran.

    Columns: arguments (null if there is no reproducer), note (why not, or what was assumed),
    kind, problem, impl (null if all refused), calls, ms, share and sig (its id in `why`).
    """
    totals = totals_by_signature(trace).filter(pl.col("op").is_in([*_RUN, "create"]))
    ran = pl.col("op") != "create"
    rows = totals.group_by("sig").agg(
        calls=(pl.col("calls") * ran).sum(),
        ms=(pl.col("ms") * ran).sum(),
        counted=(pl.col("ms") * (pl.col("op") == "exec")).sum(),
    )
    rows = rows.join(trace.signatures, on="sig")
    rows = rows.sort("ms", "calls", "sig", descending=[True, True, False])
    if rows["aux"].filter(rows["calls"] > 0).str.contains("runtime").any():
        # These are created with * for a size, and executed under another signature.
        rows = rows.filter((pl.col("calls") > 0) | ~pl.col("aux").str.contains("runtime"))
    if may_have_refusals(trace.whole):
        unserved = refused(trace.whole, why(trace.whole)).filter(pl.col("problem") != "")
        unserved = unserved.select(
            *tables.INFO_FIELDS, "calls", "ms", sig="id", counted=0.0, component=pl.lit("primitive")
        )
        rows = pl.concat([rows, unserved], how="diagonal_relaxed")
    rows = rows.join(_translated(rows), on="sig", maintain_order="left")
    same = pl.coalesce("arguments", pl.col("sig").cast(pl.String)).alias("same")
    rows = rows.group_by(same, maintain_order=True).agg(
        pl.col("arguments", "note", "kind", "problem", "impl", "sig").first(),
        pl.col("calls", "ms", "counted").sum(),
    )
    counted = pl.col("counted")  # graph and ukernel time is no part of the total
    rows = rows.with_columns(share=pl.when(counted > 0).then(counted / counted.sum()))
    return rows.drop("same", "counted").sort("ms", descending=True, maintain_order=True)


def _translated(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each row's command. Rows that differ only in sizes are translated once."""
    sizes_out = pl.col("problem").str.replace(r"g1([a-z_])", "G$1")  # one group is a special case
    rows = rows.with_columns(outline=sizes_out.str.replace_all("[0-9]{1,18}", "0"))
    rows = rows.with_columns(sample=pl.col("sig").first().over(_BUT_SIZES))
    samples = rows.filter(pl.col("sig") == pl.col("sample"))
    results = list(map(_translate, samples.iter_rows(named=True)))
    shared = []
    for (sig, arguments, note), logged in zip(results, samples["problem"], strict=True):
        options, _, descriptor = (arguments or "").rpartition(" ")
        if descriptor and f"{logged}:".startswith(f"{descriptor}:"):
            shared.append((sig, f"{options} ", descriptor.count(":") + 1, note))
    schema = {"sample": pl.UInt32, "options": pl.String, "tensors": pl.Int64, "note": pl.String}
    others = rows.filter(pl.col("sig") != pl.col("sample"))
    others = others.join(pl.DataFrame(shared, schema, orient="row"), on="sample", how="left")
    results += map(_translate, others.filter(pl.col("options").is_null()).iter_rows(named=True))
    sizes = pl.col("problem").str.split(":").list.head(pl.col("tensors")).list.join(":")
    copied = others.drop_nulls("options").with_columns(arguments=pl.col("options") + sizes)
    return pl.concat([pl.DataFrame(results, _RESULT, orient="row"), copied.select(*_RESULT)])


def _translate(signature: dict[str, Any]) -> tuple[int, str | None, str]:
    try:
        found = reproducer(signature)
    except NoReproducer as error:
        return signature["sig"], None, str(error)
    return signature["sig"], found.command.partition(" ")[2], ". ".join(found.notes)


def script(rows: pl.DataFrame, program: str = "benchdnn") -> Iterator[str]:
    """Yield a shell script for `reproducers` in chunks. `program` may carry options: --mode=P."""
    try:
        start = shlex.join(shlex.split(program)) or "benchdnn"
    except ValueError as error:
        raise DnntoolError(f"{program!r} is not a command: {error}") from error
    calls, note = pl.col("calls"), pl.col("note")
    cost = pl.format(
        "{} ms{}, {} call{}",
        pl.col("ms").round_sig_figs(4),
        pl.format(", {}%", (pl.col("share") * 100).round(1)).fill_null(""),
        calls,
        pl.when(calls == 1).then(pl.lit("")).otherwise(pl.lit("s")),
    )
    about = pl.concat_str(
        pl.when(calls > 0)
        .then(cost)
        .when(pl.col("impl").is_null())
        .then(pl.lit("rejected by every implementation"))
        .otherwise(pl.lit("created, no call logged")),
        pl.when(pl.col("arguments").is_null()).then(
            pl.format("no reproducer for {} {}", "kind", "problem")
        ),
        pl.when(pl.col("impl") != "").then("impl"),
        pl.when(note != "").then(note),
        separator=", ",
        ignore_nulls=True,
    )
    comment = pl.lit("# ") + about.str.replace_all("['()]", "").str.replace_all(_ACTIVE, "_")
    command = pl.lit(f"{start} ") + pl.col("arguments")
    entry = pl.concat_str(comment, command, separator="\n", ignore_nulls=True) + "\n"
    for part in rows.iter_slices(50_000):
        yield part.select(entry.str.join("")).item()
