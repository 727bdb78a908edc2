"""The wind beside its forecast: the whole record, and its worst storm close up."""

import math
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import SubFigure

from qstream.alarms.state import RAISED
from qstream.arrays import Array, Floats
from qstream.cli.clock import Clock
from qstream.cli.plots.flags import Shading
from qstream.cli.plots.plot import Plot
from qstream.cli.plots.trace import Trace, broken
from qstream.cli.terminal import printable
from qstream.frame import Frame
from qstream.stages.counters import Flag
from qstream.stages.forecast import Forecast
from qstream.stages.forecast.axes import bearing, orient
from qstream.stages.forecast.summary import AlarmScores, say_horizon
from qstream.stages.task import Stream

_MOST_SITES = 6
_CLOSE_HORIZONS, _FEWEST_CLOSE, _MOST_CLOSE = 4, 75, 10_000
"""The close-up reaches so many horizons, or samples, to each side of the peak."""
_TIME, _OBSERVED, _MEASURED, _LOWER, _FORECAST, _UPPER, _U, _V, _TO, _FAULT, _ALARM = range(11)
"""The columns that are kept of a site. `_TO` is the forecast direction."""
_INK, _BLUE, _RED = "0.2", "C0", "C3"
_FAULTS = Flag.SPIKE | Flag.STUCK
_STRIP = 0.05
"""The share of the height, below zero, in which faults are marked."""


class _Site:
    """A site's record in outline, and in full around its highest measured wind."""

    def __init__(self) -> None:
        self.whole = Trace()
        self.storm = self._recent = np.empty((0, _ALARM + 1))
        self._worst, self._since = -math.inf, 0
        """The highest wind, and the rows since."""

    def add(self, rows: Floats, reach: int) -> None:
        self.whole.add(rows[:, _TIME], rows)
        self._recent = np.concatenate([self._recent[-2 * reach :], rows])
        measured = np.nan_to_num(rows[:, _MEASURED], nan=-math.inf)
        self._since += len(rows)
        if measured.max() > self._worst:
            self._worst, self._since = measured.max(), len(rows) - 1 - int(measured.argmax())
        if self._since - len(rows) < reach:
            peak = len(self._recent) - 1 - self._since
            self.storm = self._recent[max(peak - reach, 0) : peak + reach + 1].copy()


class ForecastPlot(Plot):
    """With several horizons, it shows the first."""

    def __init__(self, task: Forecast, clock: Clock) -> None:
        super().__init__(task, clock)
        self._gusts = task.target == "gust"
        self._sites: list[_Site] = []
        self._faults, self._raised = Shading(), dict.fromkeys(task.alarms, False)
        scored = {name: AlarmScores.of(task, name) for name in task.alarms}
        self._scores = {name: scores for name, scores in scored.items() if scores}
        self._ahead, self._dt, self._has_vane = 0.0, math.nan, False

    @property
    def rows(self) -> int:
        return max(len(self._sites), 2)

    def add(self, results: Frame, alarms: dict[str, Frame], events: Frame | None) -> None:
        fields, t = results.fields, results.times()
        sample, flag = fields["sample"], fields["flag"].reshape(len(t), -1)
        self._faults.add(results)
        for name, scores in self._scores.items():
            scores.add(results, alarms.get(name))
        self._ahead = float(np.nan_to_num(fields["valid_time"][-1].flat[0] - t[-1]))
        self._dt = results.dt or self._dt
        self._has_vane |= "direction" in fields and bool(np.isfinite(sample[..., 1]).any())

        def first(name: str) -> Array:
            return fields.get(name, flag * np.nan).reshape(*flag.shape, -1)[..., 0]

        measured = first("measured_gust" if self._gusts else "measured_speed")
        names = (
            ("forecast", "forecast", "upper")
            if self._gusts
            else ("speed_lower", "speed", "speed_upper")
        )
        columns = [t[:, None], measured if self._gusts else sample[..., 0], measured]
        columns += [np.where(flag & Flag.MISSING, np.nan, first(name)) for name in names]
        columns += [sample[..., 1], sample[..., 2], first("direction"), flag & _FAULTS != 0]
        rows = np.stack(np.broadcast_arrays(*columns, self._alarmed(t, alarms)[:, None]), axis=-1)
        self._sites = self._sites or [_Site() for _ in range(min(flag.shape[1], _MOST_SITES))]
        horizon = self._ahead / self._dt if self._dt > 0 else 0.0
        reach = round(min(max(_CLOSE_HORIZONS * horizon, _FEWEST_CLOSE), _MOST_CLOSE))
        for k, site in enumerate(self._sites):
            site.add(rows[:, k], reach)

    def draw(self, figure: SubFigure, stream: Stream) -> None:
        if not self._sites:
            return
        alone = len(self._sites) == 1
        heights = [2, 1] if alone and self._has_vane else [1] * len(self._sites)
        grid = figure.subplots(
            len(heights),
            2,
            sharex="col" if alone else False,
            squeeze=False,
            width_ratios=(3, 2),
            height_ratios=heights,
        )
        horizon = say_horizon(stream.layout.horizons[0], self._dt)
        shaded: list[Artist] = []
        if len(grid) > len(self._sites):
            self._draw_directions(grid[-1, 0], grid[-1, 1], self._sites[0])
        for k, (site, (left, right)) in enumerate(zip(self._sites, grid, strict=False)):
            name = printable(self.task.ring[k])[-24:] if self.task.ring else f"site {k}"
            label = "gust (m/s)" if self._gusts else "speed (m/s)"
            left.set_ylabel(label if alone else f"{name}\n{label}", parse_math=False)
            shaded = [*self._faults.draw(left, self.clock, _STRIP)]
            self._draw_whole(left, site)
            self._draw_storm(right, site.storm, horizon)
        grid[0, 0].set_title("The whole record", loc="left")
        grid[0, 1].set_title("Its worst storm", loc="left")
        for axes in grid[-1]:
            self.clock.label(axes)
        entries: dict[str, Artist] = {}
        for axes in grid[0, ::-1]:
            handles, labels = axes.get_legend_handles_labels()
            entries |= dict(zip(labels, handles, strict=True))
        entries |= {str(patch.get_label()): patch for patch in shaded}
        below: Any = "outside lower center"  # Matplotlib's types lack it.
        figure.legend(entries.values(), entries, loc=below, ncols=4, frameon=False)

    def _alarmed(self, t: Floats, alarms: dict[str, Frame]) -> Array:
        """Whether any alarm stood raised at each row."""
        anywhere = np.zeros(len(t), bool)
        for name, before in self._raised.items():
            changes = alarms.get(name) or Frame("", {"state": np.empty(0)}, t=t[:0])
            states = np.append(before, changes.fields["state"] == RAISED)
            anywhere |= states[np.searchsorted(changes.times(), t, side="right")]
            self._raised[name] = states[-1]
        return anywhere

    def _draw_whole(self, axes: Axes, site: _Site) -> None:
        """Each bin keeps its extremes, so that no peak is averaged away."""
        t, low, _, high = site.whole.bins()
        columns = low[:, _LOWER], high[:, _UPPER], low[:, _OBSERVED], high[:, _OBSERVED]
        x, lower, upper, least, most = broken(self.clock, t, *columns)
        axes.fill_between(x, lower, upper, color=_BLUE, alpha=0.3, linewidth=0)
        axes.fill_between(x, least, most, color=_INK, alpha=0.7, linewidth=0.5)
        self._draw_alarms(axes, t, high)

    def _draw_storm(self, axes: Axes, rows: Floats, horizon: str) -> None:
        if not len(rows):
            return
        t, share = rows[:, _TIME], f"{100 * self.task.coverage:g}%"
        label = (
            f"forecast peak of the last {horizon}" if self._gusts else f"forecast, {horizon} old"
        )
        x, lower, forecast, upper = broken(
            self.clock, t + self._ahead, *rows[:, _LOWER : _UPPER + 1].T
        )
        axes.plot(
            *broken(self.clock, t, rows[:, _OBSERVED]),
            color=_INK,
            linewidth=1,
            label="measured",
            zorder=3,
        )
        axes.plot(x, forecast, color=_BLUE, label=label)
        label = f"{share} upper bound" if self._gusts else f"{share} interval"
        axes.fill_between(x, lower, upper, color=_BLUE, alpha=0.3, linewidth=0, label=label)
        if len(faults := rows[rows[:, _FAULT] > 0]):
            x = self.clock.place(faults[:, _TIME])
            axes.plot(x, faults[:, _OBSERVED], "x", color="C6", label="not learned from", zorder=4)
        self._draw_alarms(axes, t, rows)
        if t[-1] > t[0]:
            axes.set_xlim(*self.clock.place(t[[0, -1]]))
        if self.clock is Clock.DATES:
            ticks = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
            axes.xaxis.set_major_locator(ticks)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]

    def _draw_alarms(self, axes: Axes, t: Floats, rows: Floats) -> None:
        """The limits, a bar along the top while an alarm stood, and a mark at each miss."""
        limits = [scores.limit for scores in self._scores.values()]
        # A spike that alarms ignore would flatten all the rest.
        top = np.fmax.reduce([*limits, *rows[:, [_MEASURED, _UPPER]].ravel(), 0.0])
        axes.set_ylim(np.array([-1.3 * _STRIP, 1.0]) * (1.15 * top or 1.0))
        if self._raised:
            edges = np.flatnonzero(np.diff(rows[:, _ALARM] > 0, prepend=False, append=False))
            starts, stops = self.clock.place(np.append(t, t[-1])[edges]).reshape(-1, 2).T
            place = axes.get_xaxis_transform()
            y, label = np.full(len(starts), 0.975), "alarm raised"
            axes.hlines(y, starts, stops, _RED, label=label, lw=6, capstyle="butt", transform=place)
        for scores in self._scores.values():
            axes.axhline(scores.limit, color=_RED, linestyle="--", linewidth=1, label="limit")
            if missed := [each for each in scores.own.missed if t[0] <= each <= t[-1]]:
                x, y = self.clock.place(np.array(missed)), np.full(len(missed), 0.92)
                axes.plot(x, y, "v", color="C1", markersize=4, label="missed", transform=place)

    def _draw_directions(self, left: Axes, right: Axes, site: _Site) -> None:
        directions = np.vectorize(bearing, otypes=[float])
        orientation = orient(self.task.axes, self.task.north_offset)
        for axes, rows in ((left, site.whole.bins()[2]), (right, site.storm)):
            with np.errstate(invalid="ignore"):
                measured = directions(rows[:, _U], rows[:, _V], *orientation)
            axes.plot(self.clock.place(rows[:, _TIME]), measured, ".", color=_INK, markersize=2)
            axes.set(ylim=(0, 360), yticks=range(0, 361, 90), yticklabels=list("NESWN"))
        if not self._gusts:
            x = self.clock.place(site.storm[:, _TIME] + self._ahead)
            right.plot(x, site.storm[:, _TO], ".", color=_BLUE, markersize=2)
        left.set_ylabel("wind from")
