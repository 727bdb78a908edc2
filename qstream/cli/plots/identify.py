"""A network's learning curve, and the weights that it found."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator

from qstream.arrays import Floats
from qstream.cli.clock import Clock
from qstream.cli.plots.plot import Plot
from qstream.cli.plots.trace import Trace, broken
from qstream.frame import Frame
from qstream.stages.identify import Identify
from qstream.stages.task import Stream

_MOST_NODES, _MOST_MARKERS = 32, 32
_PARTS = {1: ("",), 2: ("Re ", "Im "), 4: ("Re ", "i ", "j ", "k ")}


class IdentifyPlot(Plot):
    task: Identify

    def __init__(self, task: Identify, clock: Clock) -> None:
        super().__init__(task, clock)
        self._errors = Trace()
        """The squared error of each node."""

    def add(self, results: Frame, alarms: dict[str, Frame], events: Frame | None) -> None:
        squares = np.abs(results.fields["error"]) ** 2
        self._errors.add(
            results.times(), squares.reshape(*results.fields["flag"].shape, -1).sum(-1)
        )

    def draw(self, figure: SubFigure, stream: Stream) -> None:
        curve, weights = figure.subplots(1, 2, width_ratios=(2, 1))
        self._draw_errors(curve)
        built, w = self.task.build(stream.layout), stream.state.filter.weights.mean(axis=0)
        _draw_weights(weights, built.model.to_weights(w[:, : built.columns]))

    def _draw_errors(self, axes: Axes) -> None:
        t, _, squares, _ = self._errors.bins()
        overall = np.ma.masked_invalid(squares).mean(axis=1).filled(np.nan)
        x, overall, *nodes = broken(self.clock, t, overall, *squares.T[:_MOST_NODES])
        for node, errors in enumerate(nodes):
            axes.plot(x, errors, color="0.8", linewidth=0.5, label=None if node else "each node")
        axes.plot(x, overall, color="C0", label="mean of the nodes")
        if (overall > 0).any():
            axes.set_yscale("log", nonpositive="mask")
        axes.set_title("Squared error", loc="left")
        axes.legend(loc="upper right")
        self.clock.label(axes)


def _draw_weights(axes: Axes, weights: Floats) -> None:
    """Weights are (form, tap, part). A widely linear filter's first two forms are h and g."""
    for name, colour, values in zip("hg", ("C0", "C1"), weights, strict=False):
        styles = zip(
            _PARTS[values.shape[1]], "ox+s", ("-", "--", ":", "-."), values.T, strict=False
        )
        for part, marker, line, series in styles:
            style = marker * (len(series) <= _MOST_MARKERS) + line
            axes.plot(series, style, color=colour, label=part + name)
    axes.set_title("Final weights", loc="left")
    axes.set(xlabel="tap", xmargin=0.05)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(ncols=2)
