"""What an engine passed, refused and got wrong."""

from collections import Counter
from typing import get_args

from rich.console import Group, RenderableType

from dnntool.checks.conformance import Conformance
from dnntool.execute.outcome import Status
from dnntool.report.style import heading, plain, table

_STATUSES = get_args(Status)


def render(result: Conformance) -> RenderableType:
    counts = Counter((each.name.partition("/")[0], each.status) for each in result.outcomes)
    groups = sorted({group for group, _ in counts})
    rows = [(group, *(counts[group, status] or "" for status in _STATUSES)) for group in groups]
    parts: list[RenderableType] = [
        plain(f"{result.engine}\n", "bold"),
        table(("group", *(f">{status}" for status in _STATUSES)), rows),
    ]
    if reasons := Counter(each.detail for each in result.having("skipped")):
        skipped = [(count, reason) for reason, count in reasons.most_common()]
        parts += [heading("Skipped"), table((">cases", "reason"), skipped)]
    if failed := result.having("failed"):
        parts += [heading("Failed"), table(("case", "what"), [(f.name, f.detail) for f in failed])]
    totals = ", ".join(f"{sum(o.status == s for o in result.outcomes)} {s}" for s in _STATUSES)
    verdict = "conforms" if result.ok else "does not conform" if failed else "took no problem"
    if result.cancelled and not failed:
        verdict = "was not fully tested"
    parts.append(plain(f"\n{totals}: the engine {verdict}.", "bold" if result.ok else "bold red"))
    return Group(*parts)
