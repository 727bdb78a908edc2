"""An Excel workbook. Its sheet is read as the text that saving it would give."""

import csv
import functools
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any
from xml.etree.ElementTree import ParseError

import openpyxl

from qstream.core.units import find_unit
from qstream.decode.options import Options
from qstream.decode.roles.spelling import is_number
from qstream.recordings.archive import File
from qstream.recordings.delimited import DelimitedFile

_FIRST_ROWS = 1000


class Xlsx(DelimitedFile):
    separator = "\t"

    def __init__(self, file: File, options: Options) -> None:
        text = io.StringIO()
        with file.open() as stream, warnings.catch_warnings(action="ignore"):
            file.members(stream)  # Refuses one that unpacks to too much.
            try:
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
                sheet = _choose_sheet(book, options.sheet)
                sheet.reset_dimensions()  # Some programs state them wrongly.
                writer, width = csv.writer(text, delimiter="\t", lineterminator="\n"), 0
                for row in sheet.iter_rows():
                    width = max(width, len(row))
                    writer.writerow([*map(_shown, row), *[None] * (width - len(row))])
                    file.require_within_limit(text.tell())
            except (LookupError, TypeError, AttributeError, ParseError) as error:
                raise ValueError(f"the workbook is damaged: {error}") from None
        self._text = text.getvalue()
        self.remarks = (f"sheet {sheet.title!r}",) * (len(book.sheetnames) > 1)
        super().__init__(file, options)

    @contextmanager
    def open(self, file: File) -> Iterator[IO[str]]:
        yield io.StringIO(self._text)


def _shown(cell: Any) -> object:
    """A cell's format may be all that states its unit, as in `0.0" kt"`."""
    unit = _unit_in(cell.number_format) if isinstance(cell.value, int | float) else None
    return f"{cell.value} {unit}" if unit else cell.value


@functools.lru_cache(256)
def _unit_in(form: str) -> str | None:
    units = (find_unit(text, "speed", whole=True) for text in re.findall(r'"([^"]+)"', form))
    return next((unit.name for unit in units if unit), None)


def _choose_sheet(book: Any, name: str | None) -> Any:
    sheets = book.worksheets
    if name is None:
        found = [sheet for sheet in sheets if _has_table(sheet)] or sheets[:1]
    else:
        found = [sheet for sheet in sheets if sheet.title.casefold() == name.casefold()]
    if len(found) != 1:
        options = " or ".join(f"--sheet {sheet.title!r}" for sheet in found or sheets)
        cause = "several sheets hold numbers" if found else f"there is no sheet {name!r}"
        raise ValueError(f"{cause}; add {options}")
    return found[0]


def _has_table(sheet: Any) -> bool:
    rows = islice(sheet.values, _FIRST_ROWS)
    return sum(any(is_number(str(cell)) for cell in row) for row in rows) > 2
