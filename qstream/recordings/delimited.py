"""Delimited text as people save it."""

import copy
import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import product
from statistics import median_low
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from qstream.core.arrays import Array
from qstream.core.units import find_unit
from qstream.decode.mapping.cells import as_text, matches
from qstream.decode.mapping.header import Cells, Log
from qstream.decode.options import Options
from qstream.decode.parsers.layout import SUMMARY, TextLayout, find_layout, split
from qstream.decode.roles.labels import read_label
from qstream.decode.roles.names import Heading
from qstream.decode.roles.spelling import MISSING, read_number
from qstream.recordings.archive import File
from qstream.recordings.table import BLOCK_BYTES, Block, Table

_FIRST_LINES = 10_000
_SMALL = 2**18
"""Characters of a file that is read together with others like it."""
_LINES_IN_A_CELL = 20
_LINES_COMPARED = 100
_DECIMALS = re.compile(r"(?:[.,]\d{0,30})?$")
_STAMPED = re.compile(r"\d+[-/.:]\d+[-/.:]")
_VALUE = r" *[-+.]?\d(?:[^a-z_]|t\d|e[-+\d]|z$|[ij]$)* *"
_LAST_LINES = 4096
"""Characters at the end of a block, where a spreadsheet's row of totals would be."""


@contextmanager
def open_text(file: File, options: Options) -> Iterator[IO[str]]:
    with file.open() as stream:
        # Escapes keep apart two names that differ only in bytes of another encoding.
        yield io.TextIOWrapper(stream, options.encoding, errors="backslashreplace")


def read_line(stream: IO[str]) -> str:
    line = stream.readline(BLOCK_BYTES)
    if len(line) == BLOCK_BYTES:
        raise ValueError(f"a line is longer than the limit of {BLOCK_BYTES:,} characters")
    return line


def _ends_quoted(text: str) -> bool:
    return '"' in text and text.count('"') % 2 == 1  # Finding is much quicker than counting.


def _all_are_rows(columns: list[pa.Array]) -> bool:
    """Whether each line has a number or a stamp in these columns, or only words for no value."""
    for test, at in product((_ends_are_digits, lambda c: matches(c, _VALUE)), range(len(columns))):
        wordy = ~test(columns[at])
        if not wordy.any():
            return True
        columns = [column.filter(wordy) for column in columns]
    filled = np.any([pc.binary_length(column) for column in columns], axis=0).all()
    return bool(filled) and all(matches(as_text(column), MISSING).all() for column in columns)


def _ends_are_digits(cells: pa.Array) -> Array:
    """Most stamps and numbers pass this, which is much quicker than a pattern."""
    _, offsets, data = cells.buffers()
    edges = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    if edges[0] == edges[-1]:
        return np.zeros(len(cells), bool)
    text = np.frombuffer(data, np.uint8)
    first, last = (text.take(at, mode="clip") - ord("0") < 10 for at in (edges[:-1], edges[1:] - 1))
    return np.asarray(first & last & (np.diff(edges) > 0))


def read_lines(stream: IO[str]) -> Iterator[str]:
    """Blocks of whole lines, which keep a quoted cell's lines together."""
    while text := stream.read(BLOCK_BYTES) + read_line(stream):
        if _ends_quoted(text):
            for _ in range(_LINES_IN_A_CELL):
                text += (line := read_line(stream))
                if _ends_quoted(line):
                    break
        yield text


def first_lines(file: File, options: Options) -> list[str]:
    """The file's start, a line at a time."""
    with open_text(file, options) as stream:
        return _first_lines(stream)


def _first_lines(stream: IO[str]) -> list[str]:
    lines = next(read_lines(stream), "").split("\n", _FIRST_LINES)[:_FIRST_LINES]
    if "".join(lines[:3]).count("\0") > 3 + len("".join(lines[:3])) / 10:
        raise ValueError(
            "this is not text in UTF-8, nor a format known by its extension; "
            "for UTF-16 (a spreadsheet's Unicode text) add --encoding utf-16"
        )
    return lines


class TextPiece(NamedTuple):
    """A small file, known by its first and last rows."""

    file: File
    heading: tuple[str, ...]
    size: int
    edges: tuple[list[str], list[str]]


class _Heading:
    """Where the first header's columns are in the rows that follow the latest one."""

    def __init__(self, layout: TextLayout, lines: set[str]) -> None:
        self.lines = lines
        """All that stood above the first row."""
        self.places: list[int | None] = list(range(len(layout.columns)))
        self.width, self.fewest = len(layout.columns), layout.fewest_cells
        self.notes: list[list[str]] | None = None
        """The lines under a new header, until its first row."""

    @property
    def is_first(self) -> bool:
        return self.notes is None and self.places == list(range(self.width))


class DelimitedFile(Table):
    separator: str | None = None
    """If the format fixes it."""

    def __init__(self, file: File, options: Options, layout: TextLayout | None = None) -> None:
        self.file = file
        self._options = options
        if layout is None:
            with self.open(file) as stream:
                layout = find_layout(_first_lines(stream), self.separator)
        if type(self) is DelimitedFile:
            names = {"names": ",".join(column.name for column in layout.columns)}
            self.payload = {"payload": "delimited", **(names if layout.numbered else {})}
        self._layout = layout
        self.columns, self.numbered, self.title = layout.columns, layout.numbered, layout.title
        self.pieces: list[TextPiece] = []
        """If there are any, the table is these files, one after another."""
        self._names = {} if self.numbered else {c.name.casefold(): c.name for c in self.columns}

    def open(self, file: File) -> AbstractContextManager[IO[str]]:
        return open_text(file, self._options)

    @property
    def place(self) -> str:
        return f"{self.file}" + f" or the {len(self.pieces) - 1:,} files after it" * (
            len(self.pieces) > 1
        )

    def take_in(self, file: File) -> bool:
        """Take a small file with the same header, so that its columns need not be judged again."""
        if type(self) is not DelimitedFile or file.suffix != self.file.suffix:
            return False
        own = self.pieces[0] if self.pieces else self._as_piece(self.file)
        other = own and self._as_piece(file)
        if own is None or other is None or other.heading != own.heading:
            return False
        self.pieces += [other] if self.pieces else [own, other]
        return True

    def _as_piece(self, file: File) -> TextPiece | None:
        with self.open(file) as stream:
            text = stream.read(_SMALL)
        *above, body = text.split("\n", self._layout.skip)
        body, separator = body.strip("\n"), self._layout.separator
        first, last = (
            split(line, separator) for line in (body.partition("\n")[0], body.rpartition("\n")[2])
        )
        if len(text) == _SMALL or all(read_number(cell) is None for cell in first[::-1]):
            return None
        shape = re.sub(r"(?:^-)?\d{1,11}(?:\.\d+)?", "0", first[0]), str(len(first) * self.numbered)
        return TextPiece(file, (*above[self._layout.top :], *shape), len(text), (first, last))

    def of_pieces(self, pieces: list[TextPiece]) -> "DelimitedFile":
        table = copy.copy(self)
        table.file, table.pieces = pieces[0].file, pieces
        return table

    def head(self, log: Log) -> Block | None:
        table = self.of_pieces([max(self.pieces, key=lambda p: p.size)]) if self.pieces else self
        return next(table.read(range(len(self.columns)), log, strict=False), None)

    def read(self, wanted: Sequence[int], log: Log, strict: bool = True) -> Iterator[Block]:
        """If `strict`, a later header must have every wanted column, and in the same unit."""
        for texts in self._texts(log):
            if len(texts) > 1 and (cells := self._parse("".join(t for t, *_ in texts), wanted)):
                yield Block(cells)
                continue
            for text, file, heading in texts:
                with file.blamed():
                    cells = self._parse(text, wanted) if heading.is_first else None
                    cells = cells or self._parse_each_line(text, wanted, heading, file, log, strict)
                if len(cells[wanted[0]]):
                    yield Block(cells)

    def _texts(self, log: Log) -> Iterator[list[tuple[str, File, _Heading]]]:
        """About a block of whole lines at a time, from one file or from several."""
        texts, size = [], 0
        for file in [piece.file for piece in self.pieces] or [self.file]:
            with file.blamed(), self.open(file) as stream:
                above = {read_line(stream).rstrip("\n") for _ in range(self._layout.skip)}
                heading = _Heading(self._layout, above)
                for text in read_lines(stream):
                    if not text.endswith("\n"):
                        text = self._without_cut_line(text, file, log) + "\n"
                    texts.append((text, file, heading))
                    if (size := size + len(text)) >= BLOCK_BYTES or not self.pieces:
                        yield texts
                        texts, size = [], 0
        yield texts

    def _without_cut_line(self, text: str, file: File, log: Log) -> str:
        """A line cut within its last cell has all its cells, but ends sooner than the others."""
        *lines, last = text.rsplit("\n", _LINES_COMPARED + 1)
        rows = [line.split(self._layout.separator) for line in [*lines[1:], last]]
        if self._layout.ends_lines:
            *others, own = ((len(row), len(row[-1])) for row in rows)
            cut = bool(others) and own < median_low(others)
        else:  # People leave the last line open, so only a fixed number of decimals tells.
            *decimals, ours = (len(_DECIMALS.findall(row[-1])[0]) for row in rows)
            cut = len(decimals) == _LINES_COMPARED and ours < min(decimals) == max(decimals)
        if not cut or SUMMARY.match(last) or not last.strip("\0\x1a \t,;"):
            return text
        log.drop("cut_line", "lines cut short, skipped", file, 1, last)
        return text.removesuffix(last)

    def _parse(self, text: str, wanted: Sequence[int]) -> dict[int, Cells] | None:
        """The quick way, or None if any line is not a plain row."""
        separator = self._layout.separator
        if _ends_quoted(text) or SUMMARY.search(text[-_LAST_LINES:]):
            return None
        if separator == " ":
            if '"' in text:
                return None
            text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
        data = text.encode(errors="replace")
        numbers = [str(index) for index in range(len(self.columns))]
        kept = [numbers[index] for index in wanted]
        with suppress(pa.ArrowInvalid, IndexError):
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=numbers, use_threads=False, block_size=len(data) + 1
                ),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    include_columns=kept, column_types=dict.fromkeys(kept, pa.string())
                ),
            ).combine_chunks()
            cells = {index: table[str(index)].chunk(0) for index in wanted}
            return cells if _all_are_rows(list(cells.values())) else None
        return None

    def _parse_each_line(
        self,
        text: str,
        wanted: Sequence[int],
        heading: _Heading,
        file: File,
        log: Log,
        strict: bool,
    ) -> dict[int, Cells]:
        rows = []
        for line in filter(None, text.replace("\0", "").replace("\x1a", "").split("\n")):
            width = heading.width
            try:
                row = split(line, self._layout.separator)
            except csv.Error:
                row = [line] * (width + 1)
            if not any(row) or self._is_heading(row, line in heading.lines, heading):
                continue
            if heading.notes is not None:
                self._leave_heading(heading, wanted if strict else (), line)
            if SUMMARY.match(line) or (line[0] == "#" and len(row) != width):
                continue
            if len(row) < (heading.fewest or width):
                log.drop("cut_line", "lines cut short, skipped", file, 1, line)
            elif any(row[width:]):
                log.drop("unreadable", "lines with too many cells, skipped", file, 1, line)
            else:
                places = (heading.places[index] for index in wanted)
                rows.append(["" if at is None or at >= len(row) else row[at] for at in places])
        return {
            index: pa.array([row[at] for row in rows], pa.string())
            for at, index in enumerate(wanted)
        }

    def _is_heading(self, row: list[str], seen: bool, heading: _Heading) -> bool:
        """A header that comes again, perhaps in another order, says where the columns now are."""
        names = [row[0].lstrip('\ufeff"# ').rstrip('"'), *row[1:]]
        known = len(self._names.keys() & map(str.casefold, names))
        under = heading.notes is not None
        if names[0] == "TOA5" or (seen and not known and not under):
            return True
        if any(_STAMPED.match(cell) or read_number(cell) is not None for cell in row):
            return False
        if not (known or under or (len(row) > 1 and any(read_label(Heading(c)).role for c in row))):
            return False
        if heading.notes is not None and known < 2:
            heading.notes.append(row)
            return True
        own = {column.name for column in self.columns}
        names = [n if n in own else self._names.get(n.casefold(), n) for n in names]
        if seen or names == [column.name for column in self.columns]:
            heading.places, heading.width = list(range(len(self.columns))), len(self.columns)
        else:
            places = {name: at for at, name in enumerate(names)}
            heading.places, heading.width = [places.get(c.name) for c in self.columns], len(row)
        heading.notes = []
        return True

    def _leave_heading(self, heading: _Heading, wanted: Sequence[int], line: str) -> None:
        notes, heading.notes = heading.notes, None
        for index in wanted:
            (name, unit, _), at = self.columns[index], heading.places[index]
            now = notes[0][at].strip("-") if notes and at is not None and at < len(notes[0]) else ""
            if at is None or (find_unit(now) != find_unit(unit) and now):
                raise ValueError(
                    f"a new header, before the line {line[:40]!r}, changes the column {name!r} or "
                    "its unit; split the file there, and name both parts"
                )
