"""SigMF: a `.sigmf-meta` beside its `.sigmf-data`, or the two in a `.sigmf` archive.

The `sigmf` package names the sample type. The samples are read here, because it rounds them to
single precision.
"""

import io
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import PurePosixPath

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from sigmf.sigmffile import dtype_info

from qstream.core.arrays import Array
from qstream.decode.mapping.header import Log, numbered_columns
from qstream.decode.options import Options
from qstream.recordings.archive import File
from qstream.recordings.table import BLOCK_BYTES, Block, Table, read_records

_LARGEST_METADATA = 256 * BLOCK_BYTES


class _Core(BaseModel):
    model_config = ConfigDict(alias_generator="core:{}".format, allow_inf_nan=False)


class _Global(_Core):
    datatype: str = Field(pattern=r"^[cr]((f32|f64|[iu]32|[iu]16)_[lb]e|[iu]8(_[lb]e)?)$")
    sample_rate: float | None = Field(default=None, ge=1e-9, le=1e15)
    num_channels: int = Field(default=1, ge=1)
    dataset: str | None = None
    offset: int = Field(default=0, ge=0, lt=2**63)
    trailing_bytes: int = Field(default=0, ge=0)


class _Capture(_Core):
    sample_start: int = Field(default=0, ge=0, lt=2**63)
    global_index: int | None = Field(default=None, ge=0, lt=2**63)
    header_bytes: int = Field(default=0, ge=0, lt=2**40)
    time: datetime | None = Field(default=None, alias="core:datetime")


class _Metadata(BaseModel):
    whole: _Global = Field(alias="global")
    captures: list[_Capture] = []


class Sigmf(Table):
    kind = "array"
    numbered = True

    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        with file.open() as stream:
            if stream.seek(0, io.SEEK_END) > _LARGEST_METADATA:
                raise ValueError(f"it is over the limit of {_LARGEST_METADATA:,} bytes")
            stream.seek(0)
            text = stream.read().decode(options.encoding, "replace")
        try:
            metadata = _Metadata.model_validate_json(text)
        except ValidationError as error:
            problem = error.errors()[0]
            raise ValueError(
                f"{' '.join(map(str, problem['loc']))} {problem['msg']}".strip()
            ) from None
        self._global = metadata.whole
        self._captures = sorted(metadata.captures, key=lambda capture: capture.sample_start)
        name = PurePosixPath(self._global.dataset or f"{file.name.stem}.sigmf-data").name
        data = file.beside(name)
        if data is None:
            raise ValueError(f"its samples are missing: there is no {name!r} beside it")
        self._data = data
        self.columns = numbered_columns(self._global.num_channels)
        self._type = dtype_info(self._global.datatype)
        self.remarks = (self._global.datatype,)

    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        parts = 2 if self._type["is_complex"] else 1
        record = np.dtype((self._type["component_dtype"], (len(self.columns), parts)))
        dt = 1 / (self._global.sample_rate or np.nan)
        captures = self._captures or [_Capture()]
        # A sample's index counts from `offset` if the recording is one part of a longer one.
        offset = self._global.offset if captures[0].sample_start >= self._global.offset else 0
        stops = [capture.sample_start - offset for capture in captures[1:]]
        t, done, skipped = 0.0, 0, None
        with self._data.open() as stream:
            end = stream.seek(0, io.SEEK_END) - self._global.trailing_bytes
            stream.seek(0)
            for capture, stop in zip(captures, [*stops, 2**63], strict=True):
                if capture.global_index is not None:
                    before, skipped = skipped, capture.global_index - capture.sample_start
                    t += (skipped - (before or 0)) * dt * (capture is not captures[0])
                if capture.time is not None:
                    start = capture.time.replace(tzinfo=capture.time.tzinfo or UTC).timestamp()
                    t = start - (capture.sample_start - offset - done) * dt
                left = max(0, end - stream.seek(min(end, stream.tell() + capture.header_bytes)))
                count, first = min(stop - done, left // record.itemsize), done
                for records in read_records(stream, record, self._data, log, count):
                    cells = {at: self._samples(records[:, at]) for at in wanted}
                    yield Block(cells, t + (done - first) * dt, dt)
                    done += len(records)
                t += (done - first) * dt
            log.drop(
                "cut_line", "samples cut short and skipped", self._data, int(stream.tell() < end)
            )

    def _samples(self, parts: Array) -> Array:
        """Integers are scaled so that full scale is 1."""
        values = parts.astype(np.float64)
        if self._type["is_fixedpoint"]:
            values /= 2.0 ** (8 * self._type["component_size"] - 1)
            values -= self._type["is_unsigned"]
        return (values.view(np.complex128) if self._type["is_complex"] else values)[:, 0]
