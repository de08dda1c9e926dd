"""`trace.plot`: the plots of the HTML report, as matplotlib axes."""

from collections.abc import Iterable

from matplotlib.axes import Axes

from dnntool.analysis.diff import Diff, diff
from dnntool.analysis.roofline import Peaks, roofline
from dnntool.report.plots import diff_plot, roofline_plot, step_plots, time_plots
from dnntool.trace import Trace, read_logs
from dnntool.trace.read.files import LogPath


class Plots:
    """Each method draws on `ax`, or on a new pyplot figure, and returns the axes."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def steps(self, *, ax: Axes | None = None) -> Axes:
        """Plots each kind of recorded step, divided by library."""
        return step_plots.libraries(self._trace, ax)

    def flame(self, step: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Plots the modules, operators and kernels of a kind of step, by default the main one."""
        return step_plots.flame(self._trace, step, ax)

    def breakdown(
        self, by: str | Iterable[str] = "kind", *, limit: int = 12, ax: Axes | None = None
    ) -> Axes:
        """Plots execution time, grouped by any fields that `top` takes."""
        return time_plots.breakdown(self._trace, by, limit, ax)

    def timeline(
        self, *, since_ms: float = 0, until_ms: float | None = None, ax: Axes | None = None
    ) -> Axes:
        """Plots when each kind of primitive ran. A darker band is a busier stretch."""
        return time_plots.timeline(self._trace, since_ms, until_ms, ax)

    def histogram(self, id: int | None = None, *, bins: int = 48, ax: Axes | None = None) -> Axes:
        """Plots the distribution of call times, for all calls or for one `id` from `top`."""
        return time_plots.histogram(self._trace, id, bins, ax)

    def roofline(self, peaks: Peaks | None = None, *, ax: Axes | None = None) -> Axes:
        """Plots each problem's GFLOP/s against its intensity, and the roof of any `peaks`."""
        return roofline_plot.draw(roofline(self._trace, peaks), ax)

    def diff(
        self, after: Trace | Diff | LogPath, *, limit: int = 12, ax: Axes | None = None
    ) -> Axes:
        """Plots the largest changes from this run to `after`."""
        if not isinstance(after, Diff):
            after = diff(self._trace, after if isinstance(after, Trace) else read_logs([after]))
        return diff_plot.draw(after, limit, ax)

    def __repr__(self) -> str:
        return (
            "<Plots: steps(), flame(), breakdown(), timeline(), histogram(), roofline(), "
            "diff(after)>"
        )
