"""Recognises failed runs, and builds of oneDNN that go wrong while executions are logged."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dnntool.trace import Trace

# Only the commit tells these from sound builds: TensorFlow has the same version and runtime.
_BROKEN_BUILDS = {"1289c3b65d": "OpenVINO 2026.4", "12bc410b70": "OpenVINO 2026.5"}
_NOT_RECORDED = "executions not recorded"  # how the note starts that a recording leaves in the log
_STOPPED_BY_HAND = (-2, -15, 130, 143)  # SIGINT and SIGTERM are how a server's recording ends


def exit_statuses(trace: Trace) -> list[int]:
    """Returns the distinct statuses of the programs that failed under `dnntool run`."""
    texts = trace.messages["text"]
    exits = texts.filter((trace.messages["level"] == "info") & texts.str.starts_with("exit,"))
    found = exits.str.extract(r"^exit,(-?[0-9]{1,10})$")
    statuses = map(int, found.drop_nulls().unique(maintain_order=True))
    return [status for status in statuses if status not in (0, *_STOPPED_BY_HAND)]


def broken_build(header: str) -> str:
    """Returns the name of the build that printed `header` if logging breaks it, or else ""."""
    names = (name for commit, name in _BROKEN_BUILDS.items() if f"commit {commit}" in header)
    return next(names, "")


def recording_warnings(trace: Trace) -> list[str]:
    """Returns a warning for each such build in the log: what may be wrong, or what is missing."""
    level = trace.messages["level"]
    messages = trace.messages["source", "level", "text"]
    messages = messages.filter((level == "info") | (level == "warning"))
    messages = messages.filter(messages["text"].str.contains_any([_NOT_RECORDED, *_BROKEN_BUILDS]))
    if messages.is_empty():
        return []
    notes = messages.filter(messages["text"].str.starts_with(_NOT_RECORDED), level="warning")
    warnings = notes["text"].to_list()
    headers = messages.filter(level="info").select("source", "text")
    for index, line in headers.unique(maintain_order=True).rows():
        if not (build := broken_build(line)) or index in notes["source"]:
            continue
        if index in trace.execs["source"]:
            warnings.append(
                f"THE PROGRAM'S RESULTS CANNOT BE TRUSTED: {build} fails, or silently returns "
                "empty or wrong tensors, when oneDNN logs executions, as it did here. The calls "
                "in this log may be incomplete too. ONEDNN_VERBOSE=profile_create,dispatch is safe."
            )
        else:
            warnings.append(
                f"{_NOT_RECORDED}: {build} fails or returns wrong results when oneDNN logs them. "
                "Its own PERF_COUNT option gives the time of each node."
            )
    return list(dict.fromkeys(warnings))
