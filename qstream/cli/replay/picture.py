"""`--plot`: one picture, with a part for each stage and group."""

import warnings
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from qstream.cli.clock import Since, TimeAxis, TimeFormat
from qstream.cli.plots.plot import Plot
from qstream.cli.plots.record import PlotRecord
from qstream.cli.replay.playback import Playback, Writer
from qstream.cli.terminal import say
from qstream.core.frame import Frame
from qstream.engine.results import Rows
from qstream.engine.snapshot import Key
from qstream.toolkit.task import Stream

MOST_PARTS = 6
_WIDTH = 12.0
_SHORT, _LONGEST_RECORD = 30.0, 3600.0  # Seconds.
_STYLE: dict[Any, object] = {
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.xmargin": 0.0,
    "date.converter": "concise",
    "font.size": 9.0,
    "grid.alpha": 0.3,
    "lines.linewidth": 1.0,
    "text.parse_math": False,
    "timezone": "UTC",
}


class Picture(Writer):
    def __init__(self, path: Path, playback: Playback) -> None:
        self._path, self._playback = path, playback
        first = playback.groups[:MOST_PARTS]
        self._records = {key: PlotRecord(playback.tasks[key.stage]) for key in first}

    def observe(self, key: Key, frame: Frame) -> None:
        if key in self._records:
            self._records[key].observe(frame)

    def add(self, rows: Rows) -> None:
        if rows.key not in self._records and len(self._records) < MOST_PARTS:
            self._records[rows.key] = PlotRecord(self._playback.tasks[rows.key.stage])
        if (record := self._records.get(rows.key)) and (stream := self._stream(rows.key)):
            record.follow(stream)
            record.add(rows.in_full, rows.alarms, rows.events)

    def save(self) -> None:
        if len(groups := self._playback.router.groups) > MOST_PARTS:
            say(f"The plot shows the first {MOST_PARTS} of {len(groups):,} stages and streams")
        plots = {
            "/".join(key): Plot(record, stream, self._time_axis(key, record))
            for key, record in self._records.items()
            if (stream := self._stream(key))
        }
        heights = [plot.inches for plot in plots.values()] or [1.0]
        with mpl.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(figsize=(_WIDTH, sum(heights)), layout="constrained")
            parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
            for part, (title, plot) in zip(parts, plots.items(), strict=False):
                plot.draw(part, title)
            figure.savefig(self._path, dpi=100)

    def _time_axis(self, key: Key, record: PlotRecord) -> TimeAxis:
        """Dates make poor ticks on a disturbance record, or on any that lasts only seconds."""
        playback, t = self._playback, record.lanes.whole().t
        if playback.clock is not TimeFormat.DATES or not len(t):
            return playback.clock
        for name, found in playback.recording.records.items():
            if playback.names[name] == key.group and abs(found.trigger - t[0]) < _LONGEST_RECORD:
                return Since(found.trigger, "the trigger")
        return Since(t[0], "the first row") if t[-1] - t[0] < _SHORT else playback.clock

    def _stream(self, key: Key) -> Stream | None:
        group = self._playback.router.groups.get(key)
        return group.stream() if group else None
