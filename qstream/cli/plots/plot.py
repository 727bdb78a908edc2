"""One stage on one stream: the whole record, beside a close-up if its summary chooses one."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import SubFigure

from qstream.cli.clock import Clock, TimeAxis
from qstream.cli.plots import graphs
from qstream.cli.plots.record import Record
from qstream.cli.plots.trace import Bins, Trace
from qstream.cli.terminal import printable
from qstream.stages.counters import Flag
from qstream.stages.outputs import Output
from qstream.stages.task import Stream, alarms_of
from qstream.stages.view import Line, Panel, Span

_GRAPH_INCHES, _IMAGE_INCHES, _LANE_INCHES, _TEXT_INCHES = 1.5, 2.5, 0.2, 0.45
_ALARM_COLOUR, _EVENT_COLOUR, _FLAG_COLOUR = "C3", "goldenrod", "0.55"


class Plot:
    def __init__(self, record: Record, stream: Stream, clock: TimeAxis) -> None:
        record.follow(stream)
        self._record, self._clock, self._focus = record, clock, record.focus()
        self._panels = [panel for panel in record.panels if self._has_values(panel)]
        self._curves = list(record.summary.curves(stream))
        self._events = list(record.summary.spans(stream))
        figures = record.summary.figures(stream, None)
        self._finding = next((each.text for each in figures if each.name == "finding"), "")

        flagged = (each.label for each in self._states(record.lanes.whole()))
        self._lanes = {f"alarm {name}": _ALARM_COLOUR for name in record.task.alarms}
        self._lanes |= {each.label: _EVENT_COLOUR for each in self._events}
        self._lanes |= {label: _FLAG_COLOUR for label in flagged if label not in self._lanes}
        images = (any(line.style == "image" for line in each.lines) for each in self._panels)
        self._heights = [_IMAGE_INCHES if is_image else _GRAPH_INCHES for is_image in images]
        self._heights += [_LANE_INCHES * len(self._lanes)] * bool(self._lanes)

    @property
    def inches(self) -> float:
        """Its height."""
        curves = (_GRAPH_INCHES + 2 * _TEXT_INCHES) * len(self._curves)
        return sum(self._heights) + _TEXT_INCHES * (len(self._panels) + 2) + curves

    def draw(self, figure: SubFigure, title: str) -> None:
        figure.suptitle(printable(title), fontweight="bold")
        if self._finding:
            figure.supxlabel(printable(self._finding), fontsize="medium", wrap=True)
        heights = self._heights + [_GRAPH_INCHES] * len(self._curves)
        if not heights:
            return
        widths = (3, 2) if self._focus else (1,)
        grid = figure.add_gridspec(
            len(heights), len(widths), height_ratios=heights, width_ratios=widths
        )
        rows = range(len(self._heights))
        whole = close = [figure.add_subplot(grid[r, 0]) for r in rows]
        if whole and self._focus:
            close = [figure.add_subplot(grid[r, 1], sharey=whole[r]) for r in rows]
            self._draw_close(close, self._focus)
        if whole:
            self._draw_whole(whole)
        for axes in close:
            graphs.draw_legend(axes)
        for r, curve in enumerate(self._curves, len(rows)):
            graphs.draw_curve(axes := figure.add_subplot(grid[r, :]), curve)
            graphs.draw_legend(axes)

    def _draw_whole(self, column: Sequence[Axes]) -> None:
        self._draw_column(column, Trace.whole)
        for axes, panel in zip(column, self._panels, strict=False):
            axes.set_title(printable(panel.title), loc="left")
            self._fit_scale(axes, panel)
        middle = np.mean(self._record.lanes.whole().t[[0, -1]]) if self._events else 0.0
        for label, start, _, note in self._events:
            if note:
                lane, (x,) = list(self._lanes).index(label), self._clock.place(np.array([start]))
                graphs.draw_note(column[-1], lane, x, note, leftwards=bool(start > middle))

    def _draw_close(self, column: Sequence[Axes], focus: Span) -> None:
        self._draw_column(column, Trace.close_up)
        column[0].set_title(printable(focus.label), loc="left")
        column[0].set_xlim(*self._clock.place(np.array([focus.start, focus.stop])))
        for axes in column:
            axes.set_ylabel("")
            axes.tick_params(labelleft=False)

    def _draw_column(self, column: Sequence[Axes], read: Callable[[Trace], Bins]) -> None:
        record, clock = self._record, self._clock
        for axes in column[:-1]:
            axes.sharex(column[-1])
            axes.tick_params(labelbottom=False)
        for axes, panel in zip(column, self._panels, strict=False):
            series = [read(record.traces[line]) for line in panel.lines]
            series = [
                bins._replace(t=bins.t + line.ahead * record.dt)
                for line, bins in zip(panel.lines, series, strict=True)
            ]
            unit = "dB" if panel.power else panel.unit
            graphs.label_values(axes, unit, self._output(panel.lines[0]).range)
            graphs.draw_panel(axes, panel, series, clock)
            for name, level in self._levels(panel).items():
                label = printable(f"Level of {name}")
                axes.axhline(level, color=_ALARM_COLOUR, linestyle="--", label=label)
        if self._lanes:
            spans = self._events + self._states(read(record.lanes))
            graphs.draw_lanes(column[-1], self._lanes, spans, clock)
        clock.label(column[-1])
        if clock is Clock.DATES:
            ticks = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
            column[-1].xaxis.set_major_locator(ticks)
            column[-1].xaxis.set_major_formatter(ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]

    def _levels(self, panel: Panel) -> dict[str, float]:
        alarms = {} if panel.power else alarms_of(self._record.task)
        return {name: each.threshold for name, each in alarms.items() if panel.shows(each)}

    def _fit_scale(self, axes: Axes, panel: Panel) -> None:
        """Raw samples don't set the scale, or a spike that alarms ignore would flatten the rest."""
        outputs = {line: self._output(line) for line in panel.lines}
        sound = [line for line, each in outputs.items() if each.published or each.is_measured]
        highs = [self._record.traces[line].whole().high.ravel() for line in sound]
        top = 1.15 * np.fmax.reduce(np.concatenate([[0.0, *self._levels(panel).values()], *highs]))
        if len(sound) < len(outputs) and 0 < top < axes.get_ylim()[1]:
            axes.set_ylim(0, top)

    def _states(self, bins: Bins) -> list[Span]:
        """When each alarm stood raised, and each flag was set."""
        labels = [f"alarm {name}" for name in self._record.task.alarms]
        labels += [flag.name.lower().replace("_", " ") for flag in Flag]
        lanes = zip(labels, bins.high.T > 0, strict=True)
        return [span for label, each in lanes for span in graphs.spans_where(label, bins.t, each)]

    def _output(self, line: Line) -> Output:
        return self._record.outputs.get(line.field, Output(line.field))

    def _has_values(self, panel: Panel) -> bool:
        return any(
            np.isfinite(self._record.traces[line].whole().high).any() for line in panel.lines
        )
