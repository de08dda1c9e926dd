"""Renders where PyTorch sent the operators of a step, and why that was not oneDNN."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Group, RenderableType
from rich.text import Text

from dnntool.analysis.dispatch.operators import Route, Routes
from dnntool.report.style import counted, duration, percent, plain, table

_KINDS_SHOWN = 3
_LEAST_SHARE = 0.005


def render(routes: Routes, limit: int = 10) -> RenderableType:
    """Renders the costliest routes of each kind of step. Calls of different shapes share a row."""
    kinds = [list(group) for _, group in groupby(routes.routes, lambda route: route.step)]
    parts = [part for kind in kinds[:_KINDS_SHOWN] for part in _of_step(kind, limit)]
    if more := len(kinds[_KINDS_SHOWN:]):
        parts.append(plain(f"{counted(more, 'more kind')} of step; see --json.", "dim"))
    return Group(*parts)


def describe(route: Route) -> str:
    """Returns the inputs, calls, speed and modules of a route in one line."""
    facts = [route.tensors, f"{route.calls:,.4g} a step"]
    if route.gflops:
        facts.append(f"{route.gflops:,.3g} GFLOP/s")
    if route.modules:
        more = f" and {len(route.modules) - 1:,} more" if len(route.modules) > 1 else ""
        facts.append(f"in {route.modules[0]}{more}")
    return "; ".join(filter(None, facts))


def _of_step(routes: Sequence[Route], limit: int) -> Iterator[RenderableType]:
    alike: dict[tuple[str, str | None], list[Route]] = {}
    for route in routes:
        alike.setdefault((route.route, route.cause), []).append(route)
    ranked = sorted(alike.values(), key=lambda group: -sum(route.ms for route in group))
    shown = [group for group in ranked if sum(r.share for r in group) >= _LEAST_SHARE][:limit]
    yield plain(f"Where PyTorch sent the operators of a step of {routes[0].step}", "bold")
    yield table([">time", ">share", "route, and why not oneDNN"], map(_cells, shown))
    if more := len(ranked) - len(shown):
        yield plain(f"{counted(more, 'cheaper route')}; --json has each call.", "dim")
    yield Text()


def _cells(group: list[Route]) -> list[object]:
    first = group[0]
    lines = [plain(first.route, "green" if first.library == "onednn" else "bold")]
    if first.reason:
        lines.append(plain(first.reason, "yellow" if first.cause == "unknown" else ""))
    lead = f"costliest of {len(group):,} shapes: " if len(group) > 1 else ""
    lines.append(plain(lead + describe(first), "dim"))
    ms, share = sum(route.ms for route in group), sum(route.share for route in group)
    return [duration(ms), percent(share), Text("\n").join(lines)]
