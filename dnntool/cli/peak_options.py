"""The options that give a roofline its peaks."""

import functools
from collections.abc import Callable
from typing import Any

import click

from dnntool.analysis.roofline import ALL_TYPES, Peaks
from dnntool.trace import Trace

PeaksOf = Callable[[Trace], Peaks]


def _by_type(text: str) -> dict[str, float]:
    try:
        pairs = (item.rpartition("=") for item in text.split(","))
        return {name.strip() or ALL_TYPES: float(value) for name, _, value in pairs}
    except ValueError:
        message = f"{text!r} is neither a number nor a list such as f32=90,bf16=180"
        raise click.BadParameter(message, param_hint="--peak-gflops") from None


def _measure(trace: Trace) -> Peaks:
    from dnntool.lab.peaks import measure_peaks_for

    return measure_peaks_for(trace)


def peak_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes `peaks_of`: a function of the trace, or None if no peaks were asked for."""

    @click.option(
        "--peak-gflops", metavar="N", help="Compute peak, or one a type: f32=90,bf16=180,int8=350."
    )
    @click.option("--peak-gbps", type=float, metavar="N", help="Memory bandwidth.")
    @click.option(
        "--measure-peaks", is_flag=True, help="Measure both here. Only if the log was made here."
    )
    @functools.wraps(command)
    def with_peaks(
        peak_gflops: str | None, peak_gbps: float | None, measure_peaks: bool, **options: Any
    ) -> Any:
        if peak_gflops is None and peak_gbps is None:
            return command(peaks_of=_measure if measure_peaks else None, **options)
        if measure_peaks or peak_gflops is None or peak_gbps is None:
            raise click.UsageError("give both --peak-gflops and --peak-gbps, or --measure-peaks")
        peaks = Peaks(_by_type(peak_gflops), peak_gbps)
        return command(peaks_of=lambda _: peaks, **options)

    return with_peaks
