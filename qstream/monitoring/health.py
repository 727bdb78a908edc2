"""How well a stage is doing on a stream of late, for the page's overview and the archive."""

import math
from statistics import fmean

from qstream.engine.group import Group

_RECENT_SECONDS, _RECENT_SAMPLES = 30.0, 20


class Health:
    def __init__(self) -> None:
        self.mse = self.msd = math.nan
        """In dB, of the mean over the nodes."""
        self.skill = math.nan
        self.dropped = 0.0
        """The share of recent samples that were dropped, or never arrived."""
        self._older = self._newer = -math.inf, 0, 0
        """A time, and the samples that were due and that were dropped by then."""

    def update(self, group: Group, now: float) -> None:
        gauges, reports = group.gauges(), list(group.reports())
        self.mse = decibels(_mean([each.recent_mse for each in reports if each.scored]))
        self.msd = decibels(_mean([each.value for each in gauges if each.name == "msd"]))
        self.skill = _mean([each.value for each in gauges if each.name == "forecast_skill"])

        due = sum(each.received + each.lost for each in reports)
        dropped = sum(sum(each.dropped.values()) + each.lost for each in reports)
        self.dropped = (dropped - self._older[2]) / max(due - self._older[1], _RECENT_SAMPLES)
        if now > self._newer[0] + _RECENT_SECONDS and due >= self._newer[1] + _RECENT_SAMPLES:
            self._older, self._newer = self._newer, (now, due, dropped)


def _mean(values: list[float]) -> float:
    return fmean(values) if values else math.nan


def decibels(power: float | None) -> float:
    return 10 * math.log10(power) if power and power > 0 else math.nan
