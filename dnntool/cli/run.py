from __future__ import annotations

import os
import signal
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from dnntool.capture.descriptors import close_inherited, occupy_closed_streams, stdout_error
from dnntool.capture.launch import replace_this_process
from dnntool.capture.log_file import LogFile
from dnntool.capture.program import ProgramFeed
from dnntool.capture.signals import Forwarder, exit_like
from dnntool.cli.options import warn
from dnntool.errors import DnntoolError
from dnntool.report.output import check_destination

if TYPE_CHECKING:
    from dnntool.cli.run_report import Report

_SIGNAL_POLL_SECONDS = 0.2
_OUTPUT_FAILED = 1  # the status of most programs after a failed write


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("program", metavar="-- CMD...", nargs=-1, required=True)
@click.option(
    "-o", "--output", metavar="FILE", help="Save the log as it comes (.gz, .zst: packed)."
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.option("--no-tui", is_flag=True, help="Pass the output through, then print a summary.")
@click.option(
    "--modules/--no-modules",
    default=True,
    help="Record PyTorch's steps, modules and operators (the default), or oneDNN alone.",
)
def command(
    program: tuple[str, ...], output: str | None, force: bool, no_tui: bool, modules: bool
) -> None:
    """Record any program and show it live. Exits with the program's status."""
    if output is not None:
        check_destination(output, force=force)
    if error := stdout_error():  # the program must meet this failure itself
        warn(f"not recording, because standard output cannot be written: {error.strerror}")
        replace_this_process(program)
    occupy_closed_streams()
    has_ui = not no_tui and os.isatty(1)
    with Forwarder(shares_group=not has_ui) as forwarder:
        log = None if output is None else LogFile(output, force=force)
        try:
            feed = ProgramFeed(program, log=log, modules=modules, passes_output=not has_ui)
        except DnntoolError:
            if log:
                log.discard()
            raise
        forwarder.connect(feed.forward)
        close_inherited()
        report = None if has_ui else _early_report(feed, log)
        feed.start()
        if has_ui:
            _show_until_quit(feed)
        # One long wait would miss a signal that comes as it begins, or to another thread.
        while not feed.is_over.wait(_SIGNAL_POLL_SECONDS):
            pass
        if feed.output:
            feed.output.close()
    try:
        (report or _new_report(feed, log)).show(feed.wait(), feed.returncode or 0)
    except Exception as error:  # the program's status must get out, whatever becomes of the report
        with suppress(OSError):
            warn(f"no summary: {error}")
    finally:
        with suppress(OSError):
            _warn_of_failures(feed, log)
        exit_like(_exit_status(feed, log))


def _new_report(feed: ProgramFeed, log: LogFile | None) -> Report:
    from dnntool.cli.run_report import Report  # slow to import, and the program must not wait

    return Report(feed.command, log)


def _early_report(feed: ProgramFeed, log: LogFile | None) -> Report | None:
    """Loads what the report needs while the program starts. Later it would slow its steps."""
    with suppress(Exception):  # the next try will meet the same failure, and say so
        from dnntool.trace.read.cut import load_shortcuts

        report = _new_report(feed, log)
        feed.when_exiting = report.work_ahead
        if not feed.is_over.is_set():
            load_shortcuts()
        return report
    return None


def _show_until_quit(feed: ProgramFeed) -> None:
    """Shows the UI. If the user quits while the program runs, that stops the program."""
    from dnntool.cli.tui import show

    assert feed.output
    try:
        show(feed)
    except Exception as error:  # a fault of the UI is no reason to stop the program
        feed.output.deliver()
        warn(f"the UI has closed, and the program goes on: {error}")
        return
    feed.output.deliver()
    if feed.returncode is None and not feed.was_told_to_end:
        warn("stopping the program")
        feed.end_program()


def _exit_status(feed: ProgramFeed, log: LogFile | None) -> int:
    """Returns the program's status, unless that is a success and something was not written."""
    if feed.returncode:
        return feed.returncode
    if error := feed.relay.output_error:
        is_sigpipe = isinstance(error, BrokenPipeError) and os.name == "posix"
        return -signal.SIGPIPE if is_sigpipe else _OUTPUT_FAILED
    return DnntoolError.exit_status if feed.relay.failure or (log and log.error) else 0


def _warn_of_failures(feed: ProgramFeed, log: LogFile | None) -> None:
    if feed.left_processes:
        warn("Processes that the program started are still running. They are no longer recorded.")
    if feed.relay.failure:
        warn(feed.relay.failure)
    if (error := feed.relay.output_error) and not isinstance(error, BrokenPipeError):
        warn(f"some of the program's output could not be written: {error.strerror}")
    if log and log.error:
        warn(f"{log.path} lacks the end of the log: {log.error}")
