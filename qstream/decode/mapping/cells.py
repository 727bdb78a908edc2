"""Cells as people write them, to numbers."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qstream.core.arrays import Array
from qstream.decode.mapping.header import Cells
from qstream.decode.roles.spelling import COMPLEX, MISSING, RESPELLINGS, WITH_COMMA, WITH_POINT

_HUNDREDS = 3
"""Beside so many whole numbers like 987, 1.234 is over a thousand. One could be a missing code."""
_BLANKS = " \t\r\n\0\x1a\u00a0\"'"


def as_arrow(cells: Sequence[Any]) -> pa.Array:
    """A parser's cells as text, so that numbers share one path with those that come in quotes."""
    try:
        return pa.array(cells, pa.string()).fill_null("")
    except (pa.ArrowException, UnicodeError):
        text = [b"" if cell is None else str(cell).encode(errors="replace") for cell in cells]
        return pa.array(text, pa.string())


def as_text(cells: Cells) -> pa.Array:
    if isinstance(cells, np.ndarray):
        cells = pa.array(as_floats(cells), from_pandas=True)
    return pc.utf8_trim(cells.cast(pa.string()), _BLANKS).fill_null("")


def keep(cells: Cells, chosen: Array) -> Cells:
    """The cells of the chosen rows."""
    if isinstance(cells, tuple):
        return tuple(compress(cells, chosen))
    return cells[chosen] if isinstance(cells, np.ndarray) else cells.filter(chosen)


def matches(text: pa.Array, pattern: str) -> Array:
    found = pc.match_substring_regex(text, f"^(?:{pattern})$", ignore_case=True)
    return np.asarray(found)


def as_numbers(cells: Cells) -> Array:
    """Floats, or complex numbers where the cells hold them; NaN for any other cell.

    >>> as_numbers(pa.array(["1,5", " -1.234,5", "NAN", "calm"])).tolist()
    [1.5, -1234.5, nan, nan]
    """
    if isinstance(cells, np.ndarray):
        return cells.astype(np.complex128 if cells.dtype.kind == "c" else np.float64)
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        numbers = np.array(cells.cast(pa.float64(), safe=False))
        if not (pa.types.is_string(cells.type) and _may_be_thousands(numbers)):
            return numbers
    # A sensor has few distinct readings, and each is spelled out once.
    coded = as_text(cells).dictionary_encode()
    return np.asarray(_spell_out(coded.dictionary)[coded.indices.to_numpy()])


def _spell_out(text: pa.Array) -> Array:
    text = pc.utf8_lower(text)
    if not matches(text, r"[\w.,+-]*\w|").all():
        text = pc.utf8_normalize(text, "NFKC")
        for spelling, usual in RESPELLINGS.items():
            text = pc.replace_substring_regex(text, spelling, usual)
    point, comma = matches(text, WITH_POINT), matches(text, WITH_COMMA)
    # 1,234 and 1.234 could be either. The rest of the column decides.
    lead = int(comma.sum()) - int(point.sum())
    has_commas = matches(text, r"[+-]?\d*,\d+").any()
    if lead > 0 or (lead == 0 and has_commas != (matches(text, r"-?\d{3}").sum() >= _HUNDREDS)):
        text = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
        readable = comma
    else:
        text = pc.replace_substring(text, ",", "")
        readable = point
    plain = pc.if_else(readable, pc.replace_substring(text, "d", "e"), "nan")
    numbers = np.array(plain.cast(pa.float64()))
    others = np.flatnonzero(~readable)
    imaginary = others[matches(text.take(others), COMPLEX)]
    if len(imaginary):
        numbers = numbers.astype(np.complex128)
        numbers[imaginary] = [complex(cell[:-1] + "j") for cell in text.take(imaginary).to_pylist()]
    return numbers


def _may_be_thousands(numbers: Array) -> bool:
    size = abs(numbers)
    if np.any(size >= 1000):
        return False
    hundreds = numbers[size >= 100]
    return len(np.unique(hundreds[hundreds == np.rint(hundreds)])) >= _HUNDREDS


def as_floats(cells: Cells) -> Array:
    """One finite real number a row, or NaN."""
    numbers = as_numbers(cells).real
    numbers = numbers[:, 0] if numbers.ndim > 1 else numbers
    return np.where(np.isfinite(numbers), numbers, np.nan)


def words_in(cells: Cells, numbers: Array) -> tuple[list[str], Array, Array]:
    """The distinct cells that gave no number, the rows that hold them, and which each holds."""
    rows = np.flatnonzero(np.isnan(numbers))
    if isinstance(cells, np.ndarray) or len(rows) == 0:
        return [], rows[:0], rows[:0]
    coded = as_text(cells.take(rows)).dictionary_encode()
    return coded.dictionary.to_pylist(), rows, coded.indices.to_numpy()


def unreadable(cells: Cells, numbers: Array) -> list[str]:
    """The cells that gave no number, and are no usual way to say that there is none."""
    if isinstance(cells, np.ndarray):
        return []
    text = as_text(cells.filter(np.isnan(numbers)))
    return list(text.filter(~matches(text, MISSING)).to_pylist())
