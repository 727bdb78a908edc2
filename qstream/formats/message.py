"""qstream's own message: a frame as a msgpack map."""

import functools
import itertools
import math
import reprlib
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any, TypeAlias

import msgpack
import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct

from qstream.core.arrays import Array, Integers
from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.core.settings import Limits

VERSION = 1
MOST_AXES = 4
LONGEST_LIST = 4096
LARGEST_SEQ = 2**62
UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)
_LARGEST = sys.float_info.max

_CODES = ("f2", "f4", "f8", "c8", "c16", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1")
_DTYPES = {order + code: np.dtype(order + code) for order in ("", *"<>|=") for code in _CODES}
_SCALARS = frozenset((float, type(None)))
_UNLIKE = "the messages of one batch differ in their fields"


class ArrayBlock(Struct, gc=False):
    dtype: str
    shape: Annotated[tuple[Annotated[int, Meta(gt=0)], ...], Meta(max_length=MOST_AXES)]
    data: memoryview


_Sample: TypeAlias = Annotated[list[float | None], Meta(min_length=1, max_length=LONGEST_LIST)]
_Field: TypeAlias = float | _Sample | ArrayBlock | None


class Message(Struct, gc=False):
    """`decoder` adds the limits on `fields` and `truth`. What is `Raw` is read only if needed."""

    fields: dict[str, _Field]
    v: Annotated[int, Meta(ge=VERSION, le=VERSION)] = VERSION
    seq: Annotated[int, Meta(ge=0, lt=LARGEST_SEQ)] | None = None
    t: Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)] | ArrayBlock | None = None
    dt: Annotated[float, Meta(gt=0, le=_LARGEST)] | None = None
    run: Raw = Raw()
    truth: dict[str, ArrayBlock] | None = None
    kind: Raw = Raw()
    words: Raw = Raw()


@functools.cache
def decoder(fields: int, name_bytes: int) -> Callable[[bytes], Message]:
    """It checks each length before it reads what follows, so no message can fill memory."""
    limits = Limits(fields=fields, name_bytes=name_bytes)
    limited: Any = (
        ("fields", _named(_Field, limits)),
        ("truth", _named(ArrayBlock, limits) | None, None),
    )
    kind: Any = msgspec.defstruct("Message", limited, bases=(Message,))
    return msgspec.msgpack.Decoder(kind).decode


def _named(value: Any, limits: Limits) -> Any:
    name = Annotated[str, Meta(max_length=limits.name_bytes)]
    return Annotated[dict[name, value], Meta(max_length=limits.fields)]


def read(payload: bytes, limits: Limits) -> Message:
    if len(payload) > limits.message_bytes:
        raise RefusalError("size", f"{len(payload)} bytes is over limits.message_bytes")
    try:
        return decoder(limits.fields, limits.name_bytes)(payload)
    except msgspec.ValidationError as error:
        raise _explain(payload, str(error), limits) from None
    except RecursionError:
        raise RefusalError("nesting", "the message is nested too deeply") from None
    except UNREADABLE as error:
        cause = str(error).removeprefix("MessagePack data is malformed: ")
        raise RefusalError("malformed", f"not one msgpack map: {cause:.100}") from None


def _explain(payload: bytes, error: str, limits: Limits) -> RefusalError:
    """msgspec names types and places, and never a value, which in a stray payload may be secret."""
    fault, _, place = error.partition(" - at ")
    place = place.replace("`", "").replace("$.", "") or "the message"
    if place == "v":
        return RefusalError("version", f"expected version {VERSION}")
    if place in ("fields", "truth") and "length" in fault:
        return RefusalError("size", f"the names in {place} are over limits.fields")
    reason = "dtype" if place.endswith(".dtype") else "malformed"
    reason = "shape" if ".shape" in place or place.endswith(".data") else reason
    if place.startswith("fields[...]"):
        place = place.replace("fields[...]", _wrong_field(payload, limits))
        fault += "; a field is a number, a flat list of numbers or a block"
    return RefusalError(reason, f"{place}: {fault[0].lower()}{fault[1:]}")


def _wrong_field(payload: bytes, limits: Limits) -> str:
    name, field = "a field", msgspec.msgpack.Decoder(_Field)
    with suppress(*UNREADABLE):
        outline: Any = msgspec.msgpack.decode(payload, type=_outline(limits))
        for key, value in outline.fields.items():
            name = repr(key)
            field.decode(value)
    return name


@functools.cache
def _outline(limits: Limits) -> type[Struct]:
    return msgspec.defstruct("Outline", [("fields", _named(Raw, limits))])


def read_run(raw: Raw, limits: Limits) -> str | int | None:
    run = _run_in(bytes(raw)) if 0 < len(raw) <= 4 * limits.name_bytes + 5 else None
    if (run is None and bytes(raw) not in (b"", b"\xc0")) or len(
        str(run or "")
    ) > limits.name_bytes:
        raise RefusalError("malformed", "run must be a number or a short string")
    return run


@functools.lru_cache(2**14)
def _run_in(raw: bytes) -> str | int | None:
    with suppress(*UNREADABLE, TypeError):
        run = msgspec.msgpack.decode(raw)
        return run if type(run) is int else str(run) if type(run) in (str, bytes, float) else None
    return None


def read_event(message: Message, limits: Limits) -> tuple[str, dict[str, tuple[str, ...]]]:
    """Its `kind` and its `words`."""
    try:
        kind, words = (
            msgspec.msgpack.decode(message.kind, type=str),
            _named(tuple[str, ...], limits),
        )
        return kind, msgspec.msgpack.decode(message.words, type=words) if message.words else {}
    except UNREADABLE as error:
        raise RefusalError("malformed", f"an event's kind or words: {error}") from None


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
    t = read_times(message.t, counts[0]) if isinstance(message.t, ArrayBlock) else message.t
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
    if kinds != {ArrayBlock}:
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


def read_truth(truth: dict[str, ArrayBlock] | None) -> dict[str, Array] | None:
    return {name: _read_block(name, block) for name, block in truth.items()} if truth else None


def read_times(block: ArrayBlock, rows: int) -> Array:
    t = _read_block("t", block)
    if t.shape != (rows,) or t.dtype.kind == "c" or not np.isfinite(t).all():
        raise RefusalError("shape", "a block of times needs one finite number per sample")
    return t


def _read_block(name: str, block: ArrayBlock) -> Array:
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
