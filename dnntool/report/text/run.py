"""What to say when a recorded program has ended badly, or its scopes cannot be trusted."""

import signal

import polars as pl

from dnntool.analysis.steps.recorded import thinned_from
from dnntool.trace import Trace


def doubts_about_scopes(trace: Trace) -> str:
    """Returns a warning about scopes, or ""."""
    scopes = trace.scopes.filter(kind="scope")
    if scopes.is_empty():
        return ""
    process = pl.col("thread").cast(pl.String).str.split("/").list.first()
    count = scopes.select(process.n_unique().over("source").max()).item()
    if count == 1:
        return ""
    return (
        f"{count} processes share one output and oneDNN's lines name none of them, so a call may "
        "be credited to another's module. Let the launcher tag lines, as `torchrun --tee 1` does."
    )


def describe_end(returncode: int, trace: Trace) -> str:
    """Returns how the program failed and its last primitive, or "" if it succeeded."""
    if not returncode:
        return ""
    names = {member.value: member.name for member in signal.Signals}
    how = f"exited with status {returncode}"
    if returncode < 0:
        how = f"was killed by {names.get(-returncode, f'signal {-returncode}')}"
    last = trace.events.filter(trace.events["op"].is_in(["exec", "create"])).tail(1)
    if last.is_empty() or thinned_from(trace):
        return f"The program {how}."
    event = last.row(0, named=True)
    primitive = "{kind} {impl} {problem}".format_map(trace.signature(event["sig"]))
    where = trace.where(event["source"], event["line"])
    # An execution is logged when it ends, so one that crashes leaves only its create.
    what = "created, with no run finished since" if event["op"] == "create" else "run to its end"
    return f"The program {how}. Last primitive {what}: {primitive} ({where})"
