"""NMEA 0183: the wind of one kind of sentence from one talker, so that no two winds are mixed."""

import logging
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import pynmea2
from pydantic import Field

from qstream.errors import RefusalError
from qstream.formats.payloads.payload import Fields, Parser, Payload, polar
from qstream.formats.roles.units import parse_unit
from qstream.frame import Frame
from qstream.settings import Limits

log = logging.getLogger(__name__)

Wind: TypeAlias = Literal["apparent", "true", "MWD", "MDA", "VWR", "VWT"]
"""The first two are the references R and T of the sentence MWV."""

_UNITS = {"N": parse_unit("knots"), "M": parse_unit("m/s"), "K": parse_unit("km/h")}
_UNITS["S"] = parse_unit("mph")
_PLACES = {"MWD": (0, 4), "MDA": (12, 16), "VWR": (0, 2), "VWT": (0, 2)}
"""The fields of the angle and of the first speed. Each speed is followed by its unit's letter."""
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


class Nmea(Payload):
    wind: Wind = "apparent"
    talker: str | None = Field(default=None, pattern="^[A-Z0-9]{2}$")
    """Otherwise the first that sends this wind."""

    def parser(self, topic: str, limits: Limits) -> Parser:
        return _Listener(self, self.stream_of(topic, limits)).parse

    def shows_its_start(self, message: bytes) -> bool:
        return True


class _Listener:
    def __init__(self, settings: Nmea, stream: str) -> None:
        self._settings, self._stream = settings, stream
        self._talker = settings.talker
        self._others = 0

    def parse(self, line: bytes, _arrival: float) -> Iterator[Frame | RefusalError]:
        if line.count(b"$") > 1:
            yield RefusalError("cut_line", "a sentence was cut short by the next")
        sentence, wanted = read_sentence(line), self._settings.wind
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
        yield Frame(self._stream, read_wind(sentence))
