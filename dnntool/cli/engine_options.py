"""The options of commands that run kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dnntool.cli.options import probe_option, progress_bar

if TYPE_CHECKING:
    from pathlib import Path

    from dnntool.runtime import Engine
    from dnntool.trace import Trace

Command = Callable[..., Any]
T = TypeVar("T")


def _once(context: click.Context, option: click.Parameter, values: tuple[T, ...]) -> T | None:
    """Return an option's only value. Click would keep the last of several and say nothing."""
    if len(set(values)) > 1:
        raise click.BadParameter(f"give it once: {context.info_name} runs on one engine at a time")
    return values[0] if values else None


def _libraries(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> tuple[Any, ...]:
    existing = click.Path(exists=True)
    return tuple(
        lib if lib == "torch" else existing.convert(lib, option, context) for lib in values
    )


def _one_library(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    _once(context, option, values)
    return next(iter(_libraries(context, option, values)), None)


_LIB_HELP = "The build of oneDNN: a libdnnl, a PyTorch, or an environment that has one."
_single_option = functools.partial(click.option, multiple=True, callback=_once)
_lib_option = functools.partial(click.option, "--lib", metavar="PATH|torch", multiple=True)
lib_option = _lib_option(callback=_one_library, help=_LIB_HELP)
_libs_option = _lib_option(callback=_libraries, help=f"{_LIB_HELP} Repeat it to compare builds.")
isa_option = _single_option(
    "--isa",
    metavar="NAME|native",
    help="Dispatch as on a CPU with this instruction set, such as avx2.",
)
memory_limit_option = click.option(
    "--memory-limit",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="GIB",
    callback=lambda _context, _option, gib: int(gib * 2**30) if gib and gib > 0 else None,
    help="Skip problems that need more.  [default: half of the machine's memory]",
)
threads_option = _single_option(
    "--threads", type=click.IntRange(1, 4096), metavar="N", help="[default: as in the log]"
)
seed_option = click.option("--seed", default=0, show_default=True, help="For the inputs.")
in_process_option = click.option(
    "--in-process", is_flag=True, help="Use no worker process, as for a debugger."
)
kernels_option = click.option(
    "--kernels",
    multiple=True,
    metavar="FILE.py|MODULE[:CLASS]",
    help="Your own implementations. They are tried first.",
)


def probe_options(function: Command) -> Command:
    """Add --no-probe and --lib, for the commands that ask a library about fallbacks."""
    return probe_option(lib_option(function))


def name_option(default: str) -> Callable[[Command], Command]:
    text = f"Where to run; `dnntool engines` lists them.  [default: {default}]"
    return _single_option("--engine", "-e", metavar="NAME[:INDEX]", help=text)


@dataclass(frozen=True)
class EngineRequest:
    """The engine options as given. The logs decide what they leave open."""

    name: str | None
    libs: tuple[str, ...]  # more than one only if the command takes several
    isa: str | None
    kernels: tuple[str, ...]

    def choose(
        self,
        traces: Sequence[Trace] = (),
        *,
        ids: Collection[int] | None = None,
        graphs: Sequence[Path] = (),
    ) -> Engine:
        """Return the engine, for work that runs on one."""
        if len(self.libs) > 1:
            raise click.UsageError("give --lib once: this runs on one engine at a time")
        return self.choose_each(traces, ids=ids, graphs=graphs)[0]

    def choose_each(
        self,
        traces: Sequence[Trace] = (),
        *,
        ids: Collection[int] | None = None,
        graphs: Sequence[Path] = (),
    ) -> list[Engine]:
        """Return an engine for each --lib, or the default one. Each tries --kernels in order."""
        from dnntool.execute.choice import choose_engines  # --help should not wait for numpy
        from dnntool.execute.kernels.user_code import load_kernels

        engines = choose_engines(
            traces, self.name, lib=self.libs, isa=self.isa, ids=ids, graphs=graphs
        )
        for kernel in reversed([each for spec in self.kernels for each in load_kernels(spec)]):
            for engine in engines:
                engine.register(kernel)
        return engines


def engine_options(
    default: str = "the one that wrote the log", *, several_libs: bool = False
) -> Callable[[Command], Command]:
    """Add --engine, --lib and --isa. The command gets them and any --kernels as one `request`."""

    def decorate(function: Command) -> Command:
        @name_option(default)
        @(_libs_option if several_libs else lib_option)
        @isa_option
        @functools.wraps(function)
        def with_request(
            *args: Any,
            engine: str | None,
            lib: str | tuple[str, ...] | None,
            isa: str | None,
            kernels: tuple[str, ...] = (),
            **kwargs: Any,
        ) -> Any:
            from dnntool.runtime.instrument.verbosity import Printer

            Printer.stdout_is_taken = bool(kwargs.get("as_json"))
            libs = (lib,) if isinstance(lib, str) else lib or ()
            return function(*args, request=EngineRequest(engine, libs, isa, kernels), **kwargs)

        return with_request

    return decorate


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int, str], None]]:
    """Show a progress bar, and give the `progress` callback that moves it."""
    with progress_bar(description) as update:
        yield lambda done, total, _text: update(done, total)
