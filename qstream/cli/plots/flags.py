"""The stretches of a result that were flagged, as shading behind a plot."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from qstream.cli.clock import Clock
from qstream.cli.plots.trace import Trace
from qstream.frame import Frame
from qstream.stages.counters import Flag

_COLOURS = {
    Flag.WARMING_UP: "0.6",
    Flag.TRANSIENT: "gold",
    Flag.MISSING: "C4",
    Flag.SPIKE: "C6",
    Flag.STUCK: "C8",
    Flag.BAD_VANE: "C9",
    Flag.RESET: "C5",
    Flag.NO_SIGNAL: "C3",
    Flag.BAD_REFERENCE: "C3",
}


class Shading:
    def __init__(self) -> None:
        self._flags = Trace()

    def add(self, result: Frame) -> None:
        flags = np.bitwise_or.reduce(result.fields["flag"].reshape(len(result), -1), axis=1)
        self._flags.add(result.times(), flags[:, None] & list(_COLOURS) != 0)

    def draw(self, axes: Axes, clock: Clock, height: float = 1.0) -> list[Patch]:
        """Shade each bin in which a flag was set, up to a share of the axes' height.

        Gives a legend's entry for each such flag.
        """
        t, _, _, raised = self._flags.bins()
        edges = clock.place(np.concatenate([t[:1], (t[:-1] + t[1:]) / 2, t[-1:]]))
        entries, alpha = [], 0.3 if height == 1 else 0.8
        for (flag, colour), bins in zip(_COLOURS.items(), raised.T, strict=False):
            changes = np.flatnonzero(np.diff(bins, prepend=0, append=0))
            spans = [
                axes.axvspan(start, stop, 0, height, color=colour, alpha=alpha, linewidth=0.5)
                for start, stop in edges[changes].reshape(-1, 2)
            ]
            if spans:
                entries.append(
                    Patch(color=colour, alpha=alpha, label=flag.name.lower().replace("_", " "))
                )
        return entries
