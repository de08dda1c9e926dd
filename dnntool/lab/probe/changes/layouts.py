"""Other layouts for one tensor, or for several at once. None of them changes the result."""

from collections.abc import Iterator
from functools import partial

from dnntool.lab.probe.changes.change import Change, logged_tensors, named
from dnntool.model import Problem, kinds, layout

_OPEN = "any"


def changes(problem: Problem) -> Iterator[Change]:
    tensors = logged_tensors(problem)
    is_weighted = kinds.of(problem.kind).multiplies_weights
    movable = [name for name, desc in tensors.items() if "bias" not in name and len(desc.dims) > 1]
    data = [name for name in movable if not (is_weighted and "weights" in name)]
    groups = [*((name,) for name in movable), tuple(data), tuple(movable)]
    seen = set()
    for group in filter(None, groups):
        ranks = {len(tensors[name].dims) for name in group}
        has_weights = not set(group) <= set(data)
        for tag, words in _layouts(problem, max(ranks), has_weights).items():
            moved = tuple(n for n in group if tensors[n].tag != tag or tensors[n].strides)
            if not moved or (tag != _OPEN and len(ranks) > 1) or (moved, tag) in seen:
                continue
            seen.add((moved, tag))
            yield Change(
                words.format(named(problem, moved)),
                "same",
                tuple(f"layout of {name}" for name in moved),
                partial(_with_tag, moved, tag),
                is_broad=all(tensors[name].tag == tag for name in data if name not in moved)
                or (has_weights and tag == _OPEN),
            )
    for name, desc in tensors.items():
        if desc.strides and ((name,), desc.tag) not in seen:
            words = f"make {named(problem, [name])} dense, with no gaps between rows"
            yield Change(
                words, "same", (f"layout of {name}",), partial(_with_tag, (name,), desc.tag)
            )


def _layouts(problem: Problem, rank: int, has_weights: bool) -> dict[str, str]:
    """Returns the tags worth trying, the most usual first, each with a sentence for it."""
    kind, plain = kinds.of(problem.kind), layout.plain(rank)
    found = {}
    if kind.multiplies_weights:
        found[_OPEN] = "let oneDNN choose the layout of {} (format_tag::any)"
    if kind.has_channels and rank > 2:
        last = layout.channels_last(rank)
        if not (has_weights and kind.is_convolution):
            found[last] = f"store {{}} channels-last ({last})"
    found[plain] = f"store {{}} in the plain layout {plain}"
    if problem.kind in ("matmul", "inner_product") or rank == 2:
        swapped = plain[:-2] + plain[-1] + plain[-2]
        found.setdefault(swapped, f"store {{}} transposed ({swapped})")
    axis = dict(problem.aux).get("axis", "")
    if axis in map(str, range(rank)):
        tag = plain.replace(plain[int(axis)], "") + plain[int(axis)]
        found.setdefault(tag, f"store {{}} with axis {axis} innermost ({tag})")
    if kind.has_channels and not has_weights:
        for block in 16, 8:
            tag = f"aB{plain[2:]}{block}b"
            found[tag] = f"store {{}} in blocks of {block} channels ({tag})"
    return found


def _with_tag(names: tuple[str, ...], tag: str, problem: Problem) -> Problem:
    # Without `was_any`, so that whoever repeats the request asks for this very layout.
    return problem.with_descs(**{n: problem[n].with_tag(tag).but(props="") for n in names})
