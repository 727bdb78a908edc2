"""NMEA 0183: the wind of one kind of sentence from one talker, so that no two winds are mixed."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal, TypeAlias

import pynmea2
from pydantic import Field

from qstream.errors import RefusalError
from qstream.formats.payloads.payload import Fields, Parser, Payload, polar
from qstream.frame import Frame
from qstream.settings import Limits
from qstream.units import parse_unit

log = logging.getLogger(__name__)

Wind: TypeAlias = Literal["apparent", "true", "MWD", "MDA", "VWR", "VWT"]
"""The first two are the references R and T of the sentence MWV."""

_UNITS = {"N": parse_unit("knots"), "M": parse_unit("m/s"), "K": parse_unit("km/h")}
_UNITS["S"] = parse_unit("mph")
_PLACES = {"MWD": (0, 4), "MDA": (12, 16), "VWR": (0, 2), "VWT": (0, 2)}
"""The fields of the angle and of the first speed. Each speed is followed by its unit's letter."""
_DAY = 86400.0
_FRESH_SECONDS = 10.0
"""After this long with no new fix, samples are timed as they arrive."""
_PATIENCE = 50
"""So many sentences of other winds, with none of the chosen one, are worth a warning."""


def read_sentence(line: bytes) -> Any:
    """A line's sentence, or None if it is of a kind that has no use here.

    What stands before the last `$` is a logger's stamp, a tag block, or a line cut short.
    """
    _, start, text = line.decode("latin-1").rpartition("$")
    if not start and "!" in text:  # AIS.
        return None
    try:
        return pynmea2.parse(start + text, check=True)
    except pynmea2.ChecksumError:
        raise RefusalError("checksum", "a sentence's checksum is wrong or absent") from None
    except pynmea2.ParseError as error:
        if isinstance(error, pynmea2.SentenceTypeError):
            return None
        raise RefusalError("malformed", "not an NMEA sentence; is the baud rate right?") from None
    except LookupError:  # A maker's own sentence, with fewer fields than the library expects.
        return None


def wind_of(sentence: Any) -> str | None:
    """Which `Wind` a sentence has, if any."""
    kind = getattr(sentence, "sentence_type", None)
    if kind == "MWV":
        return {"R": "apparent", "T": "true"}.get(sentence.reference)
    return kind if kind in _PLACES else None


def read_wind(sentence: Any) -> Fields:
    """The sample in a sentence that has wind. It is missing unless its status says valid.

    >>> read_wind(read_sentence(b"$WIMWV,270,R,36.0,K,A*08"))
    {'speed': array([10.]), 'direction': array([270.])}
    """
    cells = [*sentence.data, *[""] * 20]
    if sentence.sentence_type == "MWV":
        # Gill's sensors can send their own status code in place of the letter.
        angle, speeds = cells[0], cells[2:4] if cells[4] in ("A", "00") else []
    else:
        at, first = _PLACES[sentence.sentence_type]
        angle, speeds = cells[at], cells[first : first + 6]
        if sentence.sentence_type.startswith("VW"):
            angle = {"R": angle, "L": f"-{angle}"}.get(cells[1], "")
    for speed, letter in zip(speeds[::2], speeds[1::2], strict=True):
        if speed and letter in _UNITS:
            return polar(speed, _UNITS[letter], angle)
    return polar("", _UNITS["M"], "")


class Fixes:
    """The time by one kind of sentence, since two may disagree. One with a date is preferred.

    A time with no date is taken to be within half a day of the last, or at first of `near`.
    """

    def __init__(self, near: float) -> None:
        self.t, self.near = math.nan, near
        self._kind, self._is_dated = "", False

    def take(self, sentence: Any) -> bool:
        """Whether the sentence moved the clock."""
        kind = getattr(sentence, "sentence_type", None)
        if kind not in ("ZDA", "RMC", "GGA", "GLL") or isinstance(sentence.timestamp, str | None):
            return False
        clock, midnight = sentence.timestamp, _date_of(sentence)
        if not self._kind or (midnight is not None and not self._is_dated):
            self._kind, self._is_dated = kind, midnight is not None
        if kind != self._kind:
            return False
        seconds = 3600 * clock.hour + 60 * clock.minute + clock.second + clock.microsecond / 1e6
        if midnight is None:
            midnight = _DAY * round((self.near - seconds) / _DAY)
        last, self.t = self.t, midnight + seconds
        self.near = self.t
        return bool(self.t != last)


def _date_of(sentence: Any) -> float | None:
    with suppress(AttributeError, TypeError, ValueError):
        date = sentence.datestamp
        return datetime(date.year, date.month, date.day, tzinfo=UTC).timestamp()
    return None


class Nmea(Payload):
    wind: Wind = "apparent"
    talker: str | None = Field(default=None, pattern="^[A-Z0-9]{2}$")
    """Otherwise the first that sends this wind."""
    has_coarse_times: ClassVar[bool] = True

    def parser(self, topic: str, limits: Limits) -> Parser:
        return _Listener(self, self.stream_of(topic, limits)).parse

    def shows_its_start(self, message: bytes) -> bool:
        return True


class _Listener:
    def __init__(self, settings: Nmea, stream: str) -> None:
        self._settings, self._stream = settings, stream
        self._talker = settings.talker
        self._others = 0
        self._fixes, self._fixed = Fixes(time.time()), -math.inf
        self._first_since_fix: float | None = None

    def parse(self, line: bytes, arrival: float) -> Iterator[Frame | RefusalError]:
        if line.count(b"$") > 1:
            yield RefusalError("cut_line", "a sentence was cut short by the next")
        sentence, wanted = read_sentence(line), self._settings.wind
        if self._fixes.take(sentence):
            self._fixed, self._first_since_fix = arrival, None
        if (wind := wind_of(sentence)) != wanted:
            self._others += wind is not None
            if wind and self._others == _PATIENCE:
                log.warning('%r has no %s wind; try wind = "%s"', self._stream, wanted, wind)
            raise RefusalError("filtered", "another sentence")
        self._others, self._talker = 0, self._talker or sentence.talker
        if sentence.talker != self._talker:
            raise RefusalError(
                "filtered" if self._settings.talker else "talker",
                f"both {self._talker} and {sentence.talker} send this wind; choose with `talker`",
            )
        yield Frame(self._stream, read_wind(sentence), t=self._time(arrival))

    def _time(self, arrival: float) -> float | None:
        """Samples that share a fix are as far apart as they arrived."""
        if arrival - self._fixed > _FRESH_SECONDS:
            self._fixes.near = time.time()
            return None
        if self._first_since_fix is None:
            self._first_since_fix = arrival
        return self._fixes.t + (arrival - self._first_since_fix)
