"""The options of commands that run kernels."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from dnntool.cli.options import progress_bar

if TYPE_CHECKING:
    from dnntool.runtime import Engine

Command = Callable[..., Any]

lib_option = click.option(
    "--lib",
    type=click.Path(exists=True),
    help="The libdnnl build for the onednn engine: the file, or its installation folder.",
)
memory_limit_option = click.option(
    "--memory-limit",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="GIB",
    callback=lambda _context, _option, gib: int(gib * 2**30) if gib and gib > 0 else None,
    help="Skip problems that need more.  [default: half of the machine's memory]",
)
threads_option = click.option(
    "--threads", type=click.IntRange(1, 4096), metavar="N", help="[default: as in the log]"
)
seed_option = click.option("--seed", default=0, show_default=True, help="For the inputs.")
in_process_option = click.option(
    "--in-process", is_flag=True, help="Use no worker process, as for a debugger."
)
kernel_specs_option = click.option(
    "--kernels",
    multiple=True,
    metavar="FILE.py|MODULE[:CLASS]",
    help="Your own implementations. They are tried first.",
)


def engine_options(default: str = "numpy") -> Callable[[Command], Command]:
    """Adds --engine, --lib and --isa. The command receives one `engine`, ready to use."""

    def decorate(function: Command) -> Command:
        @click.option(
            "--engine",
            "-e",
            metavar="NAME[:INDEX]",
            help=f"Where to run; `dnntool engines` lists them.  [default: {default}]",
        )
        @lib_option
        @click.option("--isa", help="Dispatch as on a CPU with this instruction set, such as avx2.")
        @functools.wraps(function)
        def with_engine(
            *args: Any, engine: str | None, lib: str | None, isa: str | None, **kwargs: Any
        ) -> Any:
            from dnntool.runtime import get_engine  # --help should not wait for numpy
            from dnntool.runtime.instrument.verbosity import Printer

            Printer.stdout_is_taken = bool(kwargs.get("as_json"))
            name = engine or ("onednn" if lib else default)
            return function(*args, engine=get_engine(name, lib=lib, isa=isa), **kwargs)

        return with_engine

    return decorate


def register_kernels(engine: "Engine", specs: tuple[str, ...]) -> None:
    """Register the user's kernels, so that the first one named is tried first."""
    from dnntool.execute.kernels.user_code import load_kernels

    for kernel in reversed([each for spec in specs for each in load_kernels(spec)]):
        engine.register(kernel)


def kernels_option(function: Command) -> Command:
    """Add --kernels and register them with the engine. Put it below `engine_options`."""

    @kernel_specs_option
    @functools.wraps(function)
    def with_kernels(*args: Any, kernels: tuple[str, ...], **kwargs: Any) -> Any:
        register_kernels(kwargs["engine"], kernels)
        return function(*args, **kwargs)

    return with_kernels


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int, str], None]]:
    """Show a progress bar, and give the `progress` callback that moves it."""
    with progress_bar(description) as update:
        yield lambda done, total, _text: update(done, total)
