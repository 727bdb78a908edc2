"""How well an alarm did: the gusts that it missed, and the alarms that no gust followed."""

import math
from collections import Counter

import numpy as np

from qstream.toolkit import Array, Floats

_MOST_KEPT = 5000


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
