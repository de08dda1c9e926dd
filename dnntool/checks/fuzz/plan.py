"""The order in which problems are generated, which depends on the seed alone."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from dnntool.checks.fuzz.bench import Bench, isas_of, varies_threads
from dnntool.checks.fuzz.scout import THREAD_COUNTS, Case, Coverage, Scout
from dnntool.checks.fuzz.sketch import examples_of
from dnntool.errors import DnntoolError
from dnntool.model import kinds
from dnntool.runtime import Engine

_EMPTY_ROUNDS = 4  # after these, a kind that nothing accepts is left alone


def kinds_to_fuzz(engine: Engine, wanted: str | Iterable[str] | None) -> list[str]:
    """Return the wanted kinds that have examples, and a kernel of the user's if there are any."""
    known = [name for name in kinds.where(lambda kind: not kind.runs_as) if examples_of(name)]
    names = [n.strip() for n in (wanted.split(",") if isinstance(wanted, str) else wanted or ())]
    if unknown := set(names) - {*known, ""}:
        raise DnntoolError(f"cannot fuzz {min(unknown)!r}; choose from {', '.join(sorted(known))}")
    chosen = [name for name in known if name in names or not any(names)]
    if engine.registered:
        chosen = [name for name in chosen if any(k.handles(name) for k in engine.registered)]
    if not chosen:
        raise DnntoolError("nothing was checked: none of your kernels is of a kind to be fuzzed")
    return sorted(chosen)


@dataclass
class Plan:
    """Generates in rounds. A round has one build and instruction set, and a scout for each kind."""

    bench: Bench
    kinds: Sequence[str]
    scale: float
    varies_isa: bool
    thread_counts: Sequence[int] | None
    ready: deque[Case] = field(default_factory=deque)
    _coverage: dict[tuple[int, str], Coverage] = field(
        default_factory=lambda: defaultdict(Coverage)
    )
    _answered: set[str] = field(default_factory=set)  # the kinds that have given a case
    _round: int = 0
    _empty_rounds: int = 0
    _found: dict[str, list[Case] | None] = field(default_factory=dict)  # None: still being scouted

    @property
    def is_scouting(self) -> bool:
        return bool(self._found)

    @property
    def is_exhausted(self) -> bool:
        """Whether the engines have refused everything for so long that more tries are useless."""
        return self._empty_rounds >= 3 * _EMPTY_ROUNDS * len(self.bench.engines)

    def next_round(self) -> list[Scout]:
        turn, build = divmod(self._round, len(self.bench.engines))
        self._round += 1
        engine = self.bench.engines[build]
        isas = isas_of(engine) if self.varies_isa else [engine.isa]
        # A third of the rounds each: the best, the second, and one of the others.
        others = isas[2:] or isas[:1]
        isa = (*(isas * 2)[:2], others[turn // 3 % len(others)])[turn % 3]
        counts = tuple(self.thread_counts or THREAD_COUNTS) if varies_threads(engine) else ()
        spec, scouts = self.bench.spec(build, isa), []
        for kind in self.kinds:
            coverage, seed = self._coverage[build, kind], f"{self.bench.seed} {kind} {turn}"
            if kind in self._answered or coverage.refused or turn < _EMPTY_ROUNDS:
                scouts.append(Scout(spec, kind, coverage, seed, self.scale, counts, build))
        self._found = {scout.kind: None for scout in scouts}
        self._empty_rounds += 1
        return scouts

    def add(self, scout: Scout, found: tuple[list[Case], Coverage]) -> None:
        """Take a scout's result. The last of a round makes its cases ready, with kinds in turn."""
        self._found[scout.kind], self._coverage[scout.build, scout.kind] = found
        if found[0]:
            self._empty_rounds = 0
            self._answered.add(scout.kind)
        if None not in self._found.values():
            rows = zip_longest(*filter(None, self._found.values()))
            self.ready.extend(case for row in rows for case in row if case)
            self._found = {}

    def refusals(self) -> list[str]:
        """Return a sentence for each of the user's kernels that accepted nothing."""
        reasons = {k: v for each in self._coverage.values() for k, v in each.last_reason.items()}
        taken = {name for each in self._coverage.values() for name in each.kernels}
        return [
            f"Not checked: {kernel.name} accepted no problem"
            + (f"; its last reason was: {reasons[kernel.name]}" if kernel.name in reasons else ".")
            for kernel in self.bench.engines[0].registered
            if kernel.name not in taken
        ]
