"""The time in NMEA 0183: that of one satellite receiver's fixes, or of a logger's stamps."""

import math
import re
import time
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from qstream.arrays import Floats
from qstream.formats.payloads.payload import Warn

FIXES = {"ZDA": 0, "RMC": 0, "GGA": 0, "GLL": 4}
"""The sentences that tell the time, each with the field that has it."""
_DAY = 86400.0
_ROLLOVER = 1024 * 7 * _DAY
_FIRST_YEAR = 1990
"""A receiver that has no fix counts from the start of 1980."""
_FRESH_SECONDS = 10.0
"""After this long with no new fix, samples are timed as they arrive."""
_TIME_OF_DAY = re.compile(r"([01]\d|2[0-3])([0-5]\d)([0-6]\d(?:\.\d{1,9})?)\.?", re.ASCII)


class Fixes:
    """Follows one talker's one kind of sentence, since two may disagree.

    One with a date is preferred, and of two whose dates conflict, the nearer to the present. A time
    with no date is taken to be within half a day of the last, or at first of `near`.
    """

    def __init__(self, warn: Warn, near: float | None = None) -> None:
        self.t, self.near, self._warn = math.nan, near, warn
        self._clock, self._is_dated = "", False
        self._void: set[str] = set()
        """The talkers that have no fix. A ZDA has no status of its own."""
        self._fixed = -math.inf
        self._first_since_fix: dict[str, float] = {}
        """The arrival of each talker's first sample."""

    def take(self, address: str, cells: list[str], arrival: float) -> None:
        talker, kind, cells = address[:2], address[2:], [*cells, *[""] * 9]
        if kind != "ZDA":
            is_void = {"RMC": cells[1] == "V", "GLL": cells[5] == "V", "GGA": cells[5] == "0"}[kind]
            (self._void.add if is_void else self._void.discard)(talker)
        if talker in self._void or not (match := _TIME_OF_DAY.fullmatch(cells[FIXES[kind]])):
            return
        t, midnight = 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3]), None
        if kind == "RMC":
            midnight = _midnight(cells[8][:2], cells[8][2:4], cells[8][4:])
        elif kind == "ZDA":
            midnight = _midnight(*cells[1:4])
        if midnight is None:
            t += _DAY * round(((time.time() if self.near is None else self.near) - t) / _DAY)
        elif not self._is_believable(t := t + midnight):
            return
        if address != self._clock and self._is_better(t, midnight is not None, arrival):
            self._clock, self._is_dated = address, midnight is not None
        if address == self._clock and t != self.t:
            self.t = self.near = t
            self._fixed, self._first_since_fix = arrival, {}

    def _is_believable(self, t: float) -> bool:
        behind = time.time() - t
        if behind > _ROLLOVER / 2 and abs(behind - _ROLLOVER * round(behind / _ROLLOVER)) < _DAY:
            self._warn("a receiver's date is 1,024 weeks behind, so its times are not used")
            return False
        return t >= (_FIRST_YEAR - 1970) * 365.25 * _DAY

    def _is_better(self, t: float, is_dated: bool, arrival: float) -> bool:
        if is_dated and self._is_dated and abs(t - self.t) > _DAY:
            self._warn("two receivers' dates conflict, so the one nearer to today is used")
            return _is_likelier(t, self.t)
        has_stopped = arrival - self._fixed > _FRESH_SECONDS or t - self.t > 30 * _FRESH_SECONDS
        return not self._clock or is_dated > self._is_dated or (has_stopped and self.t > 0)

    def time_of(self, talker: str, stamp: float, arrival: float) -> float:
        """That of a sample on a line with a logger's `stamp`. Either may be NaN."""
        if arrival - self._fixed > _FRESH_SECONDS:
            return stamp
        # Samples that share a fix are as far apart as they arrived.
        t = self.t + (arrival - self._first_since_fix.setdefault(talker, arrival))
        if abs(stamp - t) <= _FRESH_SECONDS:  # They agree, and the stamp is finer.
            return stamp
        is_other_day = abs(stamp - t) > _DAY and _is_likelier(stamp, t)
        return stamp if is_other_day or (not self._is_dated and not math.isnan(stamp)) else t

    def rewound(self, warn: Warn) -> "Fixes":
        """With the clock that was chosen, to read the same log from its start."""
        fixes = Fixes(warn, self.near)
        fixes._clock, fixes._is_dated = self._clock, self._is_dated
        return fixes


def _is_likelier(t: float, other: float) -> bool:
    return abs(t - time.time()) < abs(other - time.time())


@lru_cache(64)
def _midnight(day: str, month: str, year: str) -> float | None:
    try:
        century = 0 if len(year) == 4 else 1900 if int(year) >= 70 else 2000
        return datetime(century + int(year), int(month), int(day), tzinfo=UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def backdate(times: Floats) -> None:
    """Give the rows before the first fix the pace of those after it."""
    known = np.flatnonzero(~np.isnan(times))
    if len(known) > 1 and (first := known[0]):
        step = (times[known[-1]] - times[first]) / (known[-1] - first)
        times[:first] = times[first] - step * np.arange(first, 0, -1)
