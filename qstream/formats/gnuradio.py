"""The messages of GNU Radio's ZeroMQ stream blocks: perhaps a tag header, then raw vectors."""

import struct

import numpy as np

from qstream.core.arrays import Array
from qstream.core.errors import RefusalError

ITEM_TYPES = {"complex": "<c8", "float": "<f4", "int": "<i4", "short": "<i2", "byte": "i1"}
"""By their names in GNU Radio Companion."""

_MAGIC = b"\xf0\x5f\x01"
_HEADER = struct.Struct("<3xqQ")  # The index of the first vector, and the number of tags.
_TAG_OFFSET_BYTES = 8
_MOST_TAG_VALUES = 100_000

# A tag's key, value and source are serialised PMTs: a type code, then big-endian content.
_SYMBOL, _PAIR, _VECTOR, _DICTIONARY, _UNIFORM_VECTOR, _TUPLE = 2, 7, 8, 9, 10, 12
_SCALAR_BYTES = {0: 0, 1: 0, 3: 4, 4: 8, 5: 16, 6: 0, 11: 8, 13: 8}
_UNIFORM_ITEM_BYTES = (1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16)


def decode_vectors(payload: bytes, item: str, length: int) -> tuple[Array, int | None]:
    """A message's vectors as (n, length), and the index of the first if a tag header gives it."""
    start, seq = _skip_header(payload)
    dtype = np.dtype(ITEM_TYPES[item])
    size = len(payload) - start
    if size == 0 or size % (length * dtype.itemsize):
        raise RefusalError(
            "shape", f"{size} bytes are not whole vectors of {length} items of type {item}"
        )
    vectors = np.frombuffer(payload, dtype, offset=start).reshape(-1, length)
    with np.errstate(invalid="ignore"):  # A signalling NaN is a missing sample like any other.
        return vectors.astype(np.complex128 if item == "complex" else np.float64), seq


def encode_vectors(values: Array) -> bytes:
    """A vector for each row, of type complex or else float."""
    item = "complex" if values.dtype.kind == "c" else "float"
    with np.errstate(over="ignore"):
        return values.astype(ITEM_TYPES[item]).tobytes()


def _skip_header(payload: bytes) -> tuple[int, int | None]:
    if len(payload) < _HEADER.size or not payload.startswith(_MAGIC):
        return 0, None
    seq, tags = _HEADER.unpack_from(payload)
    if seq < 0 or tags > len(payload):
        return 0, None  # Samples that happen to begin like a header.
    try:
        return _skip_tags(payload, tags), seq
    except (LookupError, struct.error):
        raise RefusalError("tags", "the tag header can't be read: turn Pass Tags off") from None


def _skip_tags(payload: bytes, tags: int) -> int:
    position, values_read = _HEADER.size, 0
    for _ in range(tags):
        position += _TAG_OFFSET_BYTES
        pending = 3
        while pending:
            size, children = _measure_value(payload, position)
            position += size
            pending += children - 1
            values_read += 1
            if position > len(payload) or values_read > _MOST_TAG_VALUES:
                raise IndexError
    return position


def _measure_value(payload: bytes, position: int) -> tuple[int, int]:
    """The bytes that a PMT takes itself, and the number of others that follow as its content."""
    code = payload[position]
    if code == _SYMBOL:
        return 3 + struct.unpack_from(">xH", payload, position)[0], 0
    if code in (_PAIR, _DICTIONARY):
        return 1, 2
    if code in (_VECTOR, _TUPLE):
        return 5, struct.unpack_from(">xI", payload, position)[0]
    if code == _UNIFORM_VECTOR:
        kind, count, padding = struct.unpack_from(">xBIB", payload, position)
        return 7 + padding + count * _UNIFORM_ITEM_BYTES[kind], 0
    return 1 + _SCALAR_BYTES[code], 0
