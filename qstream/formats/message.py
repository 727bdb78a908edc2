"""qstream's own message: a frame as a msgpack map."""

import itertools
import math
import reprlib
from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

from qstream.arrays import Array
from qstream.errors import RefusalError
from qstream.frame import Frame
from qstream.settings import Limits

VERSION = 1
MOST_AXES = 4
LONGEST_LIST = 4096
LARGEST_SEQ = 2**62

_CODES = ("f2", "f4", "f8", "c8", "c16", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1")
_DTYPES = {order + code: np.dtype(order + code) for order in ("", *"<>|=") for code in _CODES}
_NUMBER_OR_NULL = frozenset((float, int, type(None)))
_SMALL_MESSAGE = 4096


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
    message = _unpack(payload, limits)
    get = message.get
    if get("v", VERSION) != VERSION:
        raise RefusalError("version", f"expected version {VERSION}, got {reprlib.repr(get('v'))}")

    fields, rows = _named("fields", get("fields"), limits), 0
    for name, value in fields.items():
        fields[name] = values = _read_field(name, value, widen)
        if rows and rows != len(values):
            raise RefusalError("shape", f"{name!r} has {len(values)} samples, and others {rows}")
        rows = len(values)
    if not rows:
        raise RefusalError("shape", "expected at least one field")

    seq, t, dt, run, truth = get("seq"), get("t"), get("dt"), get("run"), get("truth")
    if seq is not None and not (type(seq) is int and 0 <= seq < LARGEST_SEQ):
        raise _malformed("seq", "a whole number, not negative", seq)
    if type(t) is dict:
        t = _read_block("t", t, widen=True)
        if t.shape != (rows,) or t.dtype.kind == "c" or not np.isfinite(t).all():
            raise RefusalError("shape", "a block of times needs one finite number per sample")
    elif t is not None:
        t = _number("t", t, -math.inf)
    if dt is not None:
        dt = _number("dt", dt, 0.0)
    if run is not None and type(run) is not int:
        if type(run) not in (str, bytes, float) or len(str(run)) > limits.name_bytes:
            raise _malformed("run", "a number or a short string", run)
        run = str(run)
    if truth is not None:
        blocks = _named("truth", truth, limits).items()
        truth = {name: _read_block(name, block, widen=True) for name, block in blocks}
    if widen or "kind" not in message:
        return Frame(stream, fields, seq, t, dt, run, truth)
    words = _read_words(get("words", {}), limits)
    return Frame(stream, fields, seq, t, dt, run, truth, True, get("kind") == "alarm", words)


def _read_words(given: object, limits: Limits) -> dict[str, tuple[str, ...]]:
    words = _named("words", given, limits)
    if not all(type(each) is list and {*map(type, each)} == {str} for each in words.values()):
        raise _malformed("words", "a list of strings for each field", given)
    return {name: tuple(each) for name, each in words.items()}


def _unpack(payload: bytes, limits: Limits) -> dict[str, Any]:
    if len(payload) > limits.message_bytes:
        raise RefusalError("size", f"{len(payload)} bytes is over limits.message_bytes")
    # One byte can make a whole list, so a large message must not be all containers.
    hook = _allow_containers(4 * limits.fields + 16) if len(payload) > _SMALL_MESSAGE else None
    try:
        message = msgpack.unpackb(
            payload,
            max_array_len=LONGEST_LIST,
            max_map_len=LONGEST_LIST,
            list_hook=hook,
            object_hook=hook,
        )
    except RefusalError:
        raise
    except msgpack.StackError:
        raise RefusalError("nesting", "the message is nested too deeply") from None
    except (ValueError, OverflowError) as error:
        cause = "bytes follow its end" if isinstance(error, msgpack.ExtraData) else error
        raise RefusalError("malformed", f"not one msgpack map: {cause!s:.100}") from None
    if type(message) is not dict:
        raise _malformed("the message", "a map", message)
    return message


def _allow_containers(most: int) -> Callable[[object], object]:
    count = itertools.count(1)

    def allow(container: object) -> object:
        if next(count) > most:
            raise RefusalError("nesting", f"over {most} lists and maps; send samples as blocks")
        return container

    return allow


def _named(key: str, values: object, limits: Limits) -> dict[str, Any]:
    if type(values) is not dict:
        raise _malformed(key, "a map of names to values", values)
    if len(values) > limits.fields:
        raise RefusalError("size", f"{len(values)} names in {key} is over limits.fields")
    for name in values:
        if type(name) is not str or len(name) > limits.name_bytes:
            raise _malformed(f"a name in {key}", "a short string", name)
    return values


def _read_field(name: str, value: object, widen: bool) -> Array:
    if type(value) is dict:
        block = _read_block(name, value, widen)
        if block.ndim == 0:
            raise RefusalError("shape", f"the block {name!r} has no time axis")
        return block
    for number in value if type(value) is list and value else (value,):
        if type(number) not in _NUMBER_OR_NULL:
            raise _malformed(repr(name), "a number, a flat list of numbers or a block", value)
    return np.array((value,), np.float64)  # A null becomes NaN.


def _read_block(name: str, block: Any, widen: bool) -> Array:
    try:
        code, shape, data = block["dtype"], block["shape"], block["data"]
    except (KeyError, TypeError):
        raise _malformed(repr(name), "a map of dtype, shape and data", block) from None
    dtype = _DTYPES.get(code) if type(code) is str else None
    if dtype is None:
        raise RefusalError("dtype", f"{name!r} needs a dtype like '<f8', got {reprlib.repr(code)}")
    if (
        type(shape) is not list
        or len(shape) > MOST_AXES
        or not all(type(length) is int and length > 0 for length in shape)
    ):
        expected = f"at most {MOST_AXES} positive lengths"
        raise RefusalError("shape", f"{name!r} needs {expected}, got {reprlib.repr(shape)}")
    if type(data) is not bytes or len(data) != math.prod(shape) * dtype.itemsize:
        raise RefusalError("shape", f"the data of {name!r} are not the bytes of {shape} {code}")
    wide = np.complex128 if dtype.kind == "c" else np.float64
    return np.ndarray(shape, dtype, data).astype(wide if widen else dtype)


def _number(key: str, value: Any, above: float) -> float:
    if type(value) not in (float, int) or not above < value < math.inf:
        raise _malformed(key, "a positive number" if above == 0 else "a finite number", value)
    return float(value)


def _malformed(place: str, expected: str, value: object) -> RefusalError:
    # Text is named by its type alone, because a stray payload may hold a secret.
    shown = repr(value) if type(value) in (int, float) else type(value).__name__
    return RefusalError("malformed", f"{place} must be {expected}, got {shown}")
