"""The lines of Gill's and Young's sonic anemometers, which have a checksum and a status."""

import math
import operator
import re
from collections.abc import Iterator
from functools import cache, reduce

from qstream.core.errors import RefusalError
from qstream.core.settings import SECOND_SENSOR
from qstream.core.units import METRES_A_SECOND, Unit, parse_unit
from qstream.decode.mapping.header import Header
from qstream.decode.parsers.payload import Outcome, Parser, Warn
from qstream.decode.roles.layouts import GILL_HEATER_WARNINGS, GILL_SOUND
from qstream.decode.roles.names import Heading
from qstream.decode.roles.quantity import Quantity
from qstream.decode.roles.role import given_units

_GILL = re.compile(rb"\x02([^\x02\x03]*)\x03([0-9A-Fa-f]{2})\s*$")
_YOUNG = re.compile(rb"^(\w(?: +[-+]?[\d.]+){2} +\w\w)\*([0-9A-Fa-f]{2})\s*$")
_CHECKED = re.compile(rb"[\x02\x03]|\*[0-9A-Fa-f]{2}\s*$")
_GILL_UNITS = {"M": "m/s", "N": "knots", "P": "mph", "K": "km/h", "F": "ft/min"}
_UNITS = {letter: parse_unit(name) for letter, name in _GILL_UNITS.items()}


def _header(*columns: Heading) -> Header:
    return Header(columns, kind="wind", is_converted=True)


_POLAR = _header(Heading("wind_speed", "m/s"), Heading("wind_direction", "deg"))
_COMPONENTS = {n: _header(*(Heading(axis, "m/s") for axis in "uvw"[:n])) for n in (2, 3)}


def has_checksum(line: bytes) -> bool:
    """Whether a line is, or is a piece of, a sonic's."""
    return bool(_CHECKED.search(line))


_quantity = cache(Quantity)


def in_metres(cell: str, unit: Unit, role: str = "speed") -> float:
    """A second. What is no such value is NaN."""
    (value,) = _quantity(role, unit).read_each((cell,))
    return math.nan if value is None else value


class SonicParser(Parser):
    r"""`units` is for Young's polar lines, which state none. A fault makes the sample missing.

    >>> next(SonicParser("{topic}", None, print).parse("a", b"\x02Q,229,002.74,M,00,\x0316", 0))[1:]
    ('a', [2.74, '229'])
    """

    def __init__(self, stream: str, units: str | None, warn: Warn) -> None:
        self._stream, self._units, self._warn = stream, units, warn
        self._first_address: str | None = None

    def parse(self, topic: str, message: bytes, arrival: float) -> Iterator[Outcome]:
        if message.count(b"\x02") > 1:
            yield RefusalError("cut_line", "a line was cut short by the next")
        match = _GILL.search(message) or _YOUNG.search(message)
        if match is None:
            raise RefusalError("cut_line", "not a whole line of a Gill or a Young")
        if reduce(operator.xor, match[1], 0) != int(match[2], 16):
            raise RefusalError("checksum", "a line's checksum is wrong")
        text = match[1].decode("latin-1")
        address, *cells = map(str.strip, text.split(",")) if match.re is _GILL else text.split()
        header, values = self._gill(cells) if match.re is _GILL else self._young(cells)
        if not re.fullmatch("[0-9A-Za-z]{1,3}", address):
            raise RefusalError("malformed", "a line has no address")
        self._first_address = self._first_address or address
        stream = self._stream.replace("{address}", address).replace("{topic}", topic)
        if address != self._first_address and "{address}" not in self._stream:
            stream += SECOND_SENSOR + address
        yield header, stream, values

    def _gill(self, cells: list[str]) -> tuple[Header, list[float | str]]:
        """Two or three values, their unit, any sound speed and temperature, and a status."""
        count = next((at for at, cell in enumerate(cells) if cell in _UNITS), 0)
        status = next((cell for cell in cells[count + 1 :] if len(cell) == 2), None)
        # A tunnel's line has a speed and then one digit for its sign.
        if count not in (2, 3) or status is None or len(cells[1]) == 1:
            raise RefusalError("malformed", "a Gill must send its polar, UV or UVW format")
        if status in GILL_HEATER_WARNINGS:
            self._warn(f"a Gill's status {status} is a warning of its heater; the wind is used")
        elif status not in GILL_SOUND:
            self._warn(f"a Gill's status {status!r} is a fault, so its samples are missing")
        unit = _UNITS[cells[count]]
        first, second, *vertical = cells[:count] if status in GILL_SOUND else [""] * count
        if not cells[1].startswith(("+", "-")):
            return _POLAR, [in_metres(second, unit), first]
        north, west, *up = (in_metres(cell, unit, "u") for cell in (first, second, *vertical))
        return _COMPONENTS[count], [-west, north, *up]

    def _young(self, cells: list[str]) -> tuple[Header, list[float | str]]:
        first, second = cells[:2] if cells[2] == "00" else ("", "")
        if len(cells[1].partition(".")[2]) == 2:
            return _COMPONENTS[2], [in_metres(c, METRES_A_SECOND, "u") for c in (first, second)]
        if (unit := given_units(self._units, {"speed": "speed"}).get("speed")) is None:
            raise RefusalError(
                "field", "a Young does not send its unit of speed; state it in `units`"
            )
        return _POLAR, [in_metres(first, unit), second]
