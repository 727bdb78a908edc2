"""Where a report's graphs put things, as coordinates of SVG.

Drawing them with matplotlib would take longer than all the rest of a report.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, num2date
from matplotlib.ticker import MaxNLocator

from qstream.archive.rows import SummaryRows
from qstream.archive.schema import Schema
from qstream.cli.clock import TimeFormat
from qstream.cli.report.figures import POINTS, Period, StreamFigures, union
from qstream.cli.report.units import Units
from qstream.core.arrays import Array, Floats

WIDTH, HEIGHT = 800, 130
_MOST_LINES = 6
_COMPASS = [(90.0 * k, letter) for k, letter in enumerate("NESWN")]

Marks = list[tuple[float, str]]
"""Places along an axis, each with its text."""


class Series(NamedTuple):
    label: str
    style: str
    """A "band" from the lowest to the highest, a "line" of means, or "dots"."""
    path: str


class Graph(NamedTuple):
    unit: str
    series: list[Series]
    ticks: Marks
    levels: Marks


def time_ticks(period: Period) -> Marks:
    if period.clock is TimeFormat.DATES:
        locator = AutoDateLocator(period.zone, minticks=4, maxticks=12)  # type: ignore[no-untyped-call]
        days = locator.tick_values(*(datetime.fromtimestamp(t, period.zone) for t in period[:2]))  # type: ignore[no-untyped-call]
        texts = ConciseDateFormatter(locator, period.zone).format_ticks(days)  # type: ignore[no-untyped-call]
        times = [day.timestamp() for day in num2date(days)]  # type: ignore[no-untyped-call]
    else:
        times = list(MaxNLocator().tick_values(period.start, period.stop))
        texts = [f"{t:g} s" for t in times]
    places = _x(np.array(times), period).tolist()
    return [(x, text) for x, text in zip(places, texts, strict=True) if 0 <= x <= WIDTH]


def lane(stretches: Floats, period: Period) -> str:
    """Even the shortest stretch gets a mark."""
    ends = _x(union(stretches, period, bridged=period.seconds / POINTS), period)
    return "".join(f"M{start:.1f} 0h{max(stop - start, 1):.1f}" for start, stop in ends.tolist())


def graphs_of(stream: StreamFigures, units: Units, period: Period) -> Iterator[Graph]:
    """One for each unit. Its first output is drawn to its extremes, and others by their means."""
    if stream.drawn is None:
        return
    schema, rows = stream.drawn
    x, until = _x(rows.heads["t"], period), _x(rows.heads["until"], period)
    follows = np.append(False, x[1:] - until[:-1] < WIDTH / POINTS)
    for unit, chosen in _by_unit(schema, rows).items():
        name, size = units.shown(unit)
        low, mean, high = (rows.column(each)[:, chosen] / size for each in ("low", "mean", "high"))
        values = [schema.values[k] for k in chosen]
        levels = [
            (each.level.threshold / size, alarm)
            for alarm, each in stream.alarms.items()
            if each.level.side and (each.level.unit or "") == unit
        ]
        extremes = [np.nanmin(low), np.nanmax(high), *(level for level, _ in levels)]
        ticks = _COMPASS if values[0].is_compass else _ticks(min(extremes), max(extremes))
        scale = [ticks[0][0], ticks[-1][0]], [HEIGHT, 0]

        series = []
        for k, value in enumerate(values):
            is_mean = value.field != values[0].field or value.is_compass
            style = "dots" if math.isfinite(value.origin) else "line" if is_mean else "band"
            lows, highs = (
                np.interp(y[:, k], *scale) for y in ([mean] * 2 if is_mean else [low, high])
            )
            path = _path(style, np.column_stack([x, until]), lows, highs, follows)
            series.append(Series(value.label + " (mean)" * is_mean, style, path))
        marks = ([(float(np.interp(y, *scale)), text) for y, text in of] for of in (ticks, levels))
        yield Graph(name, series, *marks)


def _by_unit(schema: Schema, rows: SummaryRows) -> dict[str, list[int]]:
    values = schema.values
    meant = (k for k in schema.reported if values[k].is_labelled or values[k].is_compass)
    by_unit = defaultdict(list)
    for k in dict.fromkeys([*schema.main, *meant]):
        if rows.cells["count"][:, k].any():
            by_unit[values[k].unit].append(k)
    return {unit: chosen[:_MOST_LINES] for unit, chosen in by_unit.items()}


def _x(t: Floats, period: Period) -> Floats:
    return ((t - period.start) / period.seconds * WIDTH).round(1)


def _ticks(low: float, high: float) -> Marks:
    places = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high + 1e-4 * (abs(high) or 1))
    return [(each, f"{each:zg}") for each in places]


def _path(style: str, ends: Floats, low: Floats, high: Floats, follows: Array) -> str:
    """Each row stands from its start to its end, and nothing is drawn across a gap."""
    known = np.flatnonzero(~np.isnan(high))
    if style == "dots":
        return "".join(f"M{ends[n, 0]} {high[n]:.1f}h0" for n in known)
    breaks = 1 + np.flatnonzero((np.diff(known) > 1) | ~follows[known[1:]])
    outlines = []
    for run in np.split(known, breaks):
        x = np.minimum(ends[run], WIDTH).ravel()
        top, bottom = (np.column_stack([x, y[run].repeat(2)]) for y in (high, np.fmax(low, high)))
        points = np.concatenate([top, bottom[::-1]]) if style == "band" else top
        outlines.append("M" + " ".join(map(str, points.round(1).ravel().tolist())))
    return "".join(outlines)
