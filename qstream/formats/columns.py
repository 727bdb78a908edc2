"""Results as flat, named columns, and those as JSON text."""

import json
from collections.abc import Iterator
from typing import TypeAlias

import msgspec
import numpy as np

from qstream.alarms.state import STATUS
from qstream.core.arrays import Array, Floats
from qstream.core.frame import Frame

Cell: TypeAlias = str | int | float | None
Columns: TypeAlias = dict[str, list[Cell]]
TypedColumns: TypeAlias = dict[str, list[Cell] | Array]

_YEAR_10000 = 253_402_300_800
_encode = msgspec.json.Encoder().encode


def columns(*frames: Frame, dated: bool = True) -> Columns:
    """The rows of frames of one `layout`, a list for each column.

    A vector's parts are numbered, and a complex number has `_re` and `_im`. Times are ISO 8601
    text in UTC, or seconds if they are not `dated`. A code is its word. What is unknown is None.

    >>> columns(Frame("beam/a", {"output": np.array([[1 + 2j]])}, seq=7))
    {'stream': ['beam/a'], 'seq': [7], 'time': [None], 'output_0_re': [1.0], 'output_0_im': [2.0]}
    """
    return {name: _as_list(each) for name, each in typed_columns(*frames, dated=dated).items()}


def typed_columns(*frames: Frame, dated: bool = True) -> TypedColumns:
    """The same, with numbers and dates as arrays."""
    streams: list[Cell] = []
    seq: list[Cell] = []
    for frame in frames:
        rows = len(frame)
        streams += [frame.stream] * rows
        seq += [None] * rows if frame.seq is None else range(frame.seq, frame.seq + rows)
    times = _dates if dated else np.asarray
    table: TypedColumns = {"stream": streams, "seq": seq}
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
                table[name] = column != 0 if is_event and name == "repeat" else column
    if is_event and "state" in table:
        table["status"] = [STATUS.get(state) for state in table["state"]]  # type: ignore[arg-type]
    return table


def layout(frame: Frame) -> object:
    """A value that is equal for frames with the same columns."""
    fields = [(name, values.shape[1:], values.dtype.kind) for name, values in frame.fields.items()]
    return fields, frame.is_event, frame.words


def json_rows(table: Columns) -> list[str]:
    """A flat JSON object for each row."""
    rows = (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))
    if all(str(name).isascii() for name in set(table["stream"])):
        return [_encode(row).decode() for row in rows]
    return [json.dumps(row, separators=(",", ":")) for row in rows]  # Escaped, for any terminal.


def iso_times(seconds: Floats) -> list[Cell]:
    """Unix times as text, to the microsecond.

    >>> iso_times(np.array([1709632800.05, np.nan]))
    ['2024-03-05T10:00:00.050000Z', None]
    """
    return _as_list(_dates(seconds))


def _dates(seconds: Floats) -> Array:
    known = np.abs(seconds) < _YEAR_10000
    dates: Array = np.rint(np.where(known, seconds, 0.0) * 1e6).astype("datetime64[us]")
    dates[~known] = np.datetime64("NaT")
    return dates


def _parts(name: str, values: Array) -> Iterator[tuple[str, Array]]:
    if values.ndim > 1:
        for index in range(values.shape[1]):
            yield from _parts(f"{name}_{index}", values[:, index])
    elif values.dtype.kind == "c":
        yield f"{name}_re", values.real
        yield f"{name}_im", values.imag
    else:
        yield name, values


def _as_list(column: list[Cell] | Array) -> list[Cell]:
    if isinstance(column, list):
        return column
    is_date = column.dtype.kind == "M"
    values = np.datetime_as_string(column, timezone="UTC") if is_date else column
    return _cells(values, np.isfinite(column))


def _cells(values: Array, known: Array) -> list[Cell]:
    cells: list[Cell] = values.tolist()
    for index in np.flatnonzero(~known).tolist():
        cells[index] = None
    return cells
