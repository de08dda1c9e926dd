"""What to say when a recorded program has ended badly."""

import signal

from dnntool.trace import Trace


def describe_end(returncode: int, trace: Trace) -> str:
    """Empty if the program succeeded."""
    if not returncode:
        return ""
    names = {member.value: member.name for member in signal.Signals}
    how = f"exited with status {returncode}"
    if returncode < 0:
        how = f"was killed by {names.get(-returncode, f'signal {-returncode}')}"
    last = trace.events.filter(trace.events["op"].is_in(["exec", "create"])).tail(1)
    if last.is_empty():
        return f"The program {how}."
    event = last.row(0, named=True)
    primitive = "{kind} {impl} {problem}".format_map(trace.signature(event["sig"]))
    where = trace.where(event["source"], event["line"])
    # An execution is logged when it ends, so one that crashes leaves only its create.
    what = "created, with no run finished since" if event["op"] == "create" else "run to its end"
    return f"The program {how}. Last primitive {what}: {primitive} ({where})"
