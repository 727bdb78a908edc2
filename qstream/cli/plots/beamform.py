"""The power that goes into a beamformer and comes out of it, and its beam pattern."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import MultipleLocator

from qstream.arrays import Array, Floats
from qstream.cli.clock import Clock
from qstream.cli.plots.flags import Shading
from qstream.cli.plots.plot import Plot
from qstream.cli.plots.trace import Trace, broken
from qstream.frame import Frame
from qstream.stages.beamform import Beamform
from qstream.stages.beamform.report import pattern
from qstream.stages.task import LARGEST_SAMPLE, Stream

_PATTERN_DEPTH_DB = 70
_ANGLES = 1441


class BeamformPlot(Plot):
    task: Beamform

    def __init__(self, task: Beamform, clock: Clock) -> None:
        super().__init__(task, clock)
        self._powers: defaultdict[str, Trace] = defaultdict(Trace)
        self._shading = Shading()

    def observe(self, frame: Frame) -> None:
        x, main = frame.fields.get(self.task.input), self.task.main
        if x is not None and x.ndim > 1 and x.shape[1] > (main or 0):
            name = "first sensor" if main is None else "main channel"
            t = (
                (frame.seq or 0) + np.arange(len(x), dtype=float)
                if frame.t is None
                else frame.times()
            )
            self._powers[name].add(t, _power(x[:, main or 0]))

    def add(self, results: Frame, alarms: dict[str, Frame], events: Frame | None) -> None:
        self._shading.add(results)
        for name in ("output",) if self.task.blind else ("output", "error"):
            self._powers[name].add(results.times(), _power(results.fields[name]))

    def draw(self, figure: SubFigure, stream: Stream) -> None:
        has_pattern = self.task.has_pattern(stream.layout)
        panels = figure.subplots(1, 1 + has_pattern, squeeze=False)[0]
        self._draw_powers(panels[0])
        if has_pattern:
            self._draw_pattern(panels[1], stream)

    def _draw_powers(self, axes: Axes) -> None:
        lines = []
        for (name, trace), colour in zip(self._powers.items(), ("0.6", "C0", "C1"), strict=False):
            t, _, mean, _ = trace.bins()
            points = broken(self.clock, t, _decibels(mean[:, 0]))
            lines += axes.plot(*points, color=colour, label=name)
        axes.legend(handles=[*lines, *self._shading.draw(axes, self.clock)], ncols=2)
        axes.set_title("Power, dB", loc="left")
        self.clock.label(axes)

    def _draw_pattern(self, axes: Axes, stream: Stream) -> None:
        look, positions = self.task.looking(stream), self.task.coordinates(stream.layout.sensors)
        # A line of sensors hears behind it just what it hears ahead.
        widest = 180 if np.ptp(positions[:, 1]) or abs(look or 0) > 90 else 90
        angles = np.linspace(-widest, widest, _ANGLES)
        gains = _decibels(pattern(self.task, stream, angles))
        axes.plot(angles, gains)
        if look is not None:
            axes.axvline(look, color="C1", linestyle="--", label="look direction")
            axes.legend(loc="lower right")
        if np.isfinite(gains).any():
            axes.set_ylim(np.nanmax(gains) - _PATTERN_DEPTH_DB, np.nanmax(gains) + 5)
        axes.xaxis.set_major_locator(MultipleLocator(widest / 3))
        axes.set_title("Final beam pattern, dB", loc="left")
        axes.set_xlabel("degrees anticlockwise from straight ahead")


def _power(series: Array) -> Floats:
    sizes = np.abs(series).reshape(len(series), -1)
    return np.asarray(np.sum(np.where(sizes < LARGEST_SAMPLE, sizes, np.nan) ** 2, axis=1))


def _decibels(power: Floats) -> Floats:
    return np.asarray(10 * np.log10(np.where(power > 0, power, np.nan)))
