"""A report as one HTML page, which needs no script and no other file."""

import io
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullFormatter

from qstream.archive.events import event_words
from qstream.archive.rows import SummaryRows
from qstream.archive.schema import Schema
from qstream.cli.clock import Clock
from qstream.cli.plots import graphs
from qstream.cli.plots.trace import Bins
from qstream.cli.report.figures import HOUR, POINTS, Period, StreamFigures, union
from qstream.cli.report.rose import CLASSES
from qstream.cli.terminal import printable
from qstream.stages.view import Line, Panel, Span

_MOST_LINES = 6
_WIDTH, _GRAPH_INCHES, _LANE_INCHES, _TEXT_INCHES = 9.0, 1.3, 0.18, 0.35
_UNKNOWN_COLOUR = "0.6"
_DECIMALS = {"m/s": 2, "V": 1, "Hz": 3, "dB": 1, "ratio": 1}


class Units:
    """Values are shown in the unit in which the stream's alarms were written."""

    def __init__(self, stream: StreamFigures) -> None:
        levels = (alarm.level for alarm in stream.alarms.values() if alarm.level.written_unit)
        self._shown = {each.unit: (each.written_unit, each.scale) for each in levels}
        self._shown["ratio"] = "%", 0.01

    def shown(self, unit: str) -> tuple[str, float]:
        """Its name, and its size in the unit of the results."""
        return self._shown.get(unit, (unit, 1.0))

    def write(self, value: float, unit: str | None, form: str = "") -> str:
        name, size = self.shown(unit := unit or "")
        form = form or (f".{_DECIMALS[unit]}f" if unit in _DECIMALS and size < 10 else ".4g")
        return f"{value / size:z{form}} {name}".strip() if math.isfinite(value) else "–"


def write_page(
    path: Path, title: str, streams: Sequence[StreamFigures], period: Period, notes: Sequence[str]
) -> None:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"printable": printable, "length_of": _length, "words": event_words}
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    page = template.render(
        title=title,
        period=period,
        notes=notes,
        streams=[(each, Units(each)) for each in streams],
        draw=lambda stream, units: _graphs(stream, units, period),
        classes=CLASSES,
        made=period._replace(clock=Clock.DATES).write(time.time()),
        version=version("qstream"),
    )
    path.write_text(page, encoding="utf-8")


def _length(seconds: float) -> str:
    """
    >>> [_length(each) for each in (0.25, 59.6, 600, 93784)]
    ['0.25 s', '1 min 0 s', '10 min 0 s', '26 h 3 min']
    """
    if seconds < 59.5:
        return f"{seconds:.2g} s"
    if (seconds := round(seconds)) < HOUR:
        return f"{seconds // 60} min {seconds % 60} s"
    return "{} h {} min".format(*divmod(round(seconds / 60), 60))


def _graphs(stream: StreamFigures, units: Units, period: Period) -> str:
    """A graph for each unit, above a lane for each alarm, as SVG."""
    by_unit = _by_unit(*stream.drawn) if stream.drawn else {}
    heights = [_GRAPH_INCHES] * len(by_unit)
    heights += [2 * _LANE_INCHES * len(stream.alarms)] * bool(stream.alarms)
    if not heights:
        return ""
    with graphs.style():
        figure = Figure((_WIDTH, inches := sum(heights) + _TEXT_INCHES * (len(heights) + 1)))
        ends = {"top": 1 - _TEXT_INCHES / inches, "bottom": 1.3 * _TEXT_INCHES / inches}
        space = _TEXT_INCHES * len(heights) / sum(heights)
        frame = {"left": 0.13, "right": 0.98, "hspace": space, "height_ratios": heights} | ends
        column = figure.subplots(len(heights), squeeze=False, gridspec_kw=frame)[:, 0]
        for axes, (unit, chosen) in zip(column, by_unit.items(), strict=False):
            _draw_values(axes, stream, chosen, unit, units, period.clock)
        if stream.alarms:
            _draw_alarms(column[-1], stream, period)
        _mark_times(list(column), period)
        figure.savefig(svg := io.StringIO(), format="svg", metadata=graphs.NO_METADATA)
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _by_unit(schema: Schema, rows: SummaryRows) -> dict[str, list[int]]:
    labelled = [k for k in schema.reported if schema.values[k].is_labelled]
    compasses = [k for k in schema.reported if schema.values[k].is_compass]
    by_unit = defaultdict(list)
    for k in dict.fromkeys([*schema.main, *labelled, *compasses]):
        if (rows.cells["high"][:, k] > -math.inf).any():
            by_unit[schema.values[k].unit].append(k)
    return {unit: chosen[:_MOST_LINES] for unit, chosen in by_unit.items()}


def _draw_values(
    axes: Axes, stream: StreamFigures, chosen: list[int], unit: str, units: Units, clock: Clock
) -> None:
    """The first output is drawn from its lowest to its highest, and others by their means."""
    assert stream.drawn
    (schema, rows), (name, size) = stream.drawn, units.shown(unit)
    low, mean, high = (rows.column(each) / size for each in ("low", "mean", "high"))
    lines, series, first = [], [], schema.values[chosen[0]]
    for k, value in ((k, schema.values[k]) for k in chosen):
        is_mean = value.field != first.field or value.is_compass
        label = f"{value.label} (mean)" if is_mean else value.label
        lines.append(Line(label, value.field, k, "solid" if math.isnan(value.origin) else "dots"))
        ends = [each[:, [k, k]] for each in ([mean] * 2 if is_mean else [low, high])]
        series.append(Bins(rows.heads["t"], ends[0], mean[:, [k]], ends[1], ends[1]))
    graphs.label_values(axes, name, (first.origin, first.origin + 360))
    graphs.draw_panel(axes, Panel("", unit, tuple(lines)), series, clock)
    for alarm, level in ((alarm, each.level) for alarm, each in stream.alarms.items()):
        if (level.unit or "") == unit and level.side:
            graphs.draw_level(axes, alarm, level.threshold / size)
    tight = {"borderaxespad": 0, "borderpad": 0.2, "frameon": False, "ncols": _MOST_LINES}
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), **tight)


def _draw_alarms(axes: Axes, stream: StreamFigures, period: Period) -> None:
    colours, spans = dict[str, str](), list[Span]()
    for name, alarm in stream.alarms.items():
        colours |= {name: graphs.ALARM_COLOUR, f"{name} ?": _UNKNOWN_COLOUR}
        for label, stretches in ((name, alarm.raised), (f"{name} ?", alarm.unknown)):
            visible = union(stretches, period, bridged=period.seconds / POINTS)
            spans += [Span(label, *each) for each in visible]
    graphs.draw_lanes(axes, colours, spans, period.clock)


def _mark_times(column: Sequence[Axes], period: Period) -> None:
    """The ticks are found once, since matplotlib would find them anew for each use."""
    ends = period.clock.place(np.array([period.start, period.stop]))
    last = column[-1]
    last.set_xlim(*ends)
    if period.clock is Clock.DATES:
        locator = AutoDateLocator(period.zone, minticks=4, maxticks=12)  # type: ignore[no-untyped-call]
        formatter = ConciseDateFormatter(locator, period.zone, show_offset=False)  # type: ignore[no-untyped-call]
        last.xaxis.set_major_locator(locator)
        last.xaxis.set_major_formatter(formatter)
    else:
        last.set_xlabel(period.clock.value)
    ticks = last.get_xticks()
    for axes in column:
        axes.xaxis.set_major_locator(FixedLocator(ticks.tolist()))
        axes.set_xlim(*ends)
        if axes is not last:
            axes.xaxis.set_major_formatter(NullFormatter())
