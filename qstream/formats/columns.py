"""Results as flat, named columns, and those as CSV or JSON text."""

import csv
import io
import json
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from qstream.alarms.state import STATUS
from qstream.arrays import Array, Floats
from qstream.frame import Frame

Cell: TypeAlias = str | int | float | None
Columns: TypeAlias = dict[str, list[Cell]]

_YEAR_10000 = 253_402_300_800
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_to_json = json.JSONEncoder(separators=(",", ":")).encode


def columns(*frames: Frame, dated: bool = True) -> Columns:
    """The rows of frames of one `layout`, a list for each column.

    A vector's parts are numbered, and a complex number has `_re` and `_im`. Times are ISO 8601
    text in UTC, or seconds if they are not `dated`. A code is its word. What is unknown is None.

    >>> columns(Frame("beam/a", {"output": np.array([[1 + 2j]])}, seq=7))
    {'stream': ['beam/a'], 'seq': [7], 'time': [None], 'output_0_re': [1.0], 'output_0_im': [2.0]}
    """
    table: Columns = {"stream": [], "seq": []}
    for frame in frames:
        rows, seq = len(frame), frame.seq
        table["stream"] += [frame.stream] * rows
        table["seq"] += [None] * rows if seq is None else range(seq, seq + rows)
    times = iso_times if dated else _numbers
    table["time"] = times(np.concatenate([frame.times() for frame in frames]))
    is_event, words = frames[0].is_event, frames[0].words or {}
    for field in frames[0].fields:
        values = np.concatenate([frame.fields[field] for frame in frames])
        for name, column in _parts(field, values):
            if field in words:
                known = dict(enumerate(words[field]))
                table[name] = [known.get(code) or None for code in column.tolist()]
            elif field.endswith("_time") or (is_event and name in ("start", "expires")):
                table[name] = times(column)
            else:
                table[name] = _numbers(column != 0 if is_event and name == "repeat" else column)
    if is_event and "state" in table:
        table["status"] = [STATUS.get(state) for state in table["state"]]  # type: ignore[arg-type]
    return table


def layout(frame: Frame) -> object:
    """A value that is equal for frames with the same columns."""
    fields = [(name, values.shape[1:], values.dtype.kind) for name, values in frame.fields.items()]
    return fields, frame.is_event, frame.words


def csv_text(table: Columns, *, header: bool) -> str:
    """Lines of CSV, in which numbers keep every digit and no name can act as a formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    if header:
        writer.writerow(map(_inert, table))
    writer.writerows(zip(*map(_spelled, table.values()), strict=True))
    return text.getvalue()


def json_rows(table: Columns) -> list[str]:
    """A flat JSON object for each row."""
    return [
        _to_json(dict(zip(table, row, strict=True))) for row in zip(*table.values(), strict=True)
    ]


def iso_times(seconds: Floats) -> list[Cell]:
    """Unix times as text, to the microsecond.

    >>> iso_times(np.array([1709632800.05, np.nan]))
    ['2024-03-05T10:00:00.050000Z', None]
    """
    known = np.abs(seconds) < _YEAR_10000
    stamps = np.rint(np.where(known, seconds, 0.0) * 1e6).astype("datetime64[us]")
    return _cells(np.datetime_as_string(stamps, timezone="UTC"), known)


def _parts(name: str, values: Array) -> Iterator[tuple[str, Array]]:
    if values.ndim > 1:
        for index in range(values.shape[1]):
            yield from _parts(f"{name}_{index}", values[:, index])
    elif values.dtype.kind == "c":
        yield f"{name}_re", values.real
        yield f"{name}_im", values.imag
    else:
        yield name, values


def _numbers(values: Array) -> list[Cell]:
    return _cells(values, np.isfinite(values))


def _cells(values: Array, known: Array) -> list[Cell]:
    cells: list[Cell] = values.tolist()
    for index in np.flatnonzero(~known).tolist():
        cells[index] = None
    return cells


def _spelled(column: list[Cell]) -> list[Cell]:
    """A column for CSV, with Booleans as in JSON."""
    sample = next((cell for cell in column if cell is not None), None)
    if isinstance(sample, bool):
        return ["true" if cell else "false" for cell in column]
    if isinstance(sample, str):
        return [_inert(cell) if isinstance(cell, str) else cell for cell in column]
    return column


def _inert(text: str) -> str:
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text
