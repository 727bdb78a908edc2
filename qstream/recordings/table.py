"""What every format presents: named columns, read a block of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from qstream.core.arrays import Array
from qstream.decode.mapping.header import Cells, Header, Log
from qstream.decode.options import Kind
from qstream.decode.roles.names import Heading
from qstream.recordings.archive import File

BLOCK_BYTES = 2**20
"""About how much of a file is read at once. A line or record must fit."""
MOST_HELD = 2_000_000
"""Rows of a table that is not in time order, which must be held in memory to sort it."""


class Block(NamedTuple):
    cells: dict[int, Cells]
    t: float = np.nan
    dt: float = np.nan
    """Where the file states its rate, the rows are consecutive: the first at `t`, `dt` apart."""


class Record(NamedTuple):
    """A disturbance recorder's file."""

    station: str
    start: float
    stop: float
    """When a next sample would be due."""
    dt: float
    nominal: float
    """The line's frequency in hertz, or 0."""
    trigger: float
    channels: str = ""
    """What tells one bus's voltages from the others', in a file that has several."""

    @property
    def bus(self) -> str:
        return ": ".join(filter(None, (self.station, self.channels)))


class Table(ABC):
    file: File
    columns: list[Heading]
    kind: Kind | None = None
    """What the format always holds."""
    numbered = False
    """The columns have no names, only their numbers."""
    title = ""
    """What stands above the header."""
    remarks: tuple[str, ...] = ()
    """What was assumed in reading it."""
    rate_evidence = "as stated"
    """Of the `dt` that its blocks have, if they have one."""
    record: Record | None = None
    sonic: tuple[str, float | None] = ("", None)
    """The anemometer's model and the bearing of its north, where the file states them."""
    payload: Mapping[str, str] | None = None
    """The keys with which a source reads the same lines as they are written."""
    sensor_column: int | None = None
    """Where several sensors share a line: a column with the ending of each one's stream."""

    @property
    def header(self) -> Header:
        return Header(tuple(self.columns), self.title, self.numbered, self.kind, self.sonic)

    @property
    def place(self) -> str:
        """Where its rows are from."""
        return str(self.file)

    def head(self, log: Log) -> Block | None:
        """The first rows of every column."""
        return next(self.read(range(len(self.columns)), log), None)

    @abstractmethod
    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        """The cells of the `wanted` columns, from the first row."""


def read_records(
    stream: IO[bytes], record: np.dtype[Any], file: File, log: Log, most: int = 2**62
) -> Iterator[Array]:
    """Blocks of binary records, up to the end of the stream or `most` records."""
    size = record.itemsize
    if not 0 < size <= BLOCK_BYTES:
        raise ValueError(f"a row takes {size:,} bytes, and the limit is {BLOCK_BYTES:,}")
    while most > 0 and (data := stream.read(min(most, BLOCK_BYTES // size) * size)):
        count, rest = divmod(len(data), size)
        log.drop("cut_line", "records cut short and skipped", file, int(rest > 0))
        most -= count
        if count:
            yield np.frombuffer(data, record, count)
