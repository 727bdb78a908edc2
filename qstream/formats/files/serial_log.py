"""What a serial port said, saved to a file: NMEA 0183, or a Gill's or Young's lines.

The parsers are those of a live source.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from qstream.arrays import Floats
from qstream.errors import InputError, RefusalError
from qstream.formats.files.archive import File
from qstream.formats.files.clocks import DAY
from qstream.formats.files.options import Options
from qstream.formats.files.table import BLOCK_BYTES, Block, Log, Table
from qstream.formats.payloads import nmea
from qstream.formats.payloads.payload import Fields, Lines
from qstream.formats.payloads.sonics import read_sonic
from qstream.formats.roles.names import Column
from qstream.formats.roles.role import given_units

_BLOCK_ROWS = 4096
_LINES_SURVEYED = 2000
_LONGEST_LINE = 2**16


class _SerialLog(Table):
    kind = "wind"

    @abstractmethod
    def _rows(self, log: Log) -> Iterator[list[float]]:
        """A value for each column."""

    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        rows = self._rows(log)
        while block := list(islice(rows, _BLOCK_ROWS)):
            values = np.array(block).T
            yield Block({at: self._cells(at, values[at]) for at in wanted})

    def _cells(self, at: int, values: Floats) -> Any:
        return values

    def _lines(self, log: Log) -> Iterator[bytes]:
        lines = Lines(_LONGEST_LINE)
        with self.file.open() as stream:
            while data := stream.read(BLOCK_BYTES):
                for line in lines.feed(data):
                    if isinstance(line, RefusalError):
                        self._drop(line, b"", log)
                    elif line.strip():
                        yield line
        if lines.held.strip():
            yield lines.held  # Its checksum will tell whether it is whole.

    def _drop(self, refusal: RefusalError, line: bytes, log: Log) -> None:
        reason = "cut_line" if refusal.reason == "cut_line" else "unreadable"
        log.drop(reason, f"lines skipped ({refusal})", self.file, 1, line.decode("latin-1"))


def _values(fields: Fields) -> list[float]:
    return [value for values in fields.values() for value in values.ravel().tolist()]


class SonicLog(_SerialLog):
    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        self._unit = given_units(options.units, {"speed": "speed"}).get("speed")
        log = Log()
        if (first := next(self._readings(log), None)) is None:
            raise InputError("; ".join(["it has no line of a Gill or a Young", *log.warnings]))
        self._address, self._shapes = first[0], [values.shape for values in first[1].values()]
        self.columns = [Column("wind_speed", "m/s"), Column("wind_direction", "deg")]
        if "wind" in first[1]:
            self.columns = [Column(axis, "m/s") for axis in "uvw"[: first[1]["wind"].size]]

    def _readings(self, log: Log) -> Iterator[tuple[str, Fields]]:
        for line in self._lines(log):
            try:
                yield read_sonic(line, self._unit)
            except RefusalError as refusal:
                self._drop(refusal, line, log)

    def _rows(self, log: Log) -> Iterator[list[float]]:
        # The reader will apply the unit that the user gave, so a speed goes back into it.
        scales = [self._unit.scale if self._unit and c.unit == "m/s" else 1 for c in self.columns]
        for address, fields in self._readings(log):
            if (address, [v.shape for v in fields.values()]) == (self._address, self._shapes):
                yield [value / scale for value, scale in zip(_values(fields), scales, strict=True)]
            else:
                log.drop("unreadable", "lines of another sensor or format, skipped", self.file, 1)


class NmeaLog(_SerialLog):
    """One kind of wind, which `--columns` may name, timed by the fix before each sentence."""

    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        if options.units:
            raise InputError("NMEA states its own units, so leave out --units")
        first = list(islice(self._sentences(Log()), _LINES_SURVEYED))
        heard = {nmea.wind_of(each) for each in first}
        winds = [wind for wind in get_args(nmea.Wind) if wind in heard]
        if not winds:
            raise InputError(f"none of its first {len(first):,} sound sentences has wind")
        asked = (wind for wind in winds if f"{wind}_wind" in "".join(options.columns))
        self._wind = next(asked, winds[0])
        self._talker = next(each.talker for each in first if nmea.wind_of(each) == self._wind)
        self.columns = [
            Column(f"{self._wind}_wind_speed", "m/s"),
            Column(f"{self._wind}_wind_direction", "deg"),
        ]
        if others := [wind for wind in winds if wind != self._wind]:
            option = f"--columns {others[0]}_wind_speed,{others[0]}_wind_direction"
            self.remarks = (f"it also has the winds {', '.join(others)}, as with {option}",)

        fixes = nmea.Fixes(DAY / 2)
        for sentence in first:
            fixes.take(sentence)
        self._near = fixes.near  # By now, a sentence with a date has come if any will.
        if not math.isnan(fixes.t):
            self.columns.append(Column("time"))

    def _sentences(self, log: Log) -> Iterator[Any]:
        for line in self._lines(log):
            try:
                if (sentence := nmea.read_sentence(line)) is not None:
                    yield sentence
            except RefusalError as refusal:
                self._drop(refusal, line, log)

    def _rows(self, log: Log) -> Iterator[list[float]]:
        fixes = nmea.Fixes(self._near)
        for sentence in self._sentences(log):
            if fixes.take(sentence) or nmea.wind_of(sentence) != self._wind:
                continue
            if sentence.talker == self._talker:
                yield [*_values(nmea.read_wind(sentence)), fixes.t]
            else:
                log.drop("unreadable", "sentences of a second talker, skipped", self.file, 1)

    def _cells(self, at: int, values: Floats) -> Any:
        if at < 2:
            return values
        early, known = np.isnan(values).sum(), values[~np.isnan(values)]
        if early and len(known) > 1:  # Rows before the first fix keep the pace of the rest.
            step = (known[-1] - known[0]) / (len(known) - 1)
            values[:early] = known[0] - step * np.arange(early, 0, -1)
        return pa.array((values * 1e3).round().astype("datetime64[ms]"), pa.timestamp("ms", "UTC"))
