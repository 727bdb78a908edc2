"""Columns as lines of CSV, in which numbers keep every digit and no name can act as a formula."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qstream.core.arrays import Array
from qstream.formats.columns import Cell, TypedColumns

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_LARGEST_PLAIN = 1e10
"""From here on, Arrow writes an exponent."""


class CsvLines:
    r"""All of a table's lines, written at once. Arrow's own writer would quote every text.

    >>> CsvLines({"name": ["=a", "b,c"], "x": np.array([2.0, np.nan])}).text()
    b'\'=a,2.0\r\n"b,c",\r\n'
    """

    def __init__(self, table: TypedColumns) -> None:
        *cells, last = map(_as_text, table.values())
        ended = pc.binary_join_element_wise(last, "\r\n", "", null_handling="replace")
        lines = pc.binary_join_element_wise(*cells, ended, ",", null_handling="replace")
        _, offsets, self._data = lines.buffers()
        self._offsets = np.frombuffer(offsets, np.int32, len(lines) + 1)

    def text(self, start: int = 0, stop: int = -1) -> bytes:
        """Those of some rows, or of all."""
        return bytes(self._data[self._offsets[start] : self._offsets[stop]])


def csv_header(names: Iterable[str]) -> bytes:
    return b",".join(map(_cell, names)) + b"\r\n"


def _as_text(column: list[Cell] | Array) -> pa.Array:
    if isinstance(column, list):
        if str not in set(map(type, column)):
            return pa.array(column).cast(pa.string())
        cells = {each: None if each is None else _cell(str(each)) for each in set(column)}
        return pa.array(list(map(cells.__getitem__, column)), pa.string())
    known = np.isfinite(column)
    if column.dtype.kind == "f":
        column = column.astype(np.float64, copy=False)
    text = pa.array(column, mask=None if known.all() else ~known).cast(pa.string())
    if column.dtype.kind == "M":
        return pc.binary_join_element_wise(pc.binary_replace_slice(text, 10, 11, "T"), "Z", "")
    if column.dtype.kind == "f":  # A reader takes a column of 1 and 2 for integers.
        is_whole = (column == np.rint(column)) & (abs(column) < _LARGEST_PLAIN)
        if is_whole.any():
            return pc.binary_join_element_wise(text, pc.if_else(is_whole, ".0", ""), "")
    return text


def _cell(text: str) -> bytes:
    text = f"'{text}" if text.startswith(_FORMULA_STARTS) else text
    if _NEEDS_QUOTES.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode(errors="backslashreplace")
