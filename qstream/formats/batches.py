"""Many of qstream's messages at once, to batches and from them."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgpack
import numpy as np

from qstream.core.batch import (
    EACH_TIME,
    FIRST_TIME,
    NO_TIMES,
    POSITIONS,
    SEGMENT,
    Batch,
    by_kind,
    run_number,
)
from qstream.core.errors import RefusalError
from qstream.core.settings import Limits
from qstream.formats.message import (
    UNREADABLE,
    VERSION,
    ArrayBlock,
    Message,
    decoder,
    read,
    read_fields,
    read_run,
    read_times,
    read_truth,
    stream_name,
)

Refuse: TypeAlias = Callable[[int, RefusalError], None]
"""Is given the index of a message that can't be used, and the cause."""

_STAMPS = {type(None): NO_TIMES, float: FIRST_TIME, ArrayBlock: EACH_TIME}

_UINT64, _FLOAT64 = b"\xcf", b"\xcb"
"""The marks of msgpack's numbers of fixed width."""
_Field = tuple[str, np.dtype[Any], tuple[int, ...]]


def decode_batches(
    names: Sequence[bytes], payloads: Sequence[bytes], limits: Limits, refuse: Refuse
) -> list[Batch]:
    """The samples in some messages. Each segment's `origin` is the index of its message."""
    origins: Sequence[int] = range(len(names))
    try:
        for extreme in (min, max):
            stream_name(extreme(names, key=len), limits)
        if max(map(len, payloads)) > limits.message_bytes:
            raise ValueError
        streams = list(map(bytes.decode, names))
        messages = list(map(decoder(limits.fields, limits.name_bytes), payloads))
    except UNREADABLE:  # Only now is it worth finding out which are wrong, and why.
        streams, messages, origins = _read_singly(names, payloads, limits, refuse)
    return _as_batches(streams, messages, origins, limits, refuse) if messages else []


def _read_singly(
    names: Sequence[bytes], payloads: Sequence[bytes], limits: Limits, refuse: Refuse
) -> tuple[list[str], list[Message], list[int]]:
    streams, messages, origins = [], [], []
    for index, (name, payload) in enumerate(zip(names, payloads, strict=True)):
        try:
            stream, message = stream_name(name, limits), read(payload, limits)
        except RefusalError as refusal:
            refuse(index, refusal)
        else:
            streams.append(stream)
            messages.append(message)
            origins.append(index)
    return streams, messages, origins


def _as_batches(
    streams: list[str],
    messages: list[Message],
    origins: Sequence[int],
    limits: Limits,
    refuse: Refuse,
) -> list[Batch]:
    """One batch if they are alike and sound. Otherwise they part by their forms, or in halves."""
    try:
        return [_as_batch(streams, messages, origins, limits)]
    except RefusalError as refusal:
        if len(messages) == 1:
            refuse(origins[0], refusal)
            return []
    parts, batches = by_kind(list(map(_form, messages)), streams), []
    if len(parts) == 1:
        parts = [range(half := len(messages) // 2), range(half, len(messages))]
    for part in parts:
        some = [streams[k] for k in part], [messages[k] for k in part], [origins[k] for k in part]
        batches += _as_batches(*some, limits, refuse)
    return batches


def _form(message: Message) -> Hashable:
    """Equal for messages whose fields can be stacked."""
    return tuple([(name, _form_of(value)) for name, value in message.fields.items()])


def _form_of(value: Any) -> Hashable:
    if type(value) is ArrayBlock:
        return value.dtype, value.shape[1:]
    return len(value) if type(value) is list else None


def _as_batch(
    streams: list[str], messages: list[Message], origins: Sequence[int], limits: Limits
) -> Batch:
    fields, counts = read_fields(messages)
    segments = np.zeros(len(messages), SEGMENT)
    ends = counts.cumsum()
    segments["first"], segments["count"] = ends - counts, counts
    segments["origin"] = np.arange(len(origins)) if isinstance(origins, range) else origins
    segments["seq"] = [-1 if each.seq is None else each.seq for each in messages]
    if any(intervals := [each.dt or 0.0 for each in messages]):
        segments["dt"] = intervals

    batch = Batch(streams, [None] * len(messages), segments, fields, np.empty(ends[-1]))
    _fill_times(batch, [each.t for each in messages])
    if any(runs := [each.run for each in messages]):
        batch.runs = [read_run(run, limits) for run in runs]
        segments["run"] = list(map(run_number, batch.runs))
    if any(truths := [each.truth for each in messages]):
        batch.truths = list(map(read_truth, truths))
    return batch


def _fill_times(batch: Batch, times: list[Any]) -> None:
    segments, kinds = batch.segments, set(map(type, times))
    if kinds == {float}:
        segments["stamps"], segments["t"] = FIRST_TIME, times
    elif kinds != {type(None)}:
        segments["stamps"] = [_STAMPS[type(t)] for t in times]
        segments["t"] = [t if isinstance(t, float) else 0.0 for t in times]
        for t, (first, count) in zip(times, segments[["first", "count"]].tolist(), strict=True):
            if isinstance(t, ArrayBlock):
                batch.t[first : first + count] = read_times(t, count)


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
