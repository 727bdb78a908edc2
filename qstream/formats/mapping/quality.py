"""A column that says how good each row's wind is, as a sodar, a lidar or a cleaned export has."""

import re
from collections.abc import Sequence

import numpy as np

from qstream.arrays import Array
from qstream.errors import InputError
from qstream.formats.mapping.cells import as_floats, as_text, matches
from qstream.formats.mapping.header import Cells
from qstream.formats.roles import names
from qstream.formats.roles.labels import read_label
from qstream.formats.roles.names import Column

LEAST_PERCENT = 50
_MARKS = {"quality", "qual", "qc", "availability", "avail", "valid", "validity", "confidence"}
_BESIDE = {"data", "wind", "speed", "ws", "flag", "code", "is", "at", "m", "percent", "pct"}
_BAD = "bad|poor|invalid|suspect|fail(?:ed)?|error|rejected"
_FAR = 1.5
"""Rows of a rare code that pass all the others by this factor conflict with them."""


class Quality:
    """A percentage or a share, a word, or a truth value."""

    def __init__(self, columns: Sequence[Column], at: int, head: Cells) -> None:
        self.columns, column = [at], columns[at]
        said, numbers = set(names.words(column.name)), as_floats(head)
        numbers = numbers[np.isfinite(numbers)]
        self._is_validity = bool(said & {"valid", "validity"})
        self._percent = 0.0
        """For each unit of the column, if it is a measure and no code."""
        if "%" in column.name + column.unit or said & {"percent", "pct"}:
            self._percent = 1
        elif len(numbers) and 0 <= numbers.min() <= numbers.max() <= 1 and np.any(numbers % 1):
            self._percent = 100
        elif len(numbers) and LEAST_PERCENT <= np.median(numbers) <= numbers.max() <= 100:
            self._percent = 1
        self.has_codes = bool(len(numbers)) and not (self._percent or self._is_validity)

    def faults(self, cells: dict[int, Cells]) -> Array:
        column = cells[self.columns[0]]
        if self._percent:
            return np.asarray(as_floats(column) * self._percent < LEAST_PERCENT)
        return matches(as_text(column), _BAD + r"|false|no|0(?:\.0*)?" * self._is_validity)


def find_quality(
    columns: Sequence[Column], head: dict[int, Cells], wind: int, given: int | None = None
) -> Quality | None:
    """That of the anemometer in the column `wind`. Codes of unknown meaning are asked about."""
    height = read_label(columns[wind]).height
    found = [at for at in head if _is_quality(columns[at]) and given in (None, at)]
    own = [at for at in found if _height(columns[at]) == height or given is not None]
    if (at := next(iter(own or [a for a in found if _height(columns[a]) is None]), None)) is None:
        return None
    if not (quality := Quality(columns, at, head[at])).has_codes:
        return quality
    codes, speeds = as_floats(head[at]), abs(as_floats(head[wind]))
    distinct, counts = np.unique(codes[np.isfinite(codes)], return_counts=True)
    is_usual = codes == distinct[counts.argmax()]
    usual, rare = (
        np.nanmax(speeds[rows & (speeds < 90)], initial=0) for rows in (is_usual, ~is_usual)
    )
    if given is None and rare > _FAR * usual > 0:
        name = names.spell(columns, [at])
        raise InputError(
            f"its highest winds have another code in {name} than the rest; if 0 there means good, "
            f"add --flag {name}, and to keep every row, --flag none"
        )
    return None


def _is_quality(column: Column) -> bool:
    said = {word for word in names.words(column.name) if not word.isdigit()}
    return bool(said & _MARKS) and said <= _MARKS | _BESIDE


def _height(column: Column) -> float | None:
    match = re.search(r"\d+(?:\.\d+)?", column.name)
    return float(match[0]) if match else None
