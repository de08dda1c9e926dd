"""One way in which a script uses one model: what it costs, and the copies taken of it."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from dnntool.capture.models import copies
from dnntool.capture.models.private import tree_leaves

_SAMPLES_OF_A_SHAPE = 3
_SAMPLED_SHAPES = 4
_WARM_CALL = 3
_COUNTED_SHAPES = 1000
_DESCRIBE_EVERY_S = 1.0
_OTHER_LOSS = "its training step is more than one call of it, a loss and one optimizer"


Shapes = tuple[Any, ...]


def shapes_of(arguments: object) -> Shapes:
    leaves = tree_leaves(arguments)
    return tuple(each.shape for each in leaves if torch.is_tensor(each) and not each.is_nested)


@dataclass
class _Shape:
    calls: int = 0
    values: int = 0  # in the inputs of all its calls. Unlike time, this has no warm-up in it
    fastest_s: float = float("inf")
    page_faults: int = 0  # in its last call
    samples: list[str] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """The time of its calls, without their warm-up."""
        return self.calls * self.fastest_s if self.calls else 0.0


class Candidate:
    def __init__(self, folder: Path, title: str, save: Callable[[object, Path], None]) -> None:
        self.folder, self.title, self._save = folder, title, save
        self.seconds = 0.0
        self.obstacle = ""  # why it cannot be optimized
        self.has_copy = False
        self._shapes: dict[object, _Shape] = {}
        self._about: dict[str, Any] = {}
        self._described = 0.0
        self._sample_count = 0
        self._has_backward = False
        self._losses: dict[str, str] = {}  # the file of each sample's loss
        self._optimizer = ""

    def wants_sample(self, shapes: object) -> bool:
        if self.obstacle:
            return False
        if shapes in self._shapes and self._shapes[shapes].samples:
            return len(self._shapes[shapes].samples) < _SAMPLES_OF_A_SHAPE
        sampled = sum(bool(each.samples) for each in self._shapes.values())
        calls = self._shapes[shapes].calls if shapes in self._shapes else 0
        is_commonest = calls >= max((each.calls for each in self._shapes.values()), default=0)
        return sampled < _SAMPLED_SHAPES or (is_commonest and sampled < 2 * _SAMPLED_SHAPES)

    def write(self, value: object, what: str) -> str:
        """Saves a part of a sample, and returns the name of its file."""
        self._sample_count += 1
        name = f"sample-{self._sample_count}.pt"
        self._write(value, name, what)
        return name

    def note_backward(self, gradients: object) -> None:
        self._has_backward, self._described = True, 0.0

    def add_loss(self, sample: str, loss: object, optimizer: str) -> None:
        self._losses[sample], self._optimizer = self.write(loss, "its loss"), optimizer

    def count(self, shapes: Shapes, seconds: float, page_faults: int, sample: str = "") -> None:
        has_room = len(self._shapes) < _COUNTED_SHAPES or shapes in self._shapes
        shape = self._shapes.setdefault(shapes if has_room else None, _Shape())
        shape.values += max(sum(each.numel() for each in shapes), 1)
        self.seconds -= shape.seconds
        shape.calls, shape.fastest_s = shape.calls + 1, min(shape.fastest_s, seconds)
        shape.page_faults = page_faults
        self.seconds += shape.seconds
        if sample:
            shape.samples.append(sample)
            self._described = 0.0

    def copy(self, model: Any, optimizer: Any) -> None:
        self.has_copy, self._described = True, 0.0
        self.obstacle = self.obstacle or copies.obstacle(model)
        self._about = copies.surroundings(model)
        self._write({"model": model, "optimizer": optimizer}, "model.pt", "it")

    def describe(self, *, now: bool = False) -> None:
        """Keeps `about.json` up to date, since a script may end without any notice."""
        if not (self.has_copy and (now or time.monotonic() > self._described)):
            return
        self._described = time.monotonic() + _DESCRIBE_EVERY_S
        shapes = [each for each in self._shapes.values() if each.samples]
        shapes.sort(key=lambda each: -each.values)
        values = sum(each.values for each in self._shapes.values())
        others = [each.samples[0] for each in shapes[1:3]]
        self.folder.mkdir(exist_ok=True)
        samples = shapes[0].samples + others if shapes else []
        obstacle = self.obstacle
        if self._has_backward:
            samples = [each for each in samples if each in self._losses]
            obstacle = obstacle or ("" if samples else _OTHER_LOSS)
        about = {
            "title": f"{self.title} with {self._optimizer}" if self._losses else self.title,
            "seconds": self.seconds,
            "obstacle": obstacle,
            "samples": samples,
            "losses": self._losses,
            "shape_share": shapes[0].values / values if shapes else 1.0,
        }
        if shapes and shapes[0].calls >= _WARM_CALL:
            about["warm"] = {"ms": 1e3 * shapes[0].fastest_s, "page_faults": shapes[0].page_faults}
        copies.describe(self.folder, self._about | about)

    def _write(self, value: object, name: str, what: str) -> None:
        if self.obstacle:
            return
        try:
            self.folder.mkdir(exist_ok=True)
            self._save(value, self.folder / name)
        except Exception as error:
            self.obstacle = f"{what} cannot be copied ({type(error).__name__}: {error})"
