"""What a serial port said, saved to a file: NMEA 0183, or a Gill's or Young's lines."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from qstream.core.errors import InputError, RefusalError
from qstream.decode.mapping.cells import as_arrow
from qstream.decode.mapping.clocks import DAY
from qstream.decode.mapping.header import Header, Log
from qstream.decode.options import Options
from qstream.decode.parsers.nmea import WINDS, Fixes, Nmea, NmeaParser, backdate
from qstream.decode.parsers.payload import Lines, Parser, Row, Warn
from qstream.decode.parsers.sonics import SonicParser
from qstream.decode.roles.names import Heading
from qstream.decode.roles.spelling import as_number
from qstream.recordings.archive import File
from qstream.recordings.table import BLOCK_BYTES, Block, Table

_BLOCK_ROWS = 4096
_ROWS_SURVEYED = 500
_LONGEST_LINE = 2**16


class _SerialLog(Table):
    """The rows that a live source's parser gives, with a last column that tells sensors apart."""

    kind = "wind"

    @abstractmethod
    def _parser(self, warn: Warn) -> Parser: ...

    def _take_header(self, header: Header) -> None:
        self._header = header
        self.columns = [*header.columns, Heading("sensor")]
        self.sensor_column = len(header.columns)

    @property
    def header(self) -> Header:
        return replace(self._header, columns=tuple(self.columns))

    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        rows = self._own_rows(log)
        while block := list(islice(rows, _BLOCK_ROWS)):
            *numbers, sensors = zip(*block, strict=True)
            cells = [np.array(list(map(as_number, each))) for each in numbers]
            if self._header.fix_column is not None:
                backdate(cells[self._header.fix_column])
            cells.append(as_arrow(sensors))
            yield Block({at: cells[at] for at in wanted})

    def _own_rows(self, log: Log) -> Iterator[Sequence[object]]:
        parser, width = self._parser(lambda what: log.warn(what, self.file)), len(self.columns) - 1
        for header, sensor, cells in self._rows(parser, log):
            if header.columns[:width] == self._header.columns:
                yield [*cells[:width], sensor]
            else:
                log.drop("unreadable", "lines of another format, skipped", self.file, 1)

    def _rows(self, parser: Parser, log: Log) -> Iterator[Row]:
        for line in self._lines():
            try:
                for outcome in (
                    [line] if isinstance(line, RefusalError) else parser.parse("", line, 0)
                ):
                    if isinstance(outcome, tuple):
                        yield outcome
                    elif isinstance(outcome, RefusalError):
                        self._drop(outcome, line, log)
            except RefusalError as refusal:
                self._drop(refusal, line, log)

    def _lines(self) -> Iterator[bytes | RefusalError]:
        lines = Lines(_LONGEST_LINE)
        with self.file.open() as stream:
            while data := stream.read(BLOCK_BYTES):
                yield from (
                    each for each in lines.feed(data) if not isinstance(each, bytes) or each.strip()
                )
        if lines.held.strip():
            yield lines.held  # Its checksum will tell whether it is whole.

    def _drop(self, refusal: RefusalError, line: bytes | RefusalError, log: Log) -> None:
        if refusal.reason != "filtered":
            reason = "cut_line" if refusal.reason == "cut_line" else "unreadable"
            cause = str(refusal).replace('checksum = "optional"', "--checksum optional")
            example = line.decode("latin-1") if isinstance(line, bytes) else ""
            log.drop(reason, f"lines skipped ({cause})", self.file, 1, example)


class SonicLog(_SerialLog):
    def __init__(self, file: File, options: Options) -> None:
        self.file, self._units, log = file, options.units, Log()
        if options.columns:
            raise InputError("a sonic's lines say what their values are, so leave out --columns")
        if (first := next(self._rows(self._parser(_ignore), log), None)) is None:
            raise InputError("; ".join(["it has no line of a Gill or a Young", *log.warnings]))
        self._take_header(first[0])
        self.payload = {"payload": "delimited"}

    def _parser(self, warn: Warn) -> Parser:
        return SonicParser("{topic}", self._units, warn)


class NmeaLog(_SerialLog):
    """One kind of wind, which `--columns` may name. Its first sentences choose the clock."""

    def __init__(self, file: File, options: Options) -> None:
        self.file, log, self._fixes = file, Log(), Fixes(_ignore, DAY / 2)
        if options.units:
            raise InputError("NMEA states its own units, so leave out --units")
        keys = {"checksum": options.checksum, "timezone": options.timezone or "UTC"}
        self._settings = Nmea.model_validate({"payload": "nmea", **keys})
        survey = self._parser(_ignore)
        list(islice(self._rows(survey, log), _ROWS_SURVEYED))
        if not (winds := [wind for wind in WINDS if wind in survey.heard]):
            raise InputError("; ".join(["none of its sound sentences has wind", *log.warnings]))
        asked = [wind for wind in winds if f"{wind}_wind" in "".join(options.columns)]
        if options.columns and not asked:
            choices = " or ".join(f"--columns {wind}_wind_speed" for wind in winds)
            raise InputError(f"it has no such wind; give {choices}")
        self._settings = self._settings.model_copy(update={"wind": (wind := (asked or winds)[0])})
        if others := [each for each in winds if each != wind]:
            option = f"--columns {others[0]}_wind_speed,{others[0]}_wind_direction"
            self.remarks = (f"it also has the winds {', '.join(others)}, as with {option}",)

        self._fixes, self.payload = survey.fixes, {"payload": "nmea", "wind": wind}
        rows = list(islice(self._rows(self._parser(_ignore), Log()), _ROWS_SURVEYED))
        header = rows[0][0]
        if all(math.isnan(cells[-1]) for *_, cells in rows):
            header = replace(header, columns=header.columns[:-1], fix_column=None)
        self._take_header(header)

    def _parser(self, warn: Warn) -> NmeaParser:
        return NmeaParser(self._settings, warn, self._fixes.rewound(warn))


def _ignore(_: str) -> None:
    """The reading that gives the samples says it again."""
