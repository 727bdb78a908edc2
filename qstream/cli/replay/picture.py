"""`--plot`: one picture, with a part for each stage and group."""

import pkgutil
import warnings
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from qstream.cli.plots.plot import Plot
from qstream.cli.replay.playback import Playback, Writer
from qstream.cli.terminal import printable, say
from qstream.frame import Frame
from qstream.pipeline.results import Rows
from qstream.pipeline.snapshot import Key

MOST_PARTS = 6
_WIDTH, _ROW_HEIGHT, _TITLE_HEIGHT = 11.0, 1.7, 0.8
_STYLE: dict[Any, object] = {
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.xmargin": 0.0,
    "date.converter": "concise",
    "font.size": 9.0,
    "grid.alpha": 0.3,
    "legend.framealpha": 0.85,
    "lines.linewidth": 1.0,
    "timezone": "UTC",
}


class Picture(Writer):
    def __init__(self, path: Path, playback: Playback) -> None:
        self._path, self._playback = path, playback
        self._plots: dict[Key, Plot] = {}
        for key in playback.groups[:MOST_PARTS]:
            self._open(key)

    def _open(self, key: Key) -> None:
        task = self._playback.tasks[key.stage]
        self._plots[key] = pkgutil.resolve_name(task.plot)(task, self._playback.clock)

    def observe(self, key: Key, frame: Frame) -> None:
        if key in self._plots:
            self._plots[key].observe(frame)

    def add(self, rows: Rows) -> None:
        if rows.key not in self._plots and len(self._plots) < MOST_PARTS:
            self._open(rows.key)
        if rows.key in self._plots:
            self._plots[rows.key].add(rows.in_full, rows.alarms, rows.events)

    def save(self) -> None:
        if len(groups := self._playback.router.groups) > MOST_PARTS:
            say(f"The plot shows the first {MOST_PARTS} of {len(groups):,} stages and streams")
        heights = [_TITLE_HEIGHT + _ROW_HEIGHT * plot.rows for plot in self._plots.values()]
        with mpl.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(figsize=(_WIDTH, sum(heights)), layout="constrained")
            parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
            for part, (key, plot) in zip(parts, self._plots.items(), strict=True):
                part.suptitle(printable("/".join(key)), fontweight="bold", parse_math=False)
                if key in groups and (stream := groups[key].stream()) is not None:
                    plot.draw(part, stream)
            figure.savefig(self._path, dpi=100)
