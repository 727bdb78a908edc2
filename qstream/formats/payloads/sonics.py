"""The lines of Gill's and Young's sonic anemometers, which have a checksum and a status."""

import operator
import re
from functools import reduce
from typing import NamedTuple

import numpy as np

from qstream.errors import RefusalError
from qstream.formats.payloads.payload import Fields, polar
from qstream.formats.roles.quantity import Quantity
from qstream.units import METRES_A_SECOND, Unit, parse_unit

_GILL = re.compile(rb"\x02([^\x02\x03]*)\x03([0-9A-Fa-f]{2})\s*$")
_YOUNG = re.compile(rb"^(\w(?: +[-+]?[\d.]+){2} +\w\w)\*([0-9A-Fa-f]{2})\s*$")
_CHECKED = re.compile(rb"[\x02\x03]|\*[0-9A-Fa-f]{2}\s*$")
_GILL_UNITS = {"M": "m/s", "N": "knots", "P": "mph", "K": "km/h", "F": "ft/min"}
_GILL_SOUND = ("00", "60", "0A", "0B")
"""All is well; so it is, with heating on; the gain is at its highest; it took retries."""


class Reading(NamedTuple):
    address: str
    fields: Fields


def has_checksum(line: bytes) -> bool:
    """Whether a line is, or is a piece of, one for `read_sonic`."""
    return bool(_CHECKED.search(line))


def read_sonic(line: bytes, unit: Unit | None) -> Reading:
    r"""`unit` is for Young's polar lines, which state none. A fault makes the sample missing.

    >>> read_sonic(b"\x02Q,229,002.74,M,00,\x0316", None).fields
    {'speed': array([2.74]), 'direction': array([229.])}
    """
    match = _GILL.search(line) or _YOUNG.search(line)
    if match is None:
        raise RefusalError("cut_line", "not a whole line of a Gill or a Young")
    if reduce(operator.xor, match[1], 0) != int(match[2], 16):
        raise RefusalError("checksum", "a line's checksum is wrong")
    text = match[1].decode("latin-1")
    return _gill(text) if match.re is _GILL else _young(text, unit)


def _gill(text: str) -> Reading:
    """An address, two or three values, their unit, any sound speed and temperature, a status."""
    address, *cells = (cell.strip() for cell in text.split(","))
    count = next((at for at, cell in enumerate(cells) if cell in _GILL_UNITS), 0)
    status = next((cell for cell in cells[count + 1 :] if len(cell) == 2), None)
    # A tunnel's line has a speed and then one digit for its sign.
    if count not in (2, 3) or status is None or len(cells[1]) == 1:
        raise RefusalError("malformed", "a Gill must send its polar, UV or UVW format")
    unit = parse_unit(_GILL_UNITS[cells[count]])
    first, second, *vertical = cells[:count] if status in _GILL_SOUND else [""] * count
    if not cells[1].startswith(("+", "-")):
        return Reading(address, polar(second, unit, first))
    north, west, *up = _components([first, second, *vertical], unit)
    return Reading(address, {"wind": np.array([[-west, north, *up]])})


def _young(text: str, unit: Unit | None) -> Reading:
    address, *cells, status = text.split()
    cartesian = len(cells[1].partition(".")[2]) == 2
    first, second = cells if status == "00" else ("", "")
    if cartesian:
        return Reading(address, {"wind": np.array([_components([first, second], METRES_A_SECOND)])})
    if unit is None:
        raise RefusalError("field", "a Young does not send its unit of speed; state it in `units`")
    return Reading(address, polar(first, unit, second))


def _components(cells: list[str], unit: Unit) -> list[float]:
    return list(np.array([Quantity("u", unit).read(cell) for cell in cells], float))
