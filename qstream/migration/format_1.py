"""Reads format 1, which held a stream's state as it lay in memory."""

from typing import Any

import msgpack
import numpy as np
from numpy.lib.format import descr_to_dtype

from qstream.arrays import Array


def unpack(body: bytes | memoryview) -> dict[str, Any]:
    """The plain values and arrays that follow a checkpoint's header."""
    content: dict[str, Any] = msgpack.unpackb(body, ext_hook=_unpack_array)
    return content


def _unpack_array(_code: int, data: bytes) -> Array:
    description, shape, raw = msgpack.unpackb(data, use_list=False)
    fields: Any = description if isinstance(description, str) else list(description)
    return np.frombuffer(raw, descr_to_dtype(fields)).reshape(shape).copy()
