from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import click

from dnntool.capture.log_file import LogFile
from dnntool.capture.program import ProgramFeed
from dnntool.capture.settings import NO_LINES
from dnntool.cli.options import console, report_losses, warn
from dnntool.errors import DnntoolError
from dnntool.report.output import check_destination

if TYPE_CHECKING:
    from dnntool.trace import Trace

_SIGNAL_POLL_SECONDS = 0.2
_FINDINGS_SHOWN = 3
_OUTPUT_LINES_SHOWN = 20


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("program", metavar="-- CMD...", nargs=-1, required=True)
@click.option(
    "-o", "--output", metavar="FILE", help="Save the log as it comes (.gz, .zst: packed)."
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.option("--no-tui", is_flag=True, help="Pass the output through, then print a summary.")
@click.option("--modules", is_flag=True, help="Name the PyTorch module behind each call.")
def command(
    program: tuple[str, ...], output: str | None, force: bool, no_tui: bool, modules: bool
) -> None:
    """Record any program and show it live. Exits with the program's status."""
    has_ui = not no_tui and sys.stdout.isatty()
    shares_terminal = not has_ui and _is_in_foreground() is not None
    if output is not None:
        check_destination(output, force=force)
    log = None if output is None else LogFile(output)
    echo = None if has_ui else _write_stdout
    start = partial(
        ProgramFeed, program, log=log, echo=echo, modules=modules, shares_terminal=shares_terminal
    )
    with _forwarding_signals(start, shares_terminal) as feed:
        if has_ui:
            _show_until_quit(feed)
        # One long wait would miss a signal that comes as it begins, or to another thread.
        while not feed.finished.wait(_SIGNAL_POLL_SECONDS):
            pass
        trace = feed.wait()
    status, log_error = feed.returncode or 0, log and log.error
    _report(trace, status, modules=modules, is_saved=bool(log))
    if log_error:
        warn(f"{output} lacks the end of the log: {log_error.strerror}")
    sys.exit(128 - status if status < 0 else status or (2 if log_error else 0))


def _write_stdout(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]


def _is_in_foreground() -> bool | None:
    """Returns whether this is the terminal's foreground job, or None if there is no terminal."""
    if os.name != "posix":
        return True
    with suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return None


@contextmanager
def _forwarding_signals(
    start: Callable[[], ProgramFeed], shares_terminal: bool
) -> Iterator[ProgramFeed]:
    """Starts the program with signals already forwarded, so none can leave it running alone."""
    feed: ProgramFeed | None = None
    early: list[int] = []

    def forward(number: int, frame: object) -> None:
        if feed is None:
            early.append(number)
            return
        feed.stop_waiting_for_background()
        came_to_both = shares_terminal and number == signal.SIGINT and _is_in_foreground()
        if not came_to_both:
            feed.send(number)

    numbers = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
    # Under nohup, or in the background of a script, what is ignored must stay ignored.
    wanted = [n for n in numbers if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, forward) for number in wanted}
    try:
        feed = start().start()
        for number in early:
            feed.send(number)
        yield feed
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _show_until_quit(feed: ProgramFeed) -> None:
    from dnntool.cli.tui import show
    from dnntool.report.style import visible

    try:
        with suppress(DnntoolError):  # `_report` explains an empty log
            show(feed)
    finally:
        if feed.returncode is None:
            warn("stopping the program")
            feed.end_program()
    for line in feed.output[-_OUTPUT_LINES_SHOWN:]:
        click.echo(visible(click.unstyle(line)))


def _report(trace: Trace, status: int, *, modules: bool, is_saved: bool) -> None:
    from dnntool.analysis.doctor import doctor
    from dnntool.analysis.summary import summary
    from dnntool.report.text import doctor as doctor_report
    from dnntool.report.text import summary as summary_report
    from dnntool.report.text.run import describe_end, doubts_about_scopes

    if trace.is_empty:
        warn(NO_LINES)
    else:
        report_losses(trace)
        stderr = console(stderr=True)
        stderr.print("", summary_report.render(summary(trace)), "")
        stderr.print(doctor_report.render(doctor(trace), limit=_FINDINGS_SHOWN))
        if doubts := doubts_about_scopes(trace, modules=modules):
            warn(doubts)
        if not is_saved:
            warn("The log was not saved: -o FILE keeps it for the other commands.")
    if ending := describe_end(status, trace):
        warn(ending)
