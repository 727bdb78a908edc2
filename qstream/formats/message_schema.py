"""The keys of qstream's message and their limits, which msgspec checks as it reads."""

import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Raw, Struct

from qstream.errors import RefusalError
from qstream.settings import Limits

VERSION = 1
MOST_AXES = 4
LONGEST_LIST = 4096
LARGEST_SEQ = 2**62
UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)
_LARGEST = sys.float_info.max


class Block(Struct, gc=False):
    dtype: str
    shape: Annotated[tuple[Annotated[int, Meta(gt=0)], ...], Meta(max_length=MOST_AXES)]
    data: memoryview


_Sample: TypeAlias = Annotated[list[float | None], Meta(min_length=1, max_length=LONGEST_LIST)]
_Field: TypeAlias = float | _Sample | Block | None


class Message(Struct, gc=False):
    """`decoder` adds the limits on `fields` and `truth`. What is `Raw` is read only if needed."""

    fields: dict[str, _Field]
    v: Annotated[int, Meta(ge=VERSION, le=VERSION)] = VERSION
    seq: Annotated[int, Meta(ge=0, lt=LARGEST_SEQ)] | None = None
    t: Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)] | Block | None = None
    dt: Annotated[float, Meta(gt=0, le=_LARGEST)] | None = None
    run: Raw = Raw()
    truth: dict[str, Block] | None = None
    kind: Raw = Raw()
    words: Raw = Raw()


@functools.cache
def decoder(fields: int, name_bytes: int) -> Callable[[bytes], Message]:
    """It checks each length before it reads what follows, so no message can fill memory."""
    limits = Limits(fields=fields, name_bytes=name_bytes)
    limited: Any = ("fields", _named(_Field, limits)), ("truth", _named(Block, limits) | None, None)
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
