"""Delimited lines: a table under its header, as in CSV and TOA5, or a Gill's or Young's lines."""

import math
import re
from collections import deque
from collections.abc import Iterator
from itertools import zip_longest
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from qstream.arrays import Floats
from qstream.errors import InputError, RefusalError
from qstream.formats.device_payload import as_number, as_time
from qstream.formats.files.header import SEPARATORS, split
from qstream.formats.files.options import NONE, Options
from qstream.formats.payloads.payload import Fields, Parser, Payload
from qstream.formats.payloads.sonics import has_checksum, read_sonic
from qstream.formats.roles import names, wind
from qstream.formats.roles.names import Column
from qstream.formats.roles.quantity import to_components
from qstream.formats.roles.role import Role, given_units
from qstream.formats.roles.spelling import CALM, is_missing, is_number
from qstream.formats.zones import Zone
from qstream.frame import Frame
from qstream.settings import Limits

_TIME = r"timestamp|(?:date)?time(?:utc)?|dateutc"
_STAMP = re.compile(r"\d+[-/:.]\d")
_HEADER_LINES = 8
_RECENT_FLAGS = 8
"""Enough of a CSAT3's words to show the counter in them."""

Commas = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda v: tuple(map(str.strip, v.split(","))) if isinstance(v, str) else v),
]


class Delimited(Payload):
    """From `columns` on, the keys are the options of `replay`."""

    names: Commas = ()
    """The header, for a sender that has none."""
    separator: str | None = Field(default=None, min_length=1, max_length=1)
    field: str = "wind"
    columns: Commas = ()
    units: str | None = None
    missing: tuple[float, ...] = ()
    time: str | None = None
    timezone: Zone = Field(default="UTC", validate_default=True)
    flag: str | None = None

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if self.field != "wind" and (self.units or self.flag or not self.columns):
            raise ValueError("a field other than wind needs columns, and has no units or flag")
        if self.names:
            _Table(self, list(map(Column, self.names)))
        return self

    def parser(self, topic: str, limits: Limits) -> Parser:
        return _Reader(self, self.stream_of(topic, limits)).parse

    def shows_its_start(self, message: bytes) -> bool:
        return has_checksum(message)


class _Reader:
    def __init__(self, settings: Delimited, stream: str) -> None:
        self._settings, self._stream = settings, stream
        self._header: deque[list[str]] = deque(maxlen=_HEADER_LINES)
        """Lines of words that no row has followed yet."""
        self._table: _Table | str = "no header has come; list the columns in `names`"
        """Or why there is none."""
        if settings.names:
            self._table = _Table(settings, list(map(Column, settings.names)))
        self._address: str | None = None

    def parse(self, line: bytes, _arrival: float) -> Iterator[Frame | RefusalError]:
        if self._address or has_checksum(line):
            if line.count(b"\x02") > 1:
                yield RefusalError("cut_line", "a line was cut short by the next")
            yield self._read_sonic(line)
            return
        text = line.decode("utf-8-sig", errors="replace").strip("\0")
        found = (mark for mark in SEPARATORS if mark in text)
        cells = split(text, self._settings.separator or next(found, " "))
        if cells[:1] == ["TOA5"]:
            self._header.clear()
        elif _is_words(cells):
            self._header.append(cells)
        else:
            if self._header and not self._settings.names:
                self._take_header(len(cells))
            if isinstance(self._table, str):
                raise RefusalError("field", self._table)
            yield self._table.read(self._stream, cells)

    def _read_sonic(self, line: bytes) -> Frame:
        if self._settings.names or self._settings.columns:
            raise RefusalError("field", "a line with a checksum takes no `names` or `columns`")
        units = given_units(self._settings.units, {"speed": "speed"})
        address, fields = read_sonic(line, units.get("speed"))
        self._address = self._address or address
        if address != self._address and "{address}" not in self._stream:
            raise RefusalError("talker", "several sensors share this line; put {address} in stream")
        return Frame(self._stream.replace("{address}", address), fields)

    def _take_header(self, width: int) -> None:
        """Of the lines as wide as the first row, the first has the names and the next the units."""
        if lines := [cells for cells in self._header if len(cells) == width]:
            self._header.clear()
            columns = [Column(*cells) for cells in zip_longest(*lines[:2], fillvalue="")]
            try:
                self._table = _Table(self._settings, columns)
            except InputError as error:
                # A row such as ERR,ERR is no new header.
                if isinstance(self._table, str) or len(set(lines[0])) > 1:
                    self._table = re.sub(r"--(?=[a-z])", "", str(error))


def _is_words(cells: list[str]) -> bool:
    values = (is_number(cell) or _STAMP.match(cell) or CALM.fullmatch(cell) for cell in cells)
    return not any(values) and not all(map(is_missing, cells))


class _Table:
    """What each column of one header is for."""

    def __init__(self, settings: Delimited, columns: list[Column]) -> None:
        self._settings, self._width = settings, len(columns)
        self._time = next(iter(names.named(columns, _TIME)), None)
        if settings.time:
            self._time = (
                None if settings.time == NONE else names.find(columns, settings.time, "time")
            )
        self._record = next((at for at, column in enumerate(columns) if column.unit == "RN"), None)
        self._flag, self._flags = None, deque[list[str]](maxlen=_RECENT_FLAGS)
        if settings.field == "wind":
            from qstream.formats.files.sonic import find_flag  # It loads a library for tables.

            self._roles = wind.assign(columns, settings.columns, settings.units, settings.missing)
            self._flag = find_flag(columns, {}, self._roles[0].column, Options(flag=settings.flag))
        else:
            places = (names.find(columns, name, "columns") for name in settings.columns)
            self._roles = [Role("", at, missing=settings.missing) for at in places]
        self._quantities = [(role.column, role.quantity) for role in self._roles]

    def read(self, stream: str, cells: list[str]) -> Frame:
        if len(cells) != self._width:
            raise RefusalError("shape", f"a line has {len(cells)} cells, not {self._width}")
        values = np.array([quantity.read(cells[at]) for at, quantity in self._quantities], float)
        if self._is_faulty(cells):
            values[:] = math.nan
        frame = Frame(stream, self._fields(values))
        if self._time is not None:
            frame.t = as_time(cells[self._time], self._settings.timezone)
            if math.isnan(frame.t):
                raise RefusalError("malformed", 'no Unix or ISO 8601 time; see `time = "none"`')
        if self._record is not None and 0 <= (record := as_number(cells[self._record])) < 2**53:
            frame.seq = int(record)
        return frame

    def _is_faulty(self, cells: list[str]) -> bool:
        if self._flag is None:
            return False
        self._flags.append([cells[at] for at in self._flag.columns])
        if self._flags[-1][-1] == "0":
            return False
        import pyarrow as pa

        recent = map(pa.array, zip(*self._flags, strict=True))
        return bool(self._flag.faults(dict(zip(self._flag.columns, recent, strict=True)))[-1])

    def _fields(self, values: Floats) -> Fields:
        if self._roles[0].name in ("", "u"):
            return {self._settings.field: values[None]}
        found = {role.name: values[at : at + 1] for at, role in enumerate(self._roles)}
        if "w" in found:
            flat = to_components(found["speed"], found["direction"])
            return {"wind": np.column_stack([flat, found["w"]])}
        return found
