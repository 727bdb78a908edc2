"""Numbers, and the words that stand for them, as people and devices write them."""

import math
import re
import unicodedata
from typing import Any

from qstream.core.units import Unit, find_unit

_EXPONENT = r"(?:[ed][+-]?\d+)?"
WITH_POINT = rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:,\d{{3}})+|\d+)(?:\.\d*)?|\.\d+){_EXPONENT}"
WITH_COMMA = rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:\.\d{{3}})+|\d+)(?:,\d*)?|,\d+){_EXPONENT}"
_REAL = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
COMPLEX = rf"(?:[+-]?{_REAL}[+-]|[+-]?){_REAL}[ij]"
MISSING = r"[+-]?(?:nan?|inf(?:inity)?)|n/a|null|none|nil|missing|mm?|unavailable|unknown"
MISSING += r"|#.*|[-–—*/?.]*"
RESPELLINGS = {
    r"['’\"\x1a]": "",
    r"\b (\d{3})": r"\1",
    "−": "-",
    r" ?(°|\\xb0)$": "",
    r"^\((.*[ij])\)$": r"\1",
    r"^\((.*\d)\)$": r"-\1",
    r"^(.*\d)-$": r"-\1",
}
"""Quotes, spaces in thousands, degrees, and the ways of writing a minus."""
CALM = re.compile(r"calm[ae]?|(?:wind)?still?e?", re.IGNORECASE)

_NUMBER = re.compile(f"{WITH_POINT}|{WITH_COMMA}|{COMPLEX}")
_WITH_UNIT = re.compile(r"([-+−]?[\d.,]+)\s*([a-zA-Z°].{0,20})")
_NO_NUMBER = re.compile(r"^$|[:;/|\t]|[a-z]{2}", re.IGNORECASE)
_LONGEST = 60
_POINTS = "n nne ne ene e ese se sse s ssw sw wsw w wnw nw nnw"
_BEARINGS = {point: 22.5 * at for at, point in enumerate(_POINTS.split())}
_CARDINALS = {
    "w": "west|ouest|oeste",
    "e": "east|oo?st|este?",
    "n": "north|noo?rd|norte",
    "s": "south|s[uü]d|sur|zuid",
    "": "erly|ern|[-_ .]",
}
"""A lone O is left out, since it is east in German and west in French."""
_CARDINAL = re.compile("|".join(f"({words})" for words in _CARDINALS.values()))


def _respelled(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell).lower()
    for spelling, usual in RESPELLINGS.items():
        cell = re.sub(spelling, usual, cell)
    return cell


def is_number(cell: str) -> bool:
    """Whether a cell holds a number, perhaps with its unit."""
    if len(cell) > _LONGEST:
        return False
    if _NUMBER.fullmatch(cell) or split_unit(cell)[1]:
        return True
    return not _NO_NUMBER.search(cell) and bool(_NUMBER.fullmatch(_respelled(cell)))


def is_missing(cell: str) -> bool:
    return bool(re.fullmatch(MISSING, cell.strip(), re.IGNORECASE))


def as_number(value: Any) -> float:
    """A finite number, perhaps written as a string; NaN for anything else."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) and not isinstance(value, bool) else math.nan


def read_number(cell: str) -> float | None:
    """One number alone. With no column to compare it with, a lone comma is a decimal mark.

    >>> [read_number(cell) for cell in ("5,7", "1,234.5", "−2", "gale")]
    [5.7, 1234.5, -2.0, None]
    """
    cell = _respelled(cell.strip()) if len(cell) <= _LONGEST else ""
    if "," in cell and re.fullmatch(WITH_COMMA, cell):
        return float(cell.replace(".", "").replace(",", ".").replace("d", "e"))
    if re.fullmatch(WITH_POINT, cell):
        return float(cell.replace(",", "").replace("d", "e"))
    return None


def split_unit(cell: str) -> tuple[str, Unit | None]:
    """A cell such as "12.1 mph" as its number and its unit."""
    match = _WITH_UNIT.fullmatch(cell.strip()) if len(cell) <= _LONGEST else None
    unit = find_unit(match[2], whole=True) if match else None
    return (match[1], unit) if match and unit else (cell, None)


def read_compass(cell: str) -> float | None:
    """The bearing of one of the sixteen points.

    >>> read_compass("WSW"), read_compass("West-southwest"), read_compass("gale")
    (247.5, 247.5, None)
    """
    letters = ["", *_CARDINALS]
    point = _CARDINAL.sub(lambda word: letters[word.lastindex or 0], cell[:_LONGEST].lower())
    return _BEARINGS.get(point)
