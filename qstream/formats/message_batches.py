"""Many of qstream's messages as batches, with no object for a message beyond its decoding."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from qstream.batch import EACH_TIME, FIRST_TIME, NO_TIMES, SEGMENT, Batch, by_kind, run_number
from qstream.errors import RefusalError
from qstream.formats.message import read_fields, read_times, read_truth, stream_name
from qstream.formats.message_schema import UNREADABLE, Block, Message, decoder, read, read_run
from qstream.settings import Limits

Refuse: TypeAlias = Callable[[int, RefusalError], None]
"""Is given the index of a message that can't be used, and the cause."""

_STAMPS = {type(None): NO_TIMES, float: FIRST_TIME, Block: EACH_TIME}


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
    if type(value) is Block:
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
            if isinstance(t, Block):
                batch.t[first : first + count] = read_times(t, count)
