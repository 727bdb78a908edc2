"""Campbell Scientific's binary table file, TOB1."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from qstream.core.arrays import Array, Floats
from qstream.decode.mapping.header import Cells, Log
from qstream.decode.options import Options
from qstream.decode.parsers.layout import split
from qstream.decode.roles.names import Heading
from qstream.recordings.archive import File
from qstream.recordings.table import BLOCK_BYTES, Block, Table, read_records

_EPOCH = np.datetime64("1990-01-01", "ns")
_TYPES = {
    **dict.fromkeys(["IEEE4", "IEEE4L"], "<f4"),
    **dict.fromkeys(["IEEE8", "IEEE8L"], "<f8"),
    **dict.fromkeys(["FP2", "UINT2"], ">u2"),
    **dict.fromkeys(["BOOL", "BOOL8"], "u1"),
    **{"IEEE4B": ">f4", "IEEE8B": ">f8", "ULONG": "<u4", "LONG": "<i4", "USHORT": "<u2"},
    **{"SHORT": "<i2", "UINT4": ">u4", "INT4": ">i4", "INT2": ">i2", "BOOL2": "u2", "BOOL4": "u4"},
    **{"SECNANO": "<u4,<u4", "NSEC": ">u4,>u4"},
}


class Tob1(Table):
    """TOA5's header and a line of types, then binary records."""

    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        with file.open() as stream:
            lines = [stream.readline(BLOCK_BYTES) for _ in range(5)]
        self._start = sum(map(len, lines))
        _, names, units, _, types = (split(line.decode("latin-1"), ",") for line in lines)
        if not 0 < len(names) == len(units) == len(types):
            raise ValueError("its TOB1 header is cut short")
        self._types = [name.upper() for name in types]
        self._record = np.dtype([("", _numpy_type(name)) for name in self._types])
        self.columns = list(map(Heading, names, units))
        self._stamped = names[:2] == ["SECONDS", "NANOSECONDS"] and types[:2] == ["ULONG"] * 2
        if self._stamped:
            self.columns[:2] = [Heading("TIMESTAMP")]

    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        with self.file.open() as stream:
            stream.seek(self._start)
            for records in read_records(stream, self._record, self.file, log):
                yield Block({index: self._cells(records, index) for index in wanted})

    def _cells(self, records: Array, index: int) -> Cells:
        if self._stamped and index == 0:
            return _stamps(records)
        index += self._stamped
        values = records[f"f{index}"]
        if values.dtype.names:
            return _stamps(values)
        if values.dtype.kind == "S":
            return pa.array(np.char.decode(values, "latin-1"))
        return decode_fp2(values) if self._types[index] == "FP2" else values


def _numpy_type(name: str) -> str:
    if text := re.fullmatch(r"ASCII\(([1-9]\d{0,4})\)", name):
        return f"S{text[1]}"
    if name not in _TYPES:
        raise ValueError(f"unknown TOB1 type {name[:20]!r}")
    return _TYPES[name]


def _stamps(records: Array) -> Cells:
    nanoseconds = records["f0"].astype(np.int64) * 10**9 + records["f1"]
    return pa.array(_EPOCH + nanoseconds.astype("timedelta64[ns]"))


def decode_fp2(words: Array) -> Floats:
    """A sign, two bits of decimal places and thirteen of digits; digits past 7999 are codes.

    >>> decode_fp2(np.array([0x456B, 0xE001, 0x9FFE])).tolist()
    [13.87, -0.001, nan]
    """
    digits = words & 0x1FFF
    values = np.where(words & 0x8000, -1.0, 1.0) * digits / 10.0 ** (words >> 13 & 3)
    return np.where(digits > 7999, np.nan, values)
