"""Delimited lines: a table under its header, as in CSV and TOA5, or a Gill's or Young's lines."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from pydantic import Field, model_validator

from qstream.core.errors import InputError, RefusalError
from qstream.core.reader_options import Commas, ReaderOptions
from qstream.core.settings import Limits
from qstream.decode.mapping.header import MOST_COLUMNS, Header, PickedField
from qstream.decode.options import Options, as_keys
from qstream.decode.parsers.layout import SEPARATORS, SUMMARY, TextLayout, find_layout, split
from qstream.decode.parsers.payload import Outcome, Parser, Payload, Warn, decode_text
from qstream.decode.parsers.sonics import SonicParser, has_checksum
from qstream.decode.roles import names, wind
from qstream.decode.roles.names import Heading
from qstream.decode.roles.role import NotFoundError, Role
from qstream.decode.roles.spelling import CALM, is_missing, is_number

_PLAIN_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?")
_STAMP = re.compile(r"\d+[-/:.]\d")
_NO_NUMBER = re.compile(
    rf"\b(?:{CALM.pattern}|nan?|null|mm)\b|(?<=[,;\t|])(?=[,;\t|]|$)", re.IGNORECASE
)
_TITLE_LINES, _LONGEST_TITLE = 20, 200
_PLAIN_BYTES = b"0123456789+-.,:TZ"
_LINES_ABOVE = 300
_CHARACTERS_ABOVE = 2**17


class Delimited(ReaderOptions, Payload):
    """Lines of a Gill or a Young, known by their checksums; or a table such as CSV or TOA5."""

    names: Commas = ()
    """The header, for a sender that has none or sends it only once."""
    separator: str | None = Field(default=None, min_length=1, max_length=1)
    """By default the first found of tab, semicolon, bar, comma and space."""
    field: str = "wind"
    """The field to make. `"voltage"` finds its columns; any other but wind needs `columns`."""

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        is_plain = self.field != "wind" and (self.columns or self.field != "voltage")
        if is_plain and (self.units or self.flag or not self.columns):
            raise ValueError("a field other than wind needs columns, and has no units or flag")
        if idle := self.model_fields_set & {"reference", "sheet", "checksum"}:
            raise ValueError(f"{min(idle)} does not go with this payload")
        try:
            self.options().check()
            if self.names:
                self.roles_in(self.header_of(list(map(Heading, self.names))))
                for key, given in (("time", self.time), ("flag", [self.flag]), ("by", [self.by])):
                    for name in {*given} - {None, "none"}:
                        names.find(list(map(Heading, self.names)), str(name), key)
        except InputError as error:
            raise ValueError(as_keys(error)) from None
        return self

    def parser(self, limits: Limits, warn: Warn) -> Parser:
        return _TableParser(self, warn)

    def options(self) -> Options:
        return Options.of(self, kind="voltage" if self.field == "voltage" else "wind")

    def shows_its_start(self, message: bytes) -> bool:
        return has_checksum(message)

    def header_of(self, columns: list[Heading], title: str = "") -> Header:
        if self.field == "wind" or not self.columns:
            return Header(tuple(columns), title, numbered=_are_numbers(columns))
        places = (names.find(columns, name, "columns") for name in self.columns)
        roles = tuple(Role("", at, missing=self.options().codes) for at in places)
        return Header(tuple(columns), title, fields=(PickedField(self.field, "vector", roles),))

    def roles_in(self, header: Header) -> set[str]:
        """What its names alone show of the samples."""
        if self.field != "wind" or header.numbered:
            return {self.field}
        return {role.name for role in wind.assign(header.columns, self.columns, self.units)}


class _TableParser(Parser):
    """Lines of words are held until a row follows them, which shows whether they are a header."""

    def __init__(self, settings: Delimited, warn: Warn) -> None:
        self._settings = settings
        self._sonic, self._is_sonic = SonicParser(settings.stream, settings.units, warn), False
        self._separator, self._stream = settings.separator, settings.stream
        self._header: Header | None = None
        if settings.names:
            self._header = settings.header_of(list(map(Heading, settings.names)))
        self._above: deque[str] = deque()
        """Since the last row; and until there is a header, any title with numbers in it."""
        self._words = 0
        """How many of those came since the last line with a number."""

    def parse(self, topic: str, message: bytes, arrival: float) -> Iterable[Outcome]:
        """A line of nothing but numbers and stamps, as wide as the header, is a row."""
        if self._header and not (self._words or message.translate(None, _PLAIN_BYTES)):
            cells = message.decode().split(self._separator or ",")
            if len(cells) == len(self._header.columns) > 1 and cells[0][:1].isdigit():
                return ((self._header, self._stream.replace("{topic}", topic), cells),)
        return self._read(topic, message, arrival)

    def _read(self, topic: str, message: bytes, arrival: float) -> Iterator[Outcome]:
        settings = self._settings
        if self._is_sonic or has_checksum(message):
            if settings.names or settings.columns:
                raise RefusalError("field", "a line with a checksum takes no `names` or `columns`")
            for outcome in self._sonic.parse(topic, message, arrival):
                self._is_sonic |= isinstance(outcome, tuple)
                yield outcome
            return
        line = decode_text(message, settings.encoding).strip("\0\x1a")
        cells = self._split(line)
        if not any(cells):
            return
        is_row = any(map(_PLAIN_NUMBER.fullmatch, reversed(cells))) or _has_values(cells)
        if cells[0] == "TOA5":
            self._above.clear()
            self._words, is_row = 0, False
        if not is_row or (self._words and _are_units(cells, self._above[-1])):
            yield from self._hold(line)
            return
        if self._words:
            yield from self._judge(line)
            cells = self._split(line)
        if self._header is None:
            title = (each for each in (*self._above, line) if len(each) <= _LONGEST_TITLE)
            self._above = deque(list(title)[-_TITLE_LINES:])
            raise RefusalError("field", "no header has come; list the columns in `names`")
        if not line[0].isdigit() and SUMMARY.match(line):
            raise RefusalError("filtered", "a row of totals")
        if len(cells) < (
            width := len(self._header.columns)
        ):  # Settings have no cells of their own.
            cells += [""] * sum(is_number(column.unit) for column in self._header.columns)
        if len(cells) != width:
            if len(cells) < width or any(cells[width:]):
                raise RefusalError("shape", f"a line has {len(cells)} cells, not {width}")
            del cells[width:]
        yield self._header, settings.stream.replace("{topic}", topic), cells

    def _split(self, line: str) -> list[str]:
        separator = self._separator
        if separator is None or separator not in line:
            separator = self._settings.separator or next((s for s in SEPARATORS if s in line), " ")
            if self._separator and self._header and len(self._header.columns) == 1:
                separator = self._separator
        try:
            cells = split(line, separator)
        except csv.Error:
            raise RefusalError("malformed", "a line's quotes don't pair") from None
        if len(cells) > MOST_COLUMNS:
            raise RefusalError("size", f"a line has over {MOST_COLUMNS:,} cells")
        return cells

    def _hold(self, line: str) -> Iterator[RefusalError]:
        self._above.append(line)
        self._words += 1
        while len(self._above) > _LINES_ABOVE or sum(map(len, self._above)) > _CHARACTERS_ABOVE:
            self._above.popleft()
            if self._words > len(self._above):
                self._words -= 1
                yield RefusalError("malformed", "a line is neither a row nor a header")

    def _judge(self, row: str) -> Iterator[RefusalError]:
        """Take the words above a row as its header, or refuse them."""
        lines, self._words, words = list(self._above), 0, self._words
        layout = _layout_of(lines, row, self._settings.separator)
        if layout and self._settings.names and len(layout.columns) == len(self._settings.names):
            words = 0  # The user's names stand in for it.
        elif layout and not self._settings.names and self._fits(layout, row):
            self._header = self._settings.header_of(layout.columns, layout.title)
            self._separator, words = self._settings.separator or layout.separator, 0
        if self._header:
            self._above.clear()
        for _ in range(words):
            yield RefusalError("malformed", "a line is neither a row nor a header")

    def _fits(self, layout: TextLayout, row: str) -> bool:
        """A row that fits the present header leaves it only for one that is plainly its like."""
        if self._header is None or not (present := self._roles(self._header.columns)):
            return True
        known = {column.name.casefold() for column in self._header.columns}
        shared = len(known & {column.name.casefold() for column in layout.columns})
        is_as_wide = len(split(row, self._separator or " ")) == len(self._header.columns)
        roles = self._roles(layout.columns)
        return 2 * shared >= len(known) or (roles >= present if is_as_wide else bool(roles))

    def _roles(self, columns: Sequence[Heading]) -> set[str]:
        try:
            return self._settings.roles_in(self._settings.header_of(list(columns)))
        except NotFoundError:
            return set()
        except InputError:  # It has wind, in a form that must be asked about.
            return set() if self._settings.columns else {*wind.ROLES}


def _layout_of(above: list[str], row: str, separator: str | None) -> TextLayout | None:
    """That of a header in these lines, if the row fits it."""
    probe = _NO_NUMBER.sub("0", row)  # A calm, or a lack of values, shows the columns as well.
    try:
        layout = find_layout([*above, *[probe] * 3], separator)
    except (ValueError, csv.Error):
        return None
    cells = split(row, layout.separator)
    width = len(layout.columns)
    cells += [""] * sum(is_number(column.unit) for column in layout.columns) * (len(cells) < width)
    return (
        layout if not layout.numbered and len(cells) >= width and not any(cells[width:]) else None
    )


def _are_units(cells: list[str], above: str) -> bool:
    """Dashes for none; or an oscilloscope's, which have the times of its sweep among them."""
    return not set("".join(cells)) - {"-"} or "start,increment" in above.lower()


def _are_numbers(columns: list[Heading]) -> bool:
    return all(column.name == str(number) for number, column in enumerate(columns, 1))


def _has_values(cells: list[str]) -> bool:
    values = (is_number(cell) or _STAMP.match(cell) or CALM.fullmatch(cell) for cell in cells)
    return any(values) or all(map(is_missing, cells))
