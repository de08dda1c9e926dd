"""The entry point: finds a command's module and turns failures into one-line messages."""

import gc
import os
import sys
from importlib import import_module

import click

from dnntool.cli.options import warn
from dnntool.errors import DnntoolError, InternalError, describe_failure

# Listed here so that `--help` need not import them all.
_COMMANDS_BY_JOB = {
    "Make a model faster": {
        "run": "Record any program and show it live",
        "doctor": "What is wrong and what to do, costliest first",
        "optimize": "Try speed-ups on a PyTorch script's model, and check them",
        "diff": "What changed between two runs",
    },
    "Read a log": {
        "tui": "Open logs in the terminal UI",
        "summary": "Where the time went",
        "top": "Ranked breakdown by any fields",
        "why": "Why each implementation was chosen",
        "roofline": "How close each kernel is to the machine's peaks",
        "export": "Write benchdnn reproducers, Perfetto, HTML, Parquet or CSV",
    },
    "Time and test kernels": {
        "replay": "Run the logged problems on an engine",
        "tune": "Time every implementation and alternative",
        "check": "Check kernels for memory faults and wrong results",
        "fuzz": "Generate problems to find faults in kernels",
        "conformance": "Test an engine against the references",
    },
    "Look around": {
        "demo": "Run a small network and open its trace",
        "engines": "List engines and devices",
    },
}
COMMANDS = [name for commands in _COMMANDS_BY_JOB.values() for name in commands]
_READ_ONLY = ("summary", "top", "why", "doctor", "diff")
_TRACEBACK_VARIABLE = "DNNTOOL_TRACEBACK"
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as shells report SIGINT and SIGPIPE


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name in _READ_ONLY:  # BLAS threads spin when numpy loads, on the cores that should read
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
        return import_module(f"dnntool.cli.{name}").command if name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for job, commands in _COMMANDS_BY_JOB.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*COMMANDS, "-h", "--help", "--version"):
            if args[0].isalpha() and not os.path.exists(args[0]):
                from difflib import get_close_matches

                similar = get_close_matches(args[0], COMMANDS, 1)
                hint = f" Did you mean {similar[0]}?" if similar else ""
                ctx.fail(f"{args[0]!r} is neither a command nor a file.{hint}")
            args = ["tui", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        # Handled here because click would report these as failed gates, with status 1.
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except BrokenPipeError:
            _discard_output()
            ctx.exit(_PIPE_CLOSED)
        except EOFError as error:
            raise InternalError.of(error) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dnntool")
def cli() -> None:
    """See where a model's time goes, make it faster, and check oneDNN's kernels.

    `dnntool LOG` opens a log in the terminal UI. LOG is a file, a folder, several of either,
    or - for standard input.
    """


def _discard_output() -> None:
    """Keeps Python from failing once more when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _report_bug(error: InternalError) -> None:
    warn(f"internal error: {error}")
    if os.environ.get(_TRACEBACK_VARIABLE, "0") in ("", "0"):
        warn(f"please report it, with what the command prints under {_TRACEBACK_VARIABLE}=1")
    else:
        for line in "".join(getattr(error, "__notes__", [])).splitlines():
            warn(line)


def main() -> None:
    # Collecting while modules load, and again at exit, would add a fifth to a short command.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # a console need not be able to show µ or █
    try:
        cli(prog_name="dnntool")
    except DnntoolError as error:
        warn(str(error))
        sys.exit(error.exit_status)
    except (OSError, MemoryError) as error:
        _discard_output()
        warn(describe_failure(error))
        sys.exit(DnntoolError.exit_status)
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:  # a panic in Polars is no Exception
        _report_bug(InternalError.of(error))
        sys.exit(InternalError.exit_status)
    finally:
        gc.freeze()
