"""qstream's own message: a frame as a msgpack map."""

import itertools
import math
import reprlib
from collections.abc import Sequence
from typing import Any

import msgpack
import numpy as np

from qstream.arrays import Array, Integers
from qstream.errors import RefusalError
from qstream.formats.message_schema import VERSION, Block, Message, read, read_event, read_run
from qstream.frame import Frame
from qstream.settings import Limits

_CODES = ("f2", "f4", "f8", "c8", "c16", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1")
_DTYPES = {order + code: np.dtype(order + code) for order in ("", *"<>|=") for code in _CODES}
_SCALARS = frozenset((float, type(None)))
_UNLIKE = "the messages of one batch differ in their fields"


def encode(frame: Frame) -> bytes:
    """The message of a frame. The stream's name travels beside it."""
    message: dict[str, object] = {"v": VERSION}
    if frame.seq is not None:
        message["seq"] = int(frame.seq)
    if frame.t is not None:
        message["t"] = _write_block(frame.t) if isinstance(frame.t, np.ndarray) else frame.t
    if frame.dt is not None:
        message["dt"] = frame.dt
    if frame.run is not None:
        message["run"] = frame.run
    if frame.truth:
        message["truth"] = {name: _write_block(values) for name, values in frame.truth.items()}
    if frame.is_event:
        message["kind"] = "alarm" if frame.is_alarm else "event"
    if frame.words:
        message["words"] = frame.words
    message["fields"] = {name: _write_block(values) for name, values in frame.fields.items()}
    data: bytes = msgpack.packb(message)
    return data


def _write_block(values: Array) -> dict[str, object]:
    return {"dtype": values.dtype.str, "shape": values.shape, "data": values.tobytes()}


def stream_name(raw: bytes, limits: Limits) -> str:
    """The name in a message's first part or topic."""
    if not 0 < len(raw) <= limits.name_bytes:
        raise RefusalError("name", f"a name has 1 to {limits.name_bytes} bytes, got {len(raw)}")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise RefusalError("name", "the stream's name is not UTF-8") from None


def decode(stream: str, payload: bytes, limits: Limits, *, widen: bool = True) -> Frame:
    """The frame in a message. Samples `widen` to float64 or complex128, and results do not."""
    message = read(payload, limits)
    fields, counts = read_fields([message], widen=widen)
    t = read_times(message.t, counts[0]) if isinstance(message.t, Block) else message.t
    run, truth = read_run(message.run, limits), read_truth(message.truth)
    frame = Frame(stream, fields, message.seq, t, message.dt, run, truth)
    if message.kind and not widen:
        kind, frame.words = read_event(message, limits)
        frame.is_event, frame.is_alarm = True, kind == "alarm"
    return frame


def read_fields(
    messages: Sequence[Message], *, widen: bool = True
) -> tuple[dict[str, Array], Integers]:
    """The fields of messages that are alike, stacked, and each one's count of samples."""
    tables = [each.fields for each in messages]
    if not tables[0]:
        raise RefusalError("shape", "expected at least one field")
    if len(set(map(len, tables))) > 1:
        raise RefusalError("shape", _UNLIKE)
    fields: dict[str, Array] = {}
    counts: list[int] = []
    for name in tables[0]:
        try:
            values = [table[name] for table in tables]
        except KeyError:
            raise RefusalError("shape", _UNLIKE) from None
        fields[name], rows = _read_column(name, values, widen)
        if counts and rows != counts:
            raise RefusalError("shape", f"{name!r} has {rows[0]} samples, and others {counts[0]}")
        counts = rows
    return fields, np.array(counts)


def _read_column(name: str, values: list[Any], widen: bool) -> tuple[Array, list[int]]:
    kinds = set(map(type, values))
    if kinds <= _SCALARS:
        return np.array(values, np.float64), [1] * len(values)  # A null becomes NaN.
    if kinds == {list} and len(set(map(len, values))) == 1:
        numbers = np.fromiter(itertools.chain.from_iterable(values), np.float64)
        return numbers.reshape(len(values), -1), [1] * len(values)
    if kinds != {Block}:
        raise RefusalError("shape", _UNLIKE)
    forms = {(block.dtype, block.shape, len(block.data)) for block in values}
    if len({(code, shape[1:]) for code, shape, _ in forms}) > 1:
        raise RefusalError("shape", _UNLIKE)
    for code, shape, size in forms:
        dtype = _check_block(name, code, shape, size)
        if not shape:
            raise RefusalError("shape", f"the block {name!r} has no time axis")
    data = values[0].data if len(values) == 1 else b"".join([block.data for block in values])
    column = np.frombuffer(data, dtype).reshape(-1, *shape[1:])
    return _widened(column) if widen else column.copy(), [block.shape[0] for block in values]


def read_truth(truth: dict[str, Block] | None) -> dict[str, Array] | None:
    return {name: _read_block(name, block) for name, block in truth.items()} if truth else None


def read_times(block: Block, rows: int) -> Array:
    t = _read_block("t", block)
    if t.shape != (rows,) or t.dtype.kind == "c" or not np.isfinite(t).all():
        raise RefusalError("shape", "a block of times needs one finite number per sample")
    return t


def _read_block(name: str, block: Block) -> Array:
    dtype = _check_block(name, block.dtype, block.shape, len(block.data))
    return _widened(np.frombuffer(block.data, dtype).reshape(block.shape))


def _check_block(name: str, code: str, shape: tuple[int, ...], size: int) -> np.dtype[Any]:
    if (dtype := _DTYPES.get(code)) is None:
        raise RefusalError("dtype", f"{name!r} needs a dtype like '<f8', got {reprlib.repr(code)}")
    if size != math.prod(shape) * dtype.itemsize:
        raise RefusalError("shape", f"the data of {name!r} are not the bytes of {shape} {code}")
    return dtype


def _widened(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)
