"""One stage on one stream: the whole record, beside a close-up if its summary chooses one."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import SubFigure
from matplotlib.ticker import EngFormatter, MaxNLocator, MultipleLocator, PercentFormatter

from qstream.cli.clock import TimeAxis, TimeFormat
from qstream.cli.plots.record import Bins, PlotRecord, Trace
from qstream.cli.terminal import printable
from qstream.core.arrays import Array, Floats
from qstream.toolkit.counters import Flag
from qstream.toolkit.outputs import Output
from qstream.toolkit.task import Stream, alarms_of
from qstream.toolkit.view import Curve, Line, Panel, Span

_GAP_STEPS = 5
_MOST_MARKERS = 32
_CROWDED = 256
"""More bins than this with a range of values are outlined thinly."""
_FORECAST_COLOUR, _MEASURED_COLOURS = "C0", ("0.2", "C1", "C2")

_GRAPH_INCHES, _IMAGE_INCHES, _LANE_INCHES, _TEXT_INCHES = 1.5, 2.5, 0.2, 0.45
_ALARM_COLOUR, _EVENT_COLOUR, _FLAG_COLOUR = "C3", "goldenrod", "0.55"


def draw_panel(axes: Axes, panel: Panel, series: Sequence[Bins], clock: TimeAxis) -> None:
    """`series` has the bins of each line. Each is drawn to its extremes, so no peak is lost."""
    has_forecast = any(line.ahead for line in panel.lines)
    colours = itertools.cycle(_MEASURED_COLOURS if has_forecast else [f"C{k}" for k in range(10)])
    if any(line.style == "image" for line in panel.lines):
        next(colours)  # It would be lost among the shades.
    floor: Array = np.empty(0)  # An upper bound is shaded down to the line before it.
    for k, (line, bins) in enumerate(zip(panel.lines, series, strict=True)):
        if line.style == "image":
            _draw_image(axes, line, bins, clock)
            continue
        colour, label = _FORECAST_COLOUR if line.ahead else next(colours), printable(line.label)
        style: dict[str, Any] = {"color": colour, "zorder": 2 - k / len(panel.lines)}
        x, low, high = _broken(clock, bins.t, *_extremes(panel, line, bins))
        if np.isnan(high).all():
            continue
        if line.style == "upper":
            label = label.removesuffix(", upper")  # The shading stands for both bounds.
            bottom = floor if len(floor) == len(x) else low
            axes.fill_between(x, bottom, high, alpha=0.3, linewidth=0, label=label, **style)
        elif line.style == "dots":
            axes.plot(x, high, ".", markersize=2.5, label=label, **style)
        elif line.style != "lower":
            axes.fill_between(x, low, high, alpha=0.4, linewidth=0, **style)
            style["linewidth"] = 0.4 if np.sum(low < high) > _CROWDED else 0.9
            axes.plot(x, high, label=label, **style)
            axes.plot(x, low, **style)
        floor = low


def _extremes(panel: Panel, line: Line, bins: Bins) -> tuple[Floats, Floats]:
    if panel.power:
        level = 10 * np.log10(np.where(bins.mean[:, 0] > 0, bins.mean[:, 0], np.nan))
        return level, level
    if line.style == "dots":
        return bins.first[:, 0], bins.first[:, 0]
    return bins.low[:, 0], bins.high[:, 1]


def _draw_image(axes: Axes, line: Line, bins: Bins, clock: TimeAxis) -> None:
    if len(bins.t) > 1:
        y = np.linspace(*axes.get_ylim(), bins.mean.shape[1])
        mesh = axes.pcolormesh(clock.place(bins.t), y, bins.mean.T, cmap="Blues", zorder=0)
        key = axes.inset_axes((0.75, 1.03, 0.25, 0.04))
        axes.figure.colorbar(mesh, key, location="top")
        key.set_ylabel(printable(line.label), rotation=0, ha="right", va="center")


def _broken(clock: TimeAxis, t: Floats, *series: Floats) -> list[Array]:
    """Positions on the time axis, then each series, with NaN wherever a line should break."""
    breaks = 1 + np.flatnonzero(np.abs(np.diff(t)) > _GAP_STEPS * _usual_step(t))
    x = clock.place(np.insert(t, breaks, t[breaks]))
    return [x, *(np.insert(values, breaks, np.nan) for values in series)]


def _usual_step(t: Floats) -> float:
    return float(np.median(np.abs(np.diff(t)))) if len(t) > 1 else 0.0


def label_values(axes: Axes, unit: str, extent: tuple[float, float]) -> None:
    """An angle's axis spans its whole `extent`."""
    if unit == "ratio":
        axes.yaxis.set_major_formatter(PercentFormatter(1.0))
    elif unit == "V":
        axes.yaxis.set_major_formatter(EngFormatter(unit))
    elif unit == "°" and extent == (0, 360):
        axes.set(ylim=extent, yticks=range(0, 361, 90), yticklabels=list("NESWN"))
    else:
        axes.set_ylabel("degrees" if unit == "°" else printable(unit))
        if unit == "°" and np.isfinite(extent).all():
            axes.set_ylim(extent)
            axes.yaxis.set_major_locator(MultipleLocator((extent[1] - extent[0]) / 6))


def spans_where(label: str, t: Floats, is_set: Array) -> list[Span]:
    """Each stretch of bins in which something is set. A gap in time ends one."""
    step = _usual_step(t)
    goes_on = is_set[:-1] & is_set[1:] & (np.abs(np.diff(t)) <= _GAP_STEPS * step)
    starts, stops = t[is_set & ~np.append(False, goes_on)], t[is_set & ~np.append(goes_on, False)]
    return [Span(label, a - step / 2, b + step / 2) for a, b in zip(starts, stops, strict=True)]


def draw_lanes(axes: Axes, colours: dict[str, str], spans: Sequence[Span], clock: TimeAxis) -> None:
    """A lane for each label in `colours`. Even the shortest span gets a mark."""
    for lane, (label, colour) in enumerate(colours.items()):
        times = np.array([(each.start, each.stop) for each in spans if each.label == label])
        starts, stops = clock.place(times.reshape(-1, 2)).T
        axes.hlines([lane] * len(starts), starts, stops, colour, linewidth=9)
        axes.vlines(starts, lane - 0.35, lane + 0.35, color=colour)
    axes.set_yticks(range(len(colours)), list(map(printable, colours)))
    axes.spines["left"].set_visible(False)  # It would hide a mark at the very start.
    axes.set_ylim(len(colours) - 0.5, -0.5)


def draw_note(axes: Axes, lane: int, x: Any, note: str, *, leftwards: bool) -> None:
    axes.annotate(
        printable(note),
        (x, lane),
        xytext=(-4 if leftwards else 4, 0),
        textcoords="offset points",
        ha="right" if leftwards else "left",
        va="center",
        fontsize="small",
        bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0},
    )


def draw_curve(axes: Axes, curve: Curve) -> None:
    is_short = len(curve.x) <= _MOST_MARKERS
    for label, y in curve.lines.items():
        axes.plot(curve.x, y, marker="o" if is_short else "", markersize=4, label=printable(label))
    styles = dict(zip(dict(curve.marks), itertools.cycle(("--", ":"))))
    for label, x in curve.marks:
        axes.axvline(x, color="C1", linestyle=styles[label], label=printable(label))
    axes.set_title(printable(curve.title), loc="left")
    axes.set(xlabel=printable(curve.x_label), ylabel=printable(curve.unit), xmargin=0.02 * is_short)
    axes.xaxis.set_major_locator(MaxNLocator(steps=[1, 2, 3, 5, 6, 10], integer=is_short))


def draw_legend(axes: Axes) -> None:
    """Beside the graph, with each label once."""
    handles, labels = axes.get_legend_handles_labels()
    if named := dict(zip(labels, handles, strict=True)):
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        axes.legend(named.values(), named, frameon=False, borderpad=0, **place)


class Plot:
    def __init__(self, record: PlotRecord, stream: Stream, clock: TimeAxis) -> None:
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
            draw_legend(axes)
        for r, curve in enumerate(self._curves, len(rows)):
            draw_curve(axes := figure.add_subplot(grid[r, :]), curve)
            draw_legend(axes)

    def _draw_whole(self, column: Sequence[Axes]) -> None:
        self._draw_column(column, Trace.whole)
        for axes, panel in zip(column, self._panels, strict=False):
            axes.set_title(printable(panel.title), loc="left")
            self._fit_scale(axes, panel)
        middle = np.mean(self._record.lanes.whole().t[[0, -1]]) if self._events else 0.0
        for label, start, _, note in self._events:
            if note:
                lane, (x,) = list(self._lanes).index(label), self._clock.place(np.array([start]))
                draw_note(column[-1], lane, x, note, leftwards=bool(start > middle))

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
            label_values(axes, unit, self._output(panel.lines[0]).range)
            draw_panel(axes, panel, series, clock)
            for name, level in self._levels(panel).items():
                label = printable(f"Level of {name}")
                axes.axhline(level, color=_ALARM_COLOUR, linestyle="--", label=label)
        if self._lanes:
            spans = self._events + self._states(read(record.lanes))
            draw_lanes(column[-1], self._lanes, spans, clock)
        clock.label(column[-1])
        if clock is TimeFormat.DATES:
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
        return [span for label, each in lanes for span in spans_where(label, bins.t, each)]

    def _output(self, line: Line) -> Output:
        return self._record.outputs.get(line.field, Output(line.field))

    def _has_values(self, panel: Panel) -> bool:
        return any(
            np.isfinite(self._record.traces[line].whole().high).any() for line in panel.lines
        )
