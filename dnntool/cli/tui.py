"""`dnntool LOG...`, and `show` for the commands that end in the UI."""

from __future__ import annotations

import sys

import click

from dnntool.cli.engine_options import isa_option, lib_option, name_option
from dnntool.cli.options import (
    console,
    filter_options,
    load_logs,
    logs_argument,
    probe_option,
    warn,
)
from dnntool.errors import DnntoolError
from dnntool.trace import Selection, Trace
from dnntool.trace.read.follow import Feed, LogFeed


@click.command("tui")
@logs_argument
@click.option("-f", "--follow", is_flag=True, help="Keep reading as the logs grow or are rotated.")
@click.option(
    "--diff",
    "after",
    metavar="LOG",
    multiple=True,
    type=click.Path(exists=True),
    help="A later run, for the Diff view.",
)
@name_option("the one that wrote the log")
@lib_option
@isa_option
@probe_option
@filter_options
def command(
    logs: tuple[str, ...],
    follow: bool,
    after: tuple[str, ...],
    selection: Selection,
    engine: str | None,
    lib: str | None,
    isa: str | None,
    probe: bool,
) -> None:
    """Open logs in the terminal UI. If stdout is no terminal, print their summary.

    LOG is a file, a folder, or - for a pipe, which is shown live. Press ? for the keys.
    """
    if not sys.stdout.isatty():
        if follow and "-" not in logs:
            warn("following needs a terminal; this is the summary of what the log has now")
        _print_summary(load_logs(logs, selection), load_logs(after, selection) if after else None)
        return
    if "-" in logs and (len(logs) > 1 or sys.stdin.isatty()):
        raise DnntoolError("the UI takes - alone and from a pipe, as in `program | dnntool -`")
    feed = LogFeed(logs, follow=follow).start()  # it reads while Textual loads
    try:
        other = LogFeed(after) if after else None
        sys.exit(_open(feed, selection, other, engine, lib, isa, probe))
    finally:
        feed.stop()


def show(source: Trace | Feed) -> None:
    """Opens the UI and returns when the user quits. Without a terminal, prints the summary."""
    if sys.stdout.isatty():
        _open(source if isinstance(source, Feed) else _FinishedFeed(source), Selection())
    else:
        _print_summary(source.wait() if isinstance(source, Feed) else source)


class _FinishedFeed(Feed):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace.sources[0].path if trace.sources else "", is_live=False)
        self._trace = trace

    def _read(self) -> Trace:
        return self._trace


def _open(
    feed: Feed,
    selection: Selection,
    other: Feed | None = None,
    engine: str | None = None,
    lib: str | None = None,
    isa: str | None = None,
    probe: bool = True,
) -> int:
    from dnntool_tui import terminal
    from dnntool_tui.jobs import EngineChoice, Jobs
    from dnntool_tui.session import Session

    session = Session(feed, selection, other, Jobs(EngineChoice(engine, lib, isa)), probe)
    status = 0 if feed.error else terminal.run(session)
    if feed.error:
        raise feed.error
    return status


def _print_summary(trace: Trace, after: Trace | None = None) -> None:
    from dnntool.analysis.summary import summary
    from dnntool.report.text.summary import render

    console().print(render(summary(trace)))
    if after:
        from dnntool.analysis.diff import diff
        from dnntool.report.text import diff as diff_report

        console().print("", diff_report.render(diff(trace, after)))
