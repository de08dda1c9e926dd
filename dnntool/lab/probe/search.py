"""Reproduces a logged pick, and looks for the smallest changes that lead to a fast kernel."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from time import monotonic
from typing import Literal

from dnntool.analysis.dispatch.fixes import EFFECTS, Fix, Probe
from dnntool.errors import DnntoolError
from dnntool.lab.probe.changes import Change, changes_of
from dnntool.lab.probe.library import Library
from dnntool.model import Problem
from dnntool.model.impl import family_of

_NOTHING, _REFERENCE, _FALLBACK, _FAST = range(4)
_GRADES = {"reference": _REFERENCE, "jit": _FAST, "brgemm": _FAST, "vendor": _FAST}
_MILDNESS = list(EFFECTS)
_MOST_CHANGES = 4
_MOST_FIXES = 4

Changes = tuple[Change, ...]


@dataclass(frozen=True)
class Move:
    """Another place to run the same program."""

    words: str
    library: Library
    needs: Literal["isa", "build"]
    is_older: bool = False


@dataclass(frozen=True)
class Question:
    """All that the worker needs to probe one decision."""

    problem: Problem  # as the program asked for it
    impl: str | None  # as logged
    libraries: tuple[Library, ...]  # the best fit first; the others serve if it lacks the kind
    moves: tuple[Move, ...]
    wants_candidates: bool


def grade(kind: str, impl: str | None) -> int:
    """Ranks a kernel: none, reference code, a general fallback such as gemm, or a generated one."""
    return _NOTHING if impl is None else _GRADES.get(family_of(kind, impl), _FALLBACK)


def load(library: Library) -> str:
    """Loads a library, so that the time for it is not taken from the questions."""
    return library.effective_isa


def answer(question: Question, seconds: float) -> Probe:
    """Probes one decision. Combinations of changes are tried for at most `seconds`."""
    problem, errors = question.problem, []
    for library in question.libraries:
        try:
            picked = library.pick(problem)
            break
        except DnntoolError as error:
            errors.append(str(error))
    else:
        return Probe("not-reproduced", f"The library cannot be asked for this: {errors[0]}.")
    if not _is_same(picked, question.impl):
        note = f"Not reproduced, so nothing is proven: {library} picks {picked or 'nothing'}."
        return Probe("not-reproduced", note, str(library), 1)
    candidates = library.rejections(problem) if question.wants_candidates else ()
    probe = Probe("fast", "", str(library), 1, candidates)
    if grade(problem.kind, picked) == _FAST:
        return probe
    search = _Search(problem, library, grade(problem.kind, picked))
    is_finished = search.run(question.moves, seconds)
    probe = replace(probe, questions=search.questions + 1, fixes=search.best())
    if probe.fixes:
        return replace(probe, status="fixed")
    note = f"Reproduced, but none of {search.questions:,} changes reached a better kernel"
    if is_finished:
        return replace(probe, status="no-fix", note=f"{note}.")
    return replace(probe, status="unfinished", note=f"{note} before the time was up.")


def _is_same(picked: str | None, logged: str | None) -> bool:
    """Compares kernels' names, to which some versions add the platform."""
    return (picked or "").replace("x64:", "") == (logged or "").replace("x64:", "")


def _mildness(changes: Changes) -> int:
    return max((_MILDNESS.index(change.effect) for change in changes), default=0)


@dataclass(frozen=True)
class _Found:
    fix: Fix
    changes: Changes
    move: Move | None
    grade: int

    @property
    def touches(self) -> set[str]:
        moved = {self.move.needs} if self.move else set()
        return {thing for change in self.changes for thing in change.touches} | moved

    @property
    def rank(self) -> tuple[int, ...]:
        is_older = bool(self.move and self.move.is_older)
        size = len(self.changes) + bool(self.move)
        return -self.grade, is_older, _mildness(self.changes), size, bool(self.move)

    def makes_needless(self, other: _Found) -> bool:
        """Tests whether `other`, which ranks lower, offers nothing that this fix does not."""
        is_as_mild = _mildness(self.changes) <= _mildness(other.changes)
        if other.grade < self.grade:
            return is_as_mild and (not self.move or bool(other.move))
        return is_as_mild and self.touches <= other.touches


class _Search:
    def __init__(self, problem: Problem, library: Library, logged_grade: int) -> None:
        self.problem, self.library, self.logged_grade = problem, library, logged_grade
        self.questions = 0
        self.found: list[_Found] = []
        self._changed: dict[Changes, Problem] = {(): problem}

    def run(self, moves: tuple[Move, ...], seconds: float) -> bool:
        """Tries single changes, and then combinations. Returns False if the time ran out."""
        for move in moves:
            if move.library != self.library:
                self._try((), move)
        deadline = monotonic() + seconds
        changes = [change for change in changes_of(self.problem) if not self._try((change,))]
        for combination in self._combinations(changes):
            if monotonic() > deadline:
                return False
            self._try(combination)
        for move in () if self.found else moves:
            for change in changes:
                if monotonic() > deadline:
                    return False
                self._try((change,), move)
        return True

    def best(self) -> tuple[Fix, ...]:
        kept: list[_Found] = []
        for each in sorted(self.found, key=lambda each: each.rank):
            if not any(better.makes_needless(each) for better in kept):
                kept.append(each)
        return tuple(each.fix for each in kept[:_MOST_FIXES])

    def _combinations(self, changes: list[Change]) -> Iterator[Changes]:
        """Yields pairs and then more, for as long as they would be milder than any fix so far."""
        for size in range(2, _MOST_CHANGES + 1):
            for mildness in range(len(_MILDNESS)):
                usable = [each for each in changes if _mildness((each,)) <= mildness]
                if size > 2:
                    usable = [each for each in usable if each.is_broad]
                if self._is_fixed(mildness):
                    break
                every = (
                    each for each in combinations(usable, size) if _is_coherent(each, mildness)
                )
                for each in sorted(every, key=lambda c: sum(not x.is_broad for x in c)):
                    if self._is_fixed(mildness):
                        break
                    yield each

    def _is_fixed(self, mildness: int) -> bool:
        """Tests whether the program itself can reach a fast kernel with so mild an effect."""
        return any(
            each.grade == _FAST and not each.move and _mildness(each.changes) <= mildness
            for each in self.found
        )

    def _apply(self, changes: Changes) -> Problem:
        if changes not in self._changed:
            self._changed[changes] = changes[-1].apply(self._apply(changes[:-1]))
        return self._changed[changes]

    def _try(self, changes: Changes, move: Move | None = None) -> bool:
        """Asks for a changed problem, keeps any gain, and returns whether the kernel is fast."""
        library = move.library if move else self.library
        with suppress(DnntoolError):  # the change does not suit the problem, or this version
            problem = self._apply(changes)
            impl = library.pick(problem)
            self.questions += 1
            reached = grade(problem.kind, impl)
            if impl and reached > self.logged_grade:
                steps = [*([move.words] if move else []), *(each.words for each in changes)]
                effect, isa = _MILDNESS[_mildness(changes)], library.effective_isa
                needs: Literal["", "isa", "build"] = move.needs if move else ""
                words, is_fast = "; and ".join(steps), reached == _FAST
                fix = Fix(words, impl, effect, is_fast, problem, library.path, isa, needs)
                self.found.append(_Found(fix, changes, move, reached))
            return reached == _FAST
        return False


def _is_coherent(changes: Changes, mildness: int) -> bool:
    """Tests that no two changes touch the same thing, and that together they are just so mild."""
    touched = [thing for change in changes for thing in change.touches]
    return len(touched) == len(set(touched)) and _mildness(changes) == mildness
