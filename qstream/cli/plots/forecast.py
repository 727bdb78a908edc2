"""Forecasts and their intervals beside what came: the whole record, and its end close up."""

from collections import deque
from typing import NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from qstream.arrays import Array, Floats
from qstream.cli.clock import Clock
from qstream.cli.plots.plot import Plot
from qstream.cli.plots.trace import Trace, broken
from qstream.cli.terminal import printable
from qstream.frame import Frame
from qstream.stages.counters import Flag
from qstream.stages.forecast import ForecastSettings
from qstream.stages.task import StageSettings, Task

_MOST_ROWS = 6
_CLOSE_HORIZONS, _FEWEST_CLOSE, _MOST_CLOSE = 6, 150, 20_000
_OBSERVED, _FORECAST, _ALARM = "0.25", "C0", "C3"


class _Series:
    """A whole series in outline, and its last rows in full."""

    def __init__(self) -> None:
        self.whole = Trace()
        self._last: deque[Floats] = deque()
        self._rows = 0

    def add(self, times: Floats, values: Array) -> None:
        self.whole.add(times, values)
        rows = np.column_stack([times[-_MOST_CLOSE:], values[-_MOST_CLOSE:]])
        self._last.append(rows)
        self._rows += len(rows)
        while self._rows - len(self._last[0]) >= _MOST_CLOSE:
            self._rows -= len(self._last.popleft())

    def last(self, rows: int) -> tuple[Floats, Floats]:
        last = np.concatenate(self._last)[-rows:]
        return last[:, 0], last[:, 1:]


class _Panel(NamedTuple):
    """What one row shows: a component at a site, or a site's gusts."""

    label: str
    observed: _Series
    issued: _Series
    """The columns are the lower bound, the forecast and the upper bound."""


class ForecastPlot(Plot):
    def __init__(self, settings: StageSettings, clock: Clock) -> None:
        super().__init__(settings, clock)
        self._stage = cast(ForecastSettings, settings)
        self._gusts = self._stage.target == "gust"
        self._panels: dict[tuple[int, int], _Panel] = {}
        """By site and component."""
        self._shown: list[tuple[int, int]] = []

    @property
    def rows(self) -> int:
        return max(len(self._shown), 1 + self._gusts)

    def observe(self, frame: Frame) -> None:
        ring = self.settings.ring
        site = ring.index(frame.stream) if ring else 0
        if not self._gusts and site < _MOST_ROWS:
            wind = frame.fields[self._stage.input].reshape(len(frame), -1)
            for component in range(wind.shape[1]):
                self._panel(site, component).observed.add(frame.times(), wind[:, component])

    def add(self, result: Frame) -> None:
        fields, sites = result.fields, len(self.settings.ring) or 1
        shape = len(result), sites, -1
        names = "forecast" if self._gusts else "lower", "forecast", "upper"
        bands = np.stack([fields[name].reshape(shape) for name in names], axis=-1)
        bands[fields["flag"].reshape(shape[:2]) & (Flag.WARMING_UP | Flag.MISSING) != 0] = np.nan
        self._shown = [(s, c) for s in range(sites) for c in range(bands.shape[2])][:_MOST_ROWS]
        for site, component in self._shown:
            panel = self._panel(site, component)
            panel.issued.add(fields["valid_time"], bands[:, site, component])
            if self._gusts:
                panel.observed.add(result.times(), fields["peak"].reshape(shape[:2])[:, site])

    def draw(self, figure: SubFigure, task: Task) -> None:
        if not self._shown:
            return
        horizon = int(task.summary()["horizon"])
        close = min(max(_CLOSE_HORIZONS * horizon, _FEWEST_CLOSE), _MOST_CLOSE)
        grid = figure.subplots(
            len(self._shown), 2, sharex="col", squeeze=False, width_ratios=(3, 2)
        )
        for (left, right), place in zip(grid, self._shown, strict=True):
            panel = self._panels[place]
            left.set_ylabel(panel.label, parse_math=False)
            self._draw_whole(left, panel)
            self._draw_end(right, panel, close, horizon)
        grid[0, 0].set_title("The whole record", loc="left")
        grid[0, 1].set_title(f"Its end, as forecast {horizon:,} samples before", loc="left")
        for axes in grid[-1]:
            self.clock.label(axes)
        handles, labels = grid[0, 1].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)

    def _panel(self, site: int, component: int) -> _Panel:
        if (site, component) not in self._panels:
            label = "peak gust" if self._gusts else f"component {component}"
            if self.settings.ring:
                label = f"{printable(self.settings.ring[site])[-24:]}\n{label}"
            self._panels[site, component] = _Panel(f"{label} (m/s)", _Series(), _Series())
        return self._panels[site, component]

    def _draw_whole(self, axes: Axes, panel: _Panel) -> None:
        t, low, mean, high = panel.issued.whole.bins()
        self._draw_issued(axes, t, low[:, 0], mean[:, 1], high[:, 2])
        panel.observed.whole.draw(axes, self.clock, color=_OBSERVED, linewidth=0.6)
        if np.isfinite(mean).any():  # A spike would flatten all the rest.
            least, most = np.nanmin(low), np.nanmax(high)
            bottom, top = axes.get_ylim()
            room = (most - least) / 2
            if room:
                axes.set_ylim(max(bottom, least - room), min(top, most + room))

    def _draw_end(self, axes: Axes, panel: _Panel, rows: int, horizon: int) -> None:
        if panel.observed.whole.columns:
            t, values = panel.observed.last(rows)
            label = "observed, over the horizon before" if self._gusts else "observed"
            axes.plot(*broken(self.clock, t, values[:, 0]), color=_OBSERVED, label=label, zorder=3)
        t, bands = panel.issued.last(rows + horizon)
        self._draw_issued(axes, t, *bands.T)

    def _draw_issued(self, axes: Axes, t: Floats, *bands: Floats) -> None:
        x, lower, forecast, upper = broken(self.clock, t, *bands)
        bound = f"{100 * self._stage.coverage:g}% {'upper bound' if self._gusts else 'interval'}"
        axes.plot(x, forecast, color=_FORECAST, label="forecast")
        axes.fill_between(x, lower, upper, color=_FORECAST, alpha=0.25, linewidth=0, label=bound)
        for alarm in self.settings.alarms.values() if self._gusts else ():
            if alarm.field in ("forecast", "upper"):
                axes.axhline(alarm.threshold, color=_ALARM, linestyle="--", label="alarm")
