"""`dnntool check`"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from dnntool.checks.results import CHECKS
from dnntool.cli import engine_options as shared
from dnntool.cli.options import console, json_option, print_json
from dnntool.cli.problem_options import load_problems
from dnntool.cli.program_options import programs_options, save_programs
from dnntool.errors import DnntoolError

if TYPE_CHECKING:
    from dnntool.checks.results import CheckResult


def _counts(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[int]:
    parts = (part for text in texts for part in text.split(","))
    return [click.IntRange(1, 4096)(part, option, context) for part in parts]


@click.command()
@click.argument("inputs", metavar="[LOG|BATCH|GRAPH.json|FOLDER]...", nargs=-1)
@shared.engine_options("the one that wrote the log or graph, else numpy", several_libs=True)
@click.option("--problem", "problems", multiple=True, help="As printed, or a benchdnn command.")
@shared.kernels_option
@click.option(
    "--function",
    "functions",
    multiple=True,
    metavar="FILE.py:NAME",
    help="A function that takes the engine and runs primitives.",
)
@click.option("--impl", metavar="NAME|all", help="Not the first implementation, but this or each.")
@click.option("--checks", default=",".join(CHECKS), show_default=True, metavar="NAME,...")
@click.option(
    "--families",
    metavar="NAME,...|all",
    help="The families of inputs.  [default: all, but fewer for large problems]",
)
@click.option(
    "--threads",
    multiple=True,
    metavar="N,...",
    callback=_counts,
    help="Check in full with each of these.  [default: the log's, and briefly others]",
)
@click.option(
    "--repeat", type=click.IntRange(1), metavar="N", help="Calls that must agree.  [default: a few]"
)
@click.option("--kind", default="", metavar="KIND,...", help="Only these kinds of a log.")
@click.option("--match", default="", metavar="REGEX", help="Only the log's lines that match.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Only a log's N costliest.")
@shared.memory_limit_option
@shared.seed_option
@click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    help="For one create or execute.  [default: 20, more for large problems]",
)
@programs_options
@json_option
def command(
    inputs: tuple[str, ...],
    request: shared.EngineRequest,
    problems: tuple[str, ...],
    functions: tuple[str, ...],
    kind: str,
    match: str,
    output: str | None,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Check kernels for memory faults and wrong results.

    Each distinct problem runs in a worker process with guard pages, on a painted stack and over
    poisoned memory, and is compared with a reference on hard inputs. It is also called in place,
    unaligned, concurrently and with other thread counts. Exits with 1 on a finding, and with 2 if
    nothing could be checked.
    """
    from dnntool.checks.builds import compare_builds
    from dnntool.checks.runner import check
    from dnntool.checks.targets import from_text, gather, split_paths
    from dnntool.execute.kernels import user_code
    from dnntool.execute.worker import Worker
    from dnntool.report.text import builds
    from dnntool.report.text.check import render

    if not (inputs or problems or functions):
        raise click.UsageError("give a log, a graph, --problem or --function")
    graphs, logs = split_paths(inputs)
    with Worker(preload=check) as worker:
        worker.start()  # it loads while the logs are read
        targets = [*map(from_text, problems), *map(user_code.load, functions), *graphs]
        if logs:
            from dnntool.trace import Selection

            targets.append(load_problems(logs, (), Selection.of(kind=kind, match=match)))
        engines, results = request.choose_each(gather(targets).traces, graphs=graphs), []
        for engine in engines:
            with shared.progress("Checking") as update:
                results.append(check(targets, engine, progress=update, worker=worker, **options))
            worker.close()  # a process has room for only a few builds
    several = compare_builds(results) if len(results) > 1 else None
    if as_json:
        print_json((several or results[0]).to_json())
    elif several:
        console().print(builds.render(several, one_line=True), crop=False)
    else:
        console().print(render(results[0], one_line=True), crop=False)
    save_programs([finding for each in results for finding in each.findings], output, force)
    for result in sorted(results, key=lambda each: not each.failed):
        _exit(result, len({kernel.name for kernel in engines[0].registered}))


def _exit(result: CheckResult, kernels: int) -> None:
    if invalid := [case for case in result.cases if case.is_invalid]:
        more = f" (and {len(invalid) - 1} more files)" if len(invalid) > 1 else ""
        raise DnntoolError(invalid[0].reason + more)
    if result.failed:
        sys.exit(1)
    if not result.passed:
        raise DnntoolError(f"nothing was checked: {result.skipped[0].why_skipped}")
    if kernels and len(set(result.unused_kernels)) == kernels:
        raise DnntoolError("none of your kernels was checked: each refused every problem")
