"""The plot of a task that has none of its own: each field of its results over time."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.figure import SubFigure

from qstream.cli.plots.flags import Shading
from qstream.cli.plots.plot import Plot
from qstream.cli.plots.trace import Trace
from qstream.frame import Frame
from qstream.stages.task import Stream

MOST_FIELDS, MOST_LINES = 4, 6


class FieldsPlot(Plot):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._names = [name for name in self.task.output_fields if name != "flag"][:MOST_FIELDS]
        self._traces: defaultdict[str, Trace] = defaultdict(Trace)
        self._shading = Shading()

    @property
    def rows(self) -> int:
        return len(self._names)

    def add(self, results: Frame, alarms: dict[str, Frame], events: Frame | None) -> None:
        self._shading.add(results)
        for name in results.fields.keys() & self._names:
            values = results.fields[name].reshape(len(results), -1)[:, :MOST_LINES]
            real = np.abs(values) if values.dtype.kind == "c" else values
            self._traces[name].add(results.times(), real)

    def draw(self, figure: SubFigure, stream: Stream) -> None:
        panels = figure.subplots(self.rows, sharex=True, squeeze=False)[:, 0]
        for axes, name in zip(panels, self._names, strict=True):
            for column in range(self._traces[name].columns):
                self._traces[name].draw(axes, self.clock, column)
            if flags := self._shading.draw(axes, self.clock):
                panels[0].legend(handles=flags, loc="upper right")
            axes.set_ylabel(name, parse_math=False)
        self.clock.label(panels[-1])
