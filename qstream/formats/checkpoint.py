"""A snapshot as bytes: a mark, the format's version, a SHA-256 digest, then msgpack.

The msgpack may be compressed by zlib.
"""

import functools
import hashlib
import struct
import zlib
from typing import Any

import msgpack
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from qstream.core.arrays import Array
from qstream.core.errors import InputError
from qstream.engine.snapshot import Snapshot
from qstream.migration import format_1, format_2

VERSION = 3
_MARK = b"qstream checkpoint\n"
_HEADER = struct.Struct(f"<{len(_MARK)}sH32s")
HEADER_BYTES = _HEADER.size
_ZLIB = b"\x78"
"""How zlib's data begin, and no msgpack map does."""
_ARRAY = ""
"""The only key of a map that stands for an array: its type, shape and bytes.

The type is as in a `.npy` file: a text such as "<f8", or for records a list of their fields.
"""


class NewerFormatError(OSError):
    """State that a later release wrote. It is not an `InputError`, which would mean damage."""


def refuse_newer(
    version: int, place: object, newest: int = VERSION, of: str = "checkpoint"
) -> None:
    if version > newest:
        raise NewerFormatError(
            f"{place} has {of} format {version}, which this release can't read there; "
            "upgrade qstream, or keep its state elsewhere"
        )


def encode(snapshot: Snapshot, *, compress: bool = False) -> bytes:
    """The bytes of a snapshot, or of any map of plain values and arrays."""
    body: bytes = msgpack.packb(snapshot, default=_pack_array)
    body = zlib.compress(body, 1) if compress else body
    return _HEADER.pack(_MARK, VERSION, hashlib.sha256(body).digest()) + body


def version_of(data: bytes) -> int:
    if len(data) < HEADER_BYTES or not data.startswith(_MARK):
        raise InputError("it does not start like a checkpoint")
    return int(_HEADER.unpack_from(data)[1])


def decode(data: bytes) -> Snapshot:
    """What some bytes of any earlier format hold, in today's form. Damage is an `InputError`."""
    refuse_newer(version := version_of(data), "a checkpoint")
    body = memoryview(data)[HEADER_BYTES:]
    if hashlib.sha256(body).digest() != _HEADER.unpack_from(data)[2]:
        raise InputError("its checksum is wrong")
    try:
        if version == 1:
            return format_2.upgrade(format_1.read(body))
        if version not in (2, VERSION):
            raise ValueError(f"there is no format {version}")
        packed = zlib.decompress(body) if body[:1] == _ZLIB else body
        snapshot: Snapshot = msgpack.unpackb(
            packed, object_hook=_unpack_array, strict_map_key=False
        )
        return format_2.upgrade(snapshot) if version == 2 else snapshot
    except Exception as error:
        raise InputError(f"its content is malformed: {error!r}") from None


def _pack_array(values: Any) -> Any:
    if isinstance(values, np.ndarray):
        return {_ARRAY: (_describe(values.dtype), values.shape, values.tobytes())}
    if isinstance(values, np.generic):
        return values.item()
    raise TypeError(f"a checkpoint holds plain values and arrays of them, not {type(values)}")


@functools.cache
def _describe(dtype: np.dtype[Any]) -> Any:
    if dtype.hasobject or not (dtype.kind in "biufcSU" or dtype.names):
        raise TypeError(f"a checkpoint holds plain values and arrays of them, not of {dtype}")
    return dtype_to_descr(dtype)


def _unpack_array(values: dict[Any, Any]) -> dict[Any, Any] | Array:
    if len(values) != 1 or not isinstance(values.get(_ARRAY), list):
        return values
    kind, shape, raw = values[_ARRAY]
    return np.frombuffer(raw, descr_to_dtype(kind)).reshape(shape).copy()
