"""The requests that a process with a copy of the model answers."""

from __future__ import annotations

import resource
import runpy
import statistics
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any

import cloudpickle
import torch

from dnntool.errors import DnntoolError
from dnntool.lab.optimize.inside import memory, variants
from dnntool.lab.optimize.inside.compare import (
    Answer,
    Mismatch,
    Pass,
    error_of,
    has_other_tokens,
    leaves,
    logits_error,
    update_error,
)
from dnntool.lab.optimize.inside.survey import survey
from dnntool.lab.optimize.inside.workload import Sample, Workload, load, seed

_WARM_UP_STEPS = 3  # oneDNN Graph takes over at the third
_MANY_PAGE_FAULTS = 500
_RECORDED_STEPS = 8
_RECORDED_SECONDS = 1.5


class Session:
    def __init__(self, folder: Path, about: dict[str, Any]) -> None:
        self._folder, self._about = folder, about
        self._workload = Workload(folder, about)
        # Unless the script was seen to fault its buffers in, assume the heap of a long-lived one.
        if about.get("warm", {}).get("page_faults", 0) < _MANY_PAGE_FAULTS:
            memory.keep_freed_blocks()

    def prepare(self) -> dict[str, Any]:
        """Chooses the inputs to compare on, and saves the original's answers. Returns `Facts`."""
        facts, call = survey(self._workload)
        memory.freeze_allocator()
        samples = self._samples(call)
        self._save(samples, "samples.pt")
        example = (call.args, call.kwargs) if call else ((), {})
        self._save(example, "example.pt")
        self._workload = Workload(self._folder, self._about)  # a model may have state
        warm_up = self.warm_up()
        answers = self._answers(samples)
        if not any(torch.is_tensor(each) for each in _values(answers[0])):
            raise DnntoolError("the step returns no tensor or number, so nothing can be compared")
        self._save(answers, "answers.pt")
        self._save({name: now for name, (_, now) in self._workload.weights().items()}, "weights.pt")
        shapes = {variants.shapes_of(each) for each in samples} - {""}
        real = sum(not each.is_derived for each in samples)
        counts = {"real_inputs": real, "derived_inputs": len(samples) - real, "shapes": len(shapes)}
        return {"facts": facts, "compared": counts, **warm_up}

    def build(self, file: str) -> float:
        """Runs the lines of a trial, as their user would. Returns how many seconds that takes."""
        workload = self._workload
        args, kwargs = load(self._folder / "example.pt")
        if workload.optimizer:
            args, kwargs = (workload.optimizer,), {}
        start = perf_counter()
        workload.model = runpy.run_path(file)["optimize"](workload.model, *args, **kwargs)
        return perf_counter() - start

    def warm_up(self) -> dict[str, float]:
        """Runs the first steps. Returns how much longer than the last they took, and its time."""
        seed()
        times = [self._timed_step() for _ in range(_WARM_UP_STEPS)]
        step_s = min(times)
        memory.freeze_allocator()
        return {"warm_up_s": sum(times) - len(times) * step_s, "step_s": step_s}

    def check(self) -> dict[str, Any]:
        """Compares with the original. Returns the largest error, where it is, and any limit."""
        samples, expected = load(self._folder / "samples.pt"), load(self._folder / "answers.pt")
        usual = {variants.shapes_of(each) for each in samples if not each.is_derived}
        if usual == {""}:  # the caller's step holds the inputs, and the next sample has their shape
            usual.update(map(variants.shapes_of, samples[1:2]))
        errors, refusal, ties = [], "", 0
        self._workload.rewind()
        for number, (sample, theirs) in enumerate(zip(samples, expected, strict=True), 1):
            shapes = variants.shapes_of(sample)
            which = f"input {number}" if shapes in usual else f"another shape ({shapes})"
            try:
                ours = self._answer(sample)
                # A made-up prompt is nonsense, after which tokens are nearly tied.
                is_tie = sample.is_derived and sample.method and has_other_tokens(ours, theirs)
                ties += bool(is_tie)
                error, where = logits_error(ours, theirs) if is_tie else error_of(ours, theirs)
                errors.append((error, f"{where}, on {which}"))
            except Mismatch as mismatch:
                errors.append((float("inf"), f"{mismatch}, on {which}"))
            except Exception as failure:
                if shapes in usual or self._workload.optimizer:
                    raise
                refusal = f"{type(failure).__name__} on {shapes}"
        error, where = max(errors)
        found = {"error": error, "where": where, "refusal": refusal, "other_tokens": ties}
        if self._workload.optimizer:
            theirs = load(self._folder / "weights.pt")
            found["update_error"] = update_error(self._workload.weights(), theirs)
        return found

    def turn(self, seconds: float, least_steps: int) -> dict[str, float]:
        """Runs steps for about that long. Returns the time and page faults of a usual one.

        The first after a pause is slow, and so is any whose page faults reach a VM's host.
        """
        self._workload.rewind()
        end, steps = perf_counter() + seconds, list[tuple[float, int]]()
        while len(steps) < least_steps or perf_counter() < end:
            faults = _page_faults()
            steps.append((self._timed_step(), _page_faults() - faults))
        step_s, faults = map(statistics.median_low, zip(*steps, strict=True))
        return {"ms": 1e3 * step_s, "page_faults": faults}

    def record(self) -> None:
        """Runs steps in a process that is being recorded."""
        workload, sample = self._workload, self._workload.samples[0]
        run = workload.run
        if not workload.optimizer:  # as one module, all of `generate` is one step
            forward = {"forward": lambda self, sample: workload.run(sample)}
            run = type("Step", (torch.nn.Module,), forward)()
        end = perf_counter() + _RECORDED_SECONDS
        for done in range(_RECORDED_STEPS):
            if done <= _WARM_UP_STEPS + 1 or perf_counter() < end:
                run(sample.fresh())

    def _timed_step(self) -> float:
        sample = self._workload.samples[0].fresh()
        start = perf_counter()
        self._workload.run(sample)
        return perf_counter() - start

    def _samples(self, call: Sample | None) -> list[Sample]:
        """Returns the real inputs, and made-up ones that the original accepts."""
        real = variants.distinct(self._workload.samples)
        source = real[0] if variants.tensors_of(real[0]) or self._workload.optimizer else call
        if source is None:
            return real
        samples = real + list(filter(self._accepts, variants.other_values(source)))
        return samples + list(filter(self._accepts, variants.other_shapes(source)))

    def _accepts(self, sample: Sample) -> bool:
        with suppress(Exception):
            values = _values(self._answer(sample))
            return not any(torch.is_tensor(each) and each.isnan().any() for each in values)
        return False

    def _answers(self, samples: list[Sample]) -> list[Answer]:
        self._workload.rewind()
        return [self._answer(each) for each in samples]

    def _answer(self, sample: Sample) -> Answer:
        model, passes = self._workload.model, []

        def keep(module: object, args: Any, kwargs: Any, output: Any) -> None:
            passes.append(Pass.of(args, kwargs, output))

        is_watched = sample.method or sample.uses_step
        hook = None
        if is_watched and not isinstance(model, torch.jit.ScriptModule):
            hook = model.register_forward_hook(keep, with_kwargs=True)
        try:
            seed()
            output = self._workload.run(sample.fresh())
        finally:
            if hook:
                hook.remove()
        return Answer(dict(leaves(output, "loss" if sample.loss else "output")), passes)

    def _save(self, value: object, name: str) -> None:
        torch.save(value, self._folder / name, pickle_module=cloudpickle)


def _values(answer: Answer) -> list[Any]:
    return [
        value
        for part in (answer.output, *(each.output for each in answer.passes))
        for value in part.values()
    ]


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
