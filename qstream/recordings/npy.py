"""NumPy's `.npy`: time on the first axis and columns on the second, or records with names."""

import io
import math
import tokenize
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from qstream.core.arrays import Array
from qstream.decode.mapping.header import Cells, Log, numbered_columns
from qstream.decode.options import Options
from qstream.decode.roles.names import Heading
from qstream.recordings.archive import File
from qstream.recordings.table import BLOCK_BYTES, Block, Table, read_records


class Npy(Table):
    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        with file.open() as stream:
            start = io.BytesIO(stream.read(BLOCK_BYTES))  # A header may claim any length.
            old = npy.read_magic(start) == (1, 0)
            try:
                header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(start)
            except (SyntaxError, TypeError, tokenize.TokenError):
                raise ValueError("its header is damaged") from None
            self._start = start.tell()
            size = stream.seek(0, io.SEEK_END) - self._start
        shape, self._by_column, self._dtype = header
        fields = self._dtype.names or ()
        kinds = (
            {self._dtype[name].kind for name in fields} - set("USM")
            if fields
            else {self._dtype.kind}
        )
        if not kinds <= set("biufc") or not 1 <= len(shape) <= (1 if fields else 3):
            raise ValueError(f"expected numbers on up to three axes, got {self._dtype} in {shape}")
        if size < math.prod(shape) * self._dtype.itemsize or min(shape[1:], default=1) < 1:
            raise ValueError(f"it is cut short, or its shape {shape} is wrong")
        if len(shape) > 1 and shape[1] > max(shape[0], 256):
            raise ValueError(f"its shape is {shape}; transpose it, so that time is the first axis")
        self._length, self._row = shape[0], shape[1:] or (1,)
        if math.prod(self._row) * self._dtype.itemsize > BLOCK_BYTES:
            raise ValueError(
                f"a row of shape {self._row} is over the limit of {BLOCK_BYTES:,} bytes"
            )
        self.numbered = not fields
        self.columns = list(map(Heading, fields)) or numbered_columns(self._row[0])
        self.kind = "array" if len(shape) == 3 else None

    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        with self.file.open() as stream:
            stream.seek(self._start)
            record = np.dtype((self._dtype, self._row))
            blocks = read_records(stream, record, self.file, log, self._length)
            for rows in self._read_by_column(stream) if self._by_column else blocks:
                yield Block({at: self._cells(rows, at) for at in wanted})

    def _read_by_column(self, stream: IO[bytes]) -> Iterator[Array]:
        """Fortran order, which is how a data frame's values are saved."""
        size, width = self._dtype.itemsize, math.prod(self._row)
        step = BLOCK_BYTES // (size * width)
        for first in range(0, self._length, step):
            count = min(step, self._length - first)
            series = []
            for column in range(width):
                stream.seek(self._start + (column * self._length + first) * size)
                series.append(stream.read(count * size))
            rows = np.frombuffer(b"".join(series), self._dtype)
            yield rows.reshape((count, *self._row), order="F")

    def _cells(self, rows: Array, at: int) -> Cells:
        if self.numbered:
            return rows[:, at]
        values = rows[self.columns[at].name][:, 0]
        return pa.array(values.astype(str)) if values.dtype.kind in "USM" else values
