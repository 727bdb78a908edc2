"""JSON Lines: an object or a list on each line. Nested values are columns named `wind.u`."""

from collections.abc import Iterator, Sequence
from typing import Any

from qstream.core.errors import RefusalError
from qstream.decode.mapping.cells import as_arrow
from qstream.decode.mapping.header import Log, numbered_columns
from qstream.decode.options import Options
from qstream.decode.parsers.json_text import flatten, parse_json
from qstream.decode.roles.names import Heading
from qstream.recordings.archive import File
from qstream.recordings.delimited import open_text, read_lines
from qstream.recordings.table import Block, Table


class JsonLines(Table):
    def __init__(self, file: File, options: Options) -> None:
        self.file, self.payload = file, {"payload": "json"}
        self._options = options
        names = dict.fromkeys(name for row in next(self._rows(Log()), []) for name in row)
        if not names:
            raise ValueError("expected JSON Lines: one whole object on each line")
        numbers = numbered_columns(len(names))
        self._keys = list(names)
        self.numbered = all(name.isdecimal() for name in names)
        self.columns = numbers if self.numbered else list(map(Heading, names))

    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        for rows in filter(None, self._rows(log)):
            yield Block({at: as_arrow([row.get(self._keys[at]) for row in rows]) for at in wanted})

    def _rows(self, log: Log) -> Iterator[list[dict[str, Any]]]:
        with open_text(self.file, self._options) as stream:
            for text in read_lines(stream):
                rows = []
                for line in filter(None, (line.strip(" \t,") for line in text.split("\n"))):
                    try:
                        document = parse_json(line, self._options.limits)
                    except RefusalError:
                        document = None
                    if not isinstance(document, dict | list):
                        reason = "unreadable" if line.endswith(("}", "]")) else "cut_line"
                        what = "lines that are not JSON objects, skipped"
                        log.drop(reason, what, self.file, 1, line)
                    elif row := dict(flatten(document)):
                        rows.append(row)
                yield rows
