"""What a replay reports of a forecast: its scores at each horizon, and how its alarms did."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from qstream.tasks.forecast.intervals import BASELINE, COVERED, ERROR, SQUARED
from qstream.tasks.forecast.measure import GUST, SPEED
from qstream.tasks.forecast.settings import write_duration
from qstream.toolkit import (
    RAISED,
    UNKNOWN,
    Array,
    Figure,
    Flag,
    Floats,
    Frame,
    Span,
    Stream,
    Summary,
    alarms_of,
)

if TYPE_CHECKING:
    from qstream.tasks.forecast.task import Forecast


_MOST_KEPT = 5000

_FALSE_START = Flag.RESET | Flag.WARMING_UP
_TOTALS = 7
_SHARES = (0.7, 0.8, 0.9, 1.0)
"""Of a limit: the triggers that are tried."""
_CHANCES = (0.02, 0.05, 0.1, 0.2, 0.5)
_CLOSE_HORIZONS, _FEWEST_CLOSE, _MOST_CLOSE = 4, 75, 10_000
"""A close-up reaches so many horizons, or samples, to each side of the peak."""
_SCORES = (
    "gusts {gusts}, misses {misses}, alarms {alarms}, false alarms {false_alarms}, "
    "hours stopped {hours_raised:,.2f}, hours unknown {hours_unknown:,.2f}"
)


class Verification:
    """Compares an alarm with the measured values past a limit, in bounded memory.

    Such values form one episode until a whole horizon has passed without one. An episode is missed
    unless the alarm stood raised at some time in the horizon before it began. An alarm is false
    if no such value came while it stood or within a horizon afterwards.
    """

    def __init__(self) -> None:
        self._counts = dict.fromkeys(("gusts", "misses", "alarms", "false_alarms"), 0)
        self.missed: list[float] = []
        """When the first missed episodes began."""
        self._leads: Counter[float] = Counter()
        self._last_gust, self._now, self._seconds = -math.inf, -math.inf, 0.0
        self._spans = np.empty((0, 3))
        """When each recent alarm rose and fell (∞ while it stands), and whether a gust came."""

    def add(
        self, gusts: Floats, times: Floats, raised: Array, now: float, horizon: float, slack: float
    ) -> None:
        """Take the times of gusts, and whether the alarm was raised from each of `times` on.

        Times that differ by less than the `slack` are the same.
        """
        spans, self._now = self._spans, now
        standing = bool(len(spans) and spans[-1, 1] == math.inf)
        changes = times[np.diff(raised, prepend=standing)]
        if standing and len(changes):
            spans[-1, 1], changes = changes[0], changes[1:]
        fresh = np.append(changes, [math.inf] * (len(changes) % 2)).reshape(-1, 2)
        spans = np.concatenate([spans, np.pad(fresh, ((0, 0), (0, 1)))])
        rose, fell, proved = spans.T
        self._counts["alarms"] += len(fresh)

        if len(gusts):
            starts = gusts[np.diff(gusts, prepend=self._last_gust) > horizon + slack]
            self._last_gust = gusts[-1]
            before = np.searchsorted(rose, starts - slack) - 1
            warned = starts < np.append(fell, -math.inf)[before] + horizon - slack
            # An alarm that had fallen is raised again by the gust itself, which gives no lead.
            stood = starts < fell[before] + slack if len(spans) else warned
            leads = np.where(stood[warned], starts[warned] - rose[before[warned]], 0.0)
            self._leads.update(float(f"{lead:.3g}") for lead in leads)
            self._counts["gusts"] += len(starts)
            self._counts["misses"] += int(np.sum(~warned))
            self.missed += starts[~warned][: _MOST_KEPT - len(self.missed)].tolist()
            first, last = np.searchsorted(gusts, [rose - slack, fell + horizon + slack])
            proved += last > first
        over = fell + horizon - slack <= now
        self._counts["false_alarms"] += int(np.sum(over & (proved == 0)))
        self._seconds += float(np.sum(fell[over] - rose[over]))
        self._spans = spans[~over]

    def scores(self) -> dict[str, float]:
        """The counts so far, in which an alarm whose horizon has not yet passed is not false; the
        median seconds by which the warned episodes were warned; and the hours that alarms stood."""
        rose, fell, _ = self._spans.T
        seconds = self._seconds + float(np.sum(np.minimum(fell, self._now) - rose))
        leads = sorted(self._leads)
        ranks = np.cumsum([self._leads[lead] for lead in leads])
        lead = leads[np.searchsorted(ranks, ranks[-1] / 2)] if leads else math.nan
        return {**self._counts, "median_lead": lead, "hours_raised": seconds / 3600}


class ForecastSummary(Summary):
    def __init__(self, task: "Forecast") -> None:
        self._task, self._gusts = task, task.target == "gust"
        self._sums: Floats | None = None
        """By node, series and horizon: the `_totals` so far."""
        self._dt = self._step = math.nan
        """The interval that results state, and that between their last two rows."""
        self._peak = -math.inf, math.nan
        """The highest measured wind, and its time."""
        self._alarms = {name: AlarmScores.of(task, name) for name in task.alarms}

    def add(self, results: Frame, alarms: dict[str, Frame], events: Frame | None) -> None:
        if not len(results):
            return
        self._dt, t = results.dt or self._dt, results.times()
        self._step = t[-1] - t[-2] if len(t) > 1 else self._step
        scores, flag = results.fields["scores"], results.fields["flag"].reshape(len(results), -1)
        if self._sums is None:
            self._sums = np.zeros((*scores.shape[1:-1], _TOTALS))
        for node, sums in enumerate(self._sums):
            first = 0
            if len(starts := np.flatnonzero(flag[:, node] & _FALSE_START == _FALSE_START)):
                first, sums[:] = starts[-1], 0.0  # A spike among the first samples undoes them.
            for track in np.ndindex(sums.shape[:-1]):
                sums[track] += _totals(scores[first:, node].transpose(1, 2, 3, 0)[track])
        measured = _worst(results.fields["measured_gust" if self._gusts else "measured_speed"])
        row = np.argmax(np.nan_to_num(measured, nan=-math.inf))
        if measured[row] > self._peak[0]:
            self._peak = measured[row], t[row]
        for name, alarm in self._alarms.items():
            if alarm:
                alarm.add(results, measured, alarms.get(name))

    def figures(self, stream: Stream, node: int | None) -> Iterator[Figure]:
        horizons, task = stream.layout.horizons, self._task
        if self._sums is None:
            return
        sums = self._sums.sum(axis=0) if node is None else self._sums[node]
        speeds = [_score(each) for each in sums[0 if self._gusts else 1]]
        main = _score(sums[0, 0]) if sums[0, 0, 0] else speeds[0]
        readings = stream.state.screens["readings"].sum(axis=0)
        if self._gusts and stream.layout.slow and readings[SPEED] and not readings[GUST]:
            yield Figure("refusal", task.no_gusts(self._dt))
        if not self._gusts and readings[GUST] and not readings[SPEED]:
            yield Figure("refusal", "the samples have gusts but no speed: make `target` the gust")

        remarks = list(task.remarks(Frame("", {}, dt=self._dt if self._dt > 0 else None)))
        yield Figure("horizon", horizons[0])
        yield Figure("ahead", say_horizon(horizons[0], self._dt), "s")
        yield Figure("skill", main["skill"], ".4f")
        if not self._gusts:
            yield Figure("speed_skill", speeds[0]["skill"], ".4f")
        yield Figure("coverage", main["coverage"], ".1%")
        if remarks:
            yield Figure("remarks", remarks, text="\n".join(remarks))
        rows = [
            {"horizon": horizon, "seconds": horizon * self._dt, **scores}
            for horizon, scores in zip(horizons, speeds, strict=True)
        ]
        cells = [
            [
                say_horizon(row["horizon"], self._dt),
                *(_cell(row[key], form) for key, form in _FORMS.items()),
            ]
            for row in rows
        ]
        head = [
            "peak gust within" if self._gusts else "speed in",
            "skill",
            "MAE",
            "bias",
            "coverage",
        ]
        yield Figure("horizons", rows, text=_table([head, *cells]))

    def alarm_figures(self, name: str) -> Iterator[Figure]:
        if alarm := self._alarms.get(name):
            yield from alarm.figures()

    def spans(self, stream: Stream) -> Iterator[Span]:
        for name, alarm in self._alarms.items():
            yield from (
                Span(f"missed by {name}", t, t) for t in (alarm.own.missed if alarm else ())
            )

    def focus(self, stream: Stream) -> Span | None:
        samples = min(max(_CLOSE_HORIZONS * stream.layout.horizons[0], _FEWEST_CLOSE), _MOST_CLOSE)
        t, reach = self._peak[1], samples * (self._dt if self._dt > 0 else self._step)
        return None if math.isnan(t + reach) else Span("The worst storm", t - reach, t + reach)


class AlarmScores:
    """An alarm against its limit, beside the other triggers that could have guarded that limit."""

    def __init__(self, task: "Forecast", limit: float, column: int | None) -> None:
        self.limit, self._column = limit, column
        self.own = Verification()
        bound = "upper" if task.target == "gust" else "speed_upper"
        triggers = [(field, share * limit) for field in (bound, "recent peak") for share in _SHARES]
        self._level = next(
            (k for k, each in enumerate(task.speeds) if math.isclose(each, limit)), None
        )
        triggers += [("probability", each) for each in _CHANCES if self._level is not None]
        self._trials = {trigger: Verification() for trigger in triggers}
        self._recent: dict[float, float] = {}
        """For each trigger on the recent peak, when it was last passed."""
        self._raised = dict.fromkeys(triggers, False)
        self._is_unknown, self._seconds_unknown, self._now = False, 0.0, math.nan

    @classmethod
    def of(cls, task: "Forecast", name: str) -> "AlarmScores | None":
        """None for an alarm that guards no upper limit on the wind."""
        alarm = task.alarms[name]
        evidence, column = alarms_of(task)[name], alarm.component
        if alarm.above is None or not evidence.measured:
            return None
        if evidence.field != "probability":
            same = (evidence.measured == "measured_gust") == (task.target == "gust")
            return cls(task, evidence.threshold, column) if same else None
        if column is None:
            return cls(task, min(task.speeds), None)
        return cls(task, task.speeds[column % len(task.levels)], column // len(task.levels))

    def add(self, results: Frame, measured: Floats, changes: Frame | None) -> None:
        """`measured` is each row's highest measured value."""
        t = results.times()
        spans = results.fields["valid_time"].reshape(len(t), -1)[-1] - t[-1]
        column = int(np.argmax(spans)) if self._column is None else self._column
        horizon, slack = float(np.nan_to_num(spans[column])), (results.dt or 1e-3) / 4
        gusts = t[measured > self.limit]
        times, states = (changes.times(), changes.fields["state"]) if changes else (t[:0], t[:0])
        self.own.add(gusts, times, states == RAISED, t[-1], horizon, slack)

        if math.isnan(self._now):  # While a stage warms up, its alarm has had no event.
            is_warming_up = np.any(results.fields["flag"][0] & Flag.WARMING_UP)
            self._now, self._is_unknown = t[0], bool(is_warming_up)
        unknown = np.append(self._is_unknown, states == UNKNOWN)
        self._seconds_unknown += float(np.diff(np.r_[self._now, times, t[-1]])[unknown].sum())
        self._is_unknown, self._now = bool(unknown[-1]), t[-1]
        # Where the alarm was unknown, so would any trigger have been.
        known = ~unknown[np.searchsorted(times, t, side="right")]
        when = np.concatenate([t, lapses := times[unknown[1:]]])
        order = np.argsort(when, kind="stable")
        for (field, level), trial in self._trials.items():
            if field == "recent peak":
                raised = self._by_recent_peak(level, t, measured, horizon - slack)
            else:
                values = self._forecasts(results, field, column, len(spans))
                raised = self._by_forecast(field, level, values, measured)
            raised = np.append(raised & known, np.zeros(len(lapses), bool))
            trial.add(gusts, when[order], raised[order], t[-1], horizon, slack)

    def _by_recent_peak(self, level: float, t: Floats, measured: Floats, hold: float) -> Array:
        passed = np.where(measured > level, t, self._recent.get(level, -math.inf))
        passed = np.maximum.accumulate(passed)
        self._recent[level] = passed[-1]
        return np.asarray(t - passed < hold)

    def _forecasts(self, results: Frame, field: str, column: int, horizons: int) -> Floats:
        """Each row's highest usable value at one horizon."""
        flags = results.fields["flag"].reshape(len(results), -1)
        values = results.fields[field].reshape(*flags.shape, horizons, -1)[:, :, column]
        values = values[..., self._level if field == "probability" else 0]
        return _worst(np.where(flags & ~Flag.BAD_VANE == 0, values, np.nan))

    def _by_forecast(self, field: str, level: float, values: Floats, measured: Floats) -> Array:
        past = (values > level) | (measured > (self.limit if field == "probability" else level))
        # Without evidence, an alarm stays as it was.
        rows = np.where(past | np.isfinite(values), np.arange(len(values)), -1)
        raised: Array = np.append(past, self._raised[field, level])[np.maximum.accumulate(rows)]
        self._raised[field, level] = raised[-1]
        return raised

    def figures(self) -> Iterator[Figure]:
        scores = self.own.scores() | {"hours_unknown": self._seconds_unknown / 3600}
        for name, value in scores.items():
            yield Figure(name, value, text=_SCORES.format_map(scores) if name == "gusts" else "")
        rows: list[dict[str, Any]] = [
            {"field": field, "above": level, **trial.scores()}
            for (field, level), trial in self._trials.items()
        ]
        labelled = {"this alarm, as it is set": scores}
        labelled |= {f"{row['field']} above {row['above']:.3g}": row for row in rows}
        cells = [
            [
                label,
                *(f"{row[key]:,}" for key in ("alarms", "misses", "false_alarms")),
                _say_lead(row["median_lead"]),
                f"{row['hours_raised']:,.2f}",
            ]
            for label, row in labelled.items()
        ]
        head = [
            f"to guard {self.limit:.3g} m/s",
            "alarms",
            "misses",
            "false alarms",
            "median lead",
            "hours stopped",
        ]
        yield Figure("triggers", rows, text=_table([head, *cells]) if scores["gusts"] else "")


_FORMS = {"skill": ".4f", "mae": ".3f", "bias": "+.3f", "coverage": ".1%"}


def say_horizon(samples: int, dt: float) -> str:
    return write_duration(samples * dt) if dt > 0 else f"{samples:,} sample{'s' * (samples > 1)}"


def _say_lead(seconds: float) -> str:
    if math.isnan(seconds):
        return "-"
    return f"{seconds / 3600:.1f} h" if seconds > 7200 else write_duration(seconds)


def _totals(scores: Floats) -> tuple[float, ...]:
    """The last is the squared error where persistence had a forecast to compare it with."""
    known = ~np.isnan(scores[ERROR])
    error, squared, covered = (scores[each][known] for each in (ERROR, SQUARED, COVERED))
    compared = ~np.isnan(scores[BASELINE])
    terms = known, error, np.abs(error), squared, covered
    return tuple(map(np.sum, (*terms, scores[BASELINE][compared], scores[SQUARED][compared])))


def _score(sums: Floats) -> dict[str, float]:
    count, error, size, squared, covered, baseline, compared = sums.tolist()
    count = count or math.nan
    skill = 1.0 - compared / baseline if baseline else math.nan
    means = {"mse": squared, "mae": size, "bias": -error, "coverage": covered}
    return {"skill": skill} | {name: total / count for name, total in means.items()}


def _worst(values: Array) -> Floats:
    """The greatest value in each row, or NaN."""
    return np.asarray(np.fmax.reduce(values.reshape(len(values), -1), axis=1))


def _cell(value: float, form: str) -> str:
    return format(value, form) if math.isfinite(value) else "-"


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(line) for line in lines)
