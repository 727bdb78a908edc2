"""JSON Lines: an object or a list on each line. Nested values are columns named `wind.u`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from qstream.formats.files.archive import File
from qstream.formats.files.delimited import open_text, read_lines
from qstream.formats.files.options import Options
from qstream.formats.files.table import Block, Log, Table, numbered_columns
from qstream.formats.roles.names import Column

# Numbers stay text, to share one path with those that devices put in quotes.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


class JsonLines(Table):
    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        self._options = options
        names = dict.fromkeys(name for row in next(self._rows(Log()), []) for name in row)
        if not names:
            raise ValueError("expected JSON Lines: one whole object on each line")
        numbers = numbered_columns(len(names))
        self._keys = list(names)
        self.numbered = all(name.isdecimal() for name in names)
        self.columns = numbers if self.numbered else list(map(Column, names))

    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        for rows in filter(None, self._rows(log)):
            cells = ([row.get(self._keys[at], "") for row in rows] for at in wanted)
            yield Block({at: pa.array(column) for at, column in zip(wanted, cells, strict=True)})

    def _rows(self, log: Log) -> Iterator[list[dict[str, str]]]:
        with open_text(self.file, self._options) as stream:
            for text in read_lines(stream):
                rows = []
                for line in filter(None, (line.strip(" \t,") for line in text.split("\n"))):
                    try:
                        row = dict(
                            _flatten(_DECODER.decode(line), "", self._options.limits.nesting)
                        )
                    except (ValueError, RecursionError):
                        row = {"": ""}
                    if "" in row:
                        reason = "unreadable" if line.endswith(("}", "]")) else "cut_line"
                        log.drop(
                            reason, "lines that are not JSON objects, skipped", self.file, 1, line
                        )
                    elif row:
                        rows.append(row)
                yield rows


def _flatten(value: Any, path: str, depth: int) -> Iterator[tuple[str, str]]:
    if not isinstance(value, dict | list):
        yield path[:-1], "" if value is None else str(value)
    elif depth == 0:
        raise ValueError("nested too deeply")
    else:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(inner, f"{path}{key}.", depth - 1)
