"""The report of `check` on several builds, with a table of which have each fault."""

from rich.console import Group, RenderableType
from rich.text import Text

from dnntool.checks.builds import BuildComparison, verdict
from dnntool.report.style import heading, plain, table
from dnntool.report.text import check

_STYLES = {"failed": "bold red", "passed": "green", "skipped": "yellow"}


def render(comparison: BuildComparison, *, one_line: bool = False) -> RenderableType:
    parts: list[RenderableType] = []
    for name, result in comparison.results.items():
        parts += [heading(name), check.render(result, one_line=one_line)]
    rows = [
        (
            check.brief(problem),
            *(Text(status, _STYLES[status]) for status in statuses.values()),
            plain(verdict(statuses)),
        )
        for problem, statuses in comparison.faults.items()
    ]
    if rows:
        headers = ["problem", *comparison.results, "the fault is"]
        parts += [heading("Faults by build"), table(headers, rows)]
    return Group(*parts)
