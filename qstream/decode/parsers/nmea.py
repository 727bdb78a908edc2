"""NMEA 0183: the wind of one kind of sentence, with a stream for each talker that sends it."""

import math
import operator
import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache, reduce
from typing import Literal, TypeAlias, get_args

import numpy as np
from pydantic import Field, model_validator

from qstream.core.arrays import Floats
from qstream.core.errors import RefusalError
from qstream.core.settings import SECOND_SENSOR, Limits
from qstream.core.units import parse_unit
from qstream.decode.mapping.header import Header
from qstream.decode.options import parse_zone
from qstream.decode.parsers.payload import Outcome, Parser, Payload, Row, Warn
from qstream.decode.parsers.sonics import in_metres
from qstream.decode.roles.layouts import GILL_SOUND
from qstream.decode.roles.names import Heading

FIXES = {"ZDA": 0, "RMC": 0, "GGA": 0, "GLL": 4}
"""The sentences that tell the time, each with the field that has it."""
_DAY = 86400.0
_ROLLOVER = 1024 * 7 * _DAY
_FIRST_YEAR = 1990
"""A receiver that has no fix counts from the start of 1980."""
_FRESH_SECONDS = 10.0
"""After this long with no new fix, samples are timed as they arrive."""
_TIME_OF_DAY = re.compile(r"([01]\d|2[0-3])([0-5]\d)([0-6]\d(?:\.\d{1,9})?)\.?", re.ASCII)

WindKind: TypeAlias = Literal["apparent", "true", "MWD", "MDA", "VWR", "VWT"]
"""In order of preference. The first two are the references R and T of the sentence MWV."""
WINDS: tuple[str, ...] = get_args(WindKind)

_UNIT_NAMES = {"N": "knots", "M": "m/s", "K": "km/h", "S": "mph"}
_UNITS = {letter: parse_unit(name) for letter, name in _UNIT_NAMES.items()}
_PLACES = {"MWD": (0, 4), "MDA": (12, 16), "VWR": (0, 2), "VWT": (0, 2)}
"""The fields of the angle and of the first speed. Each speed is followed by its unit's letter."""
_REFERENCES = {"R": "apparent", "T": "true"}
_VALID = ("A", "", *GILL_SOUND)
"""Older sensors send no status, and Gill's can send their own code."""
_SENTENCE = re.compile(rb"([0-9A-Z]{3,12}(?:,[^*]*+)?+)(?:\*([0-9A-Fa-f]{2}))?+\s*+")
_STAMP = re.compile(
    rb"(?:^|[\\,]c:)(\d{10})(\d{3}|\.\d{1,9})?(?!\d)|\d{4}-\d\d-\d\d[T ][-+:.\dZ]{5,30}"
)
_LONGEST_PREFIX = 200
_SENTENCES_TO_CHOOSE = 4
"""So many of one wind, with none of the preferred one, show that it is not sent."""
_MOST_TALKERS = 16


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


class Nmea(Payload):
    """NMEA 0183. Times come from a stamp before the `$`, a recent GPS fix, or else arrival."""

    wind: WindKind | None = None
    """The one wind to read: `apparent` or `true` (MWV), `VWR`, `VWT`, `MWD` or `MDA`. By default
    the first of these that is sent. Only the last two are measured from true north."""
    talker: str | None = Field(default=None, pattern="^[A-Z0-9]{2}$")
    """Read only this talker, such as `"WI"`; otherwise each is a stream."""
    checksum: Literal["required", "optional"] = "required"
    """`optional` reads sentences that lack the `required` checksum."""
    timezone: str = "UTC"
    """For a logger's stamps that state no zone."""

    @model_validator(mode="after")
    def _check_zone(self) -> "Nmea":
        parse_zone(self.timezone)
        return self

    def parser(self, limits: Limits, warn: Warn) -> "NmeaParser":
        return NmeaParser(self, warn, Fixes(warn))

    def shows_its_start(self, message: bytes) -> bool:
        return True


@lru_cache
def header_of(wind: str) -> Header:
    columns = Heading(f"{wind}_wind_speed", "m/s"), Heading(f"{wind}_wind_direction", "deg")
    return Header((*columns, Heading("time")), kind="wind", is_converted=True, fix_column=2)


class NmeaParser(Parser):
    def __init__(self, settings: Nmea, warn: Warn, fixes: Fixes) -> None:
        self._settings, self._warn = settings, warn
        self.wind: str | None = settings.wind
        self.heard: set[str] = set()
        self.fixes = fixes
        self._undecided: list[tuple[str, str, str, list[float | str]]] = []
        """The kind, talker, topic and cells of each wind that came before one was chosen."""
        self._talkers: list[str] = []

    @property
    def unfinished(self) -> int:
        return len(self._undecided)

    def parse(self, topic: str, message: bytes, arrival: float) -> Iterator[Outcome]:
        # Before the last $ is a logger's stamp, a tag block, or a sentence that was cut short.
        before, start, sentence = message.rpartition(b"$")
        if not start and b"!" in sentence:
            raise RefusalError("filtered", "an AIS sentence")
        if b"$" in before:
            yield RefusalError("cut_line", "a sentence was cut short by the next")
        address, *cells = self._check(sentence if start else b"").split(",")
        talker, kind = address[:2], address[2:]
        if kind in FIXES:
            self.fixes.take(address, cells, arrival)
        wind = _REFERENCES.get(cells[1]) if kind == "MWV" and cells[1:] else kind
        if wind not in WINDS:
            raise RefusalError("filtered", "a sentence with no wind")
        if self._settings.talker not in (None, talker):
            raise RefusalError("filtered", f"a sentence of the talker {talker}")
        self.heard.add(wind)
        if wind != self.wind and not self._may_choose(wind):
            raise RefusalError("filtered", f'a sentence for wind = "{wind}"')
        stamp = self._stamp(before[-_LONGEST_PREFIX:]) if before else math.nan
        values: list[float | str] = [
            *self._read(kind, cells),
            self.fixes.time_of(talker, stamp, arrival),
        ]
        if wind == self.wind:
            yield self._row(talker, topic, values)
        else:
            self._undecided.append((wind, talker, topic, values))
            yield from self._choose(wind)

    def _check(self, sentence: bytes) -> str:
        if not (match := _SENTENCE.fullmatch(sentence)):
            raise RefusalError("malformed", "not an NMEA sentence; is the baud rate right?")
        if match[2] is None and self._settings.checksum == "required":
            raise RefusalError("checksum", 'a sentence has no checksum; see checksum = "optional"')
        if match[2] and reduce(operator.xor, match[1]) != int(match[2], 16):
            raise RefusalError("checksum", "a sentence's checksum is wrong")
        return match[1].decode("latin-1").rstrip()

    def _may_choose(self, wind: str) -> bool:
        is_preferred = self.wind is None or WINDS.index(wind) < WINDS.index(self.wind)
        return self._settings.wind is None and is_preferred

    def _choose(self, wind: str) -> Iterator[Outcome]:
        kinds = [kind for kind, *_ in self._undecided]
        if wind != WINDS[0] and kinds.count(wind) < _SENTENCES_TO_CHOOSE:
            return
        before, self.wind = self.wind, min(kinds, key=WINDS.index)
        if before or self.wind != WINDS[0]:
            self._warn(f"the wind that is read is {self.wind!r}; to choose another, set `wind`")
        waiting, self._undecided, self._talkers = self._undecided, [], []
        for kind, talker, topic, values in waiting:
            if kind == self.wind:
                yield self._row(talker, topic, values)
            else:
                yield RefusalError("filtered", f'a sentence for wind = "{kind}"')

    def _row(self, talker: str, topic: str, values: list[float | str]) -> Row:
        if talker not in self._talkers:
            if len(self._talkers) == _MOST_TALKERS:
                raise RefusalError("talker", f"over {_MOST_TALKERS} talkers send this wind")
            self._talkers.append(talker)
        stream = self._settings.stream.replace("{topic}", topic)
        if talker != self._talkers[0]:
            stream += SECOND_SENSOR + talker
        return header_of(self.wind), stream, values

    def _read(self, kind: str, cells: list[str]) -> tuple[float, str]:
        """A speed in m/s, and an angle."""
        cells = [*cells, *[""] * 20]
        if kind == "MWV":
            angle, speeds = cells[0], cells[2:4]
            if cells[4] not in _VALID:
                self._warn("a sensor says that its wind is not valid, so those samples are missing")
                return math.nan, ""
        else:
            at, first = _PLACES[kind]
            angle, speeds = cells[at], cells[first : first + 6]
            if kind.startswith("VW"):
                angle = {"R": angle, "L": f"-{angle}"}.get(cells[1], "")
        for speed, letter in zip(speeds[::2], speeds[1::2], strict=True):
            if speed and letter in _UNITS:
                return in_metres(speed, _UNITS[letter]), angle
        self._warn("a wind's sentence has no speed in a known unit, so its sample is missing")
        return math.nan, ""

    def _stamp(self, prefix: bytes) -> float:
        """The time that a logger or a tag block put before a sentence."""
        if not (match := _STAMP.search(prefix)):
            return math.nan
        if match[1]:
            return float(match[1] + b"." + (match[2] or b"0").lstrip(b"."))
        try:
            stamp = datetime.fromisoformat(match[0].decode().rstrip(":-"))
        except ValueError:
            return math.nan
        return stamp.replace(tzinfo=stamp.tzinfo or parse_zone(self._settings.timezone)).timestamp()
