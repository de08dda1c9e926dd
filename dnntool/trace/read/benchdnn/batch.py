"""Turns benchdnn's words into problems: options hold until `--reset`, and their lists multiply."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from dnntool.errors import DnntoolError
from dnntool.model import Problem
from dnntool.model.benchdnn import DRIVERS, NotRead, read_problem
from dnntool.trace.read.benchdnn.words import Word, is_program

DEFAULT_DRIVER = "conv"  # as in benchdnn

_ALL_DRIVERS = {*DRIVERS, "graph", "self"}
_RENAMED = {"bia_dt": "bia-dt"}
# These say how benchdnn measures, compares and prints.
_OF_BENCHDNN = {
    "allow-enum-tags-only", "attr-same-pd-check", "buffer-prefix", "canonical", "check-ref-impl",
    "execution-mode", "fast-ref", "fix-times-per-prb", "max-ms-per-prb", "mem-check", "memory-kind",
    "mode", "mode-modifier", "num-streams", "perf-template", "repeats-per-prb", "stream-kind",
    "summary", "verbose",
}  # fmt: skip
# These are no part of a problem, but change what runs or how. Each has what happens instead.
_NOT_APPLIED = {
    **dict.fromkeys(["impl", "global-impl"], "the first implementation runs, unless you name one"),
    **dict.fromkeys(["skip-impl", "global-skip-impl"], "no implementation is left out"),
    **dict.fromkeys(["ctx-init", "ctx-exe"], "--threads sets the thread count"),
    "inplace": "problems are timed out of place",
    "cold-cache": "problems are timed with warm caches",
    "cpu-isa-hints": "--isa limits the instruction set",
    "start": "every problem runs",
}
_SWITCHED_OFF = ("", "false", "0", "none")
_NAME = re.compile(r"(?<=[0-9_.])_?n(.*)")
_REPEATS = re.compile(r"\*([0-9]{1,9})\"?$")


@dataclass(frozen=True)
class Entry:
    """One descriptor, with the options in force. Each combination of values is a problem."""

    word: Word
    driver: str
    options: dict[str, list[str]]
    engine: str
    match: re.Pattern[str] | None

    def __len__(self) -> int:
        return min(math.prod(map(len, self.options.values())), 1 << 62)

    @property
    def repeats(self) -> int:
        """How often a model runs it, as in the name `n"conv1*3"`."""
        found = _REPEATS.search(self.word.text)
        return max(int(found[1]), 1) if found else 1

    def problems(self) -> Iterator[tuple[str, Problem | NotRead]]:
        """Yield each combination as a command, with its problem or the reason why it has none."""
        descriptor = _NAME.sub("", self.word.text).rstrip("_")
        for values in product(*self.options.values()):
            options = dict(zip(self.options, values, strict=True))
            words = (f"--{name}={value}" for name, value in options.items() if value)
            command = " ".join([f"--{self.driver}", *words, self.word.text])
            if self.match and not self.match.search(command):
                continue
            try:
                yield command, read_problem(self.driver, options, descriptor)
            except NotRead as error:
                yield command, error


@dataclass
class Batch:
    """benchdnn's settings while its words go by."""

    driver: str = DEFAULT_DRIVER
    options: dict[str, list[str]] = field(default_factory=dict)
    engine: str = "cpu"
    match: re.Pattern[str] | None = None
    notes: dict[str, None] = field(default_factory=dict)  # on options that were not applied

    def entries(self, words: Iterable[Word]) -> Iterator[Entry]:
        for word in words:
            name, has_value, value = word.text.removeprefix("--").partition("=")
            if is_program(word.text):  # the next line of a script
                self.driver, self.engine = DEFAULT_DRIVER, "cpu"
                self._reset()
            elif not word.text.startswith("-") or name == "case":  # a graph's descriptor
                yield Entry(word, self.driver, self.options, self.engine, self.match)
            elif has_value and word.text.startswith("--"):
                self._set(_RENAMED.get(name, name), value)
            elif name in _ALL_DRIVERS or name == "reset":
                self.driver = self.driver if name == "reset" else name
                self._reset()
            elif not re.fullmatch(r"-v[0-9]+", word.text):
                known = ", ".join(f"--{driver}" for driver in sorted(DRIVERS))
                raise DnntoolError(
                    f"{word.path}:{word.line}: {word.text[:80]!r} is neither an option with a "
                    f"value nor one of the drivers {known}"
                )

    def _reset(self) -> None:
        self.options, self.match = {}, None

    def _set(self, name: str, value: str) -> None:
        if name == "engine":
            if not re.fullmatch(r"(cpu|gpu)(:[0-9]{1,4})?", value):
                raise DnntoolError(f"--engine={value[:80]} is neither cpu nor gpu")
            self.engine = value
        elif name == "match":
            try:
                self.match = re.compile(value.strip("\"'"))
            except re.error as error:
                raise DnntoolError(f"--match={value[:80]} is not a pattern: {error}") from None
        elif name in _NOT_APPLIED:
            if value.lower() not in _SWITCHED_OFF:
                self.notes[f"benchdnn's option --{name}: {_NOT_APPLIED[name]}"] = None
        elif name not in _OF_BENCHDNN:
            self.options = self.options | {name: value.split(",")}  # entries keep the old ones


def driver_of(path: Path) -> str:
    """Return the driver that oneDNN's names imply, as in `matmul/shapes` or `test_matmul_ci`."""
    names = [*reversed(path.resolve().parts[-3:-1]), *path.name.split("_")[1:2]]
    return next((name for name in names if name in _ALL_DRIVERS), DEFAULT_DRIVER)
