"""Describes one loop of one source."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Loop:
    source: int
    order: str  # recorded, exact, shapes vary, or interleaved (of threads or processes)
    period: int  # calls in an iteration
    iterations: int
    warmup_iterations: int
    iteration_ms: float  # oneDNN's time in a steady iteration
    first_line: int
    steady_line: int
    last_line: int
    steady_start: float | None

    @property
    def steady_iterations(self) -> int:
        return self.iterations - self.warmup_iterations
