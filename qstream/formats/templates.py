"""A batch of results as messages. Those of one layout differ only in some numbers at fixed places,
so each field is written into all of them at once."""

import functools
from typing import Any, NamedTuple

import msgpack
import numpy as np

from qstream.batch import EACH_TIME, POSITIONS, Batch
from qstream.formats.message_schema import VERSION

_UINT64, _FLOAT64 = b"\xcf", b"\xcb"
"""The marks of msgpack's numbers of fixed width."""
_Field = tuple[str, np.dtype[Any], tuple[int, ...]]


class _Template(NamedTuple):
    blank: bytes
    places: np.dtype[Any]
    """The message as a record, whose fields are the numbers to fill in."""


def encode_batch(batch: Batch) -> list[bytes]:
    """The message of each segment, which `message.decode` reads like any other."""
    columns = [batch.segments[name].tolist() for name in ("count", "stamps", "dt")]
    columns.append([run is not None for run in batch.runs])
    if all(column.count(column[0]) == len(column) for column in columns):
        return _encode_alike(batch, *(column[0] for column in columns))
    indices: dict[tuple[int, int, float, bool], list[int]] = {}
    for index, kind in enumerate(zip(*columns, strict=True)):
        indices.setdefault(kind, []).append(index)
    messages = [b""] * len(batch)
    for kind, alike in indices.items():
        for index, data in zip(alike, _encode_alike(batch.select(alike), *kind), strict=True):
            messages[index] = data
    return messages


def _encode_alike(batch: Batch, count: int, stamps: int, dt: float, has_run: bool) -> list[bytes]:
    fields = tuple((name, values.dtype, values.shape[1:]) for name, values in batch.fields.items())
    each_time = stamps in (EACH_TIME, POSITIONS)
    blank, places = _template(fields, count, each_time, dt, has_run)
    buffer = bytearray(blank) * len(batch)
    messages, first = np.frombuffer(buffer, places), batch.segments["first"]
    whole = len(batch.t) == count * len(batch)
    rows = slice(None) if whole else (first[:, None] + np.arange(count)).ravel()
    messages["seq"] = batch.segments["seq"]
    messages["t"] = batch.t[rows].reshape(-1, count) if each_time else batch.t[first]
    for name, values in zip((places.names or ())[2:], batch.fields.values(), strict=True):
        messages[name] = values[rows].reshape(len(batch), -1)
    encoded: list[bytes] = np.frombuffer(buffer, (np.void, len(blank))).tolist()
    if has_run:
        return [each + _packed(run) for each, run in zip(encoded, batch.runs, strict=True)]
    return encoded


_packed = functools.lru_cache(2**14)(msgpack.packb)


@functools.lru_cache(64)
def _template(
    fields: tuple[_Field, ...], count: int, each_time: bool, dt: float, has_run: bool
) -> _Template:
    """If it has a run, the template ends just before that."""
    packer, blank = msgpack.Packer(), bytearray()
    places: dict[str, tuple[Any, int]] = {}

    def number(name: str, mark: bytes, code: str) -> None:
        blank.extend(packer.pack(name) + mark)
        places[name] = (code, len(blank))
        blank.extend(bytes(8))

    def block(name: str, place: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        zeros = np.zeros((count, *shape), dtype)
        entry = {"dtype": dtype.str, "shape": zeros.shape, "data": zeros.tobytes()}
        blank.extend(packer.pack(name) + packer.pack(entry))
        places[place] = ((dtype, (zeros.size,)), len(blank) - zeros.nbytes)

    blank += (
        packer.pack_map_header(4 + bool(dt) + has_run) + packer.pack("v") + packer.pack(VERSION)
    )
    number("seq", _UINT64, ">u8")
    if each_time:
        block("t", "t", np.dtype(float), ())
    else:
        number("t", _FLOAT64, ">f8")
    if dt:
        blank += packer.pack("dt") + packer.pack(dt)
    blank += packer.pack("fields") + packer.pack_map_header(len(fields))
    for name, dtype, shape in fields:
        block(name, f"field {name}", dtype, shape)
    if has_run:
        blank += packer.pack("run")
    formats, offsets = zip(*places.values(), strict=True)
    record = np.dtype(
        {"names": list(places), "formats": formats, "offsets": offsets, "itemsize": len(blank)}
    )
    return _Template(bytes(blank), record)
