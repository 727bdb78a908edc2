"""The spatial spectrum over time, with the sources' tracks, beside that of the summary."""

import numpy as np
from matplotlib.figure import SubFigure
from matplotlib.ticker import MultipleLocator

from qstream.cli.clock import Clock
from qstream.cli.plots.plot import Plot
from qstream.cli.plots.trace import Trace
from qstream.frame import Frame
from qstream.stages.direction import Direction
from qstream.stages.task import Stream


class DirectionPlot(Plot):
    def __init__(self, task: Direction, clock: Clock) -> None:
        super().__init__(task, clock)
        self._spectra, self._directions = Trace(), Trace()
        self._summary = task.summary()

    def add(self, results: Frame, alarms: dict[str, Frame], events: Frame | None) -> None:
        self._summary.add(results, alarms, events)
        self._spectra.add(results.times(), results.fields["spectrum"])
        self._directions.add(results.times(), results.fields["directions"])

    def draw(self, figure: SubFigure, stream: Stream) -> None:
        tracks, whole = figure.subplots(1, 2, width_ratios=(3, 1), sharey=True)
        angles = stream.constants.music.angles
        t, _, spectra, _ = self._spectra.bins()
        if len(t) > 1:
            x = self.clock.place(t)
            mesh = tracks.pcolormesh(x, angles, spectra.T, vmax=0, cmap="Blues")
            figure.colorbar(mesh, ax=tracks, label="dB", pad=0.01)
            # Sources change places in a row, so a bin's mean could lie between two of them.
            _, lowest, _, highest = self._directions.bins()
            tracks.plot(x, np.hstack([lowest, highest]), ".", color="C1", markersize=2)
        tracks.set_title("Spatial spectrum, and the sources found", loc="left")
        tracks.set(ylabel="degrees anticlockwise from ahead", ylim=(angles[0], -angles[0]))
        tracks.yaxis.set_major_locator(MultipleLocator(-angles[0] / 3))
        self.clock.label(tracks)

        whole.set_title("Summary", loc="left")
        whole.set(xlabel="dB", xmargin=0.05)
        if estimate := self._summary.estimate(stream):
            whole.plot(estimate.spectrum, angles)
            for source in estimate.sources:
                whole.axhline(source.angle, color="C1", label="source")
                for alias in source.aliases:
                    whole.axhline(alias, color="C1", linestyle=":", label="alias")
            lines, labels = whole.get_legend_handles_labels()
            if named := dict(zip(labels, lines, strict=True)):
                whole.legend(named.values(), named.keys())
