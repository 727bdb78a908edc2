"""A device's messages in the order they came, to frames: parts are joined and repeats found."""

import logging
import math
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from qstream.errors import RefusalError
from qstream.formats.device_mapping import DeviceMapping
from qstream.formats.device_payload import parse_form, parse_value
from qstream.formats.roles.quantity import may_be_radians
from qstream.frame import Frame
from qstream.settings import Limits

log = logging.getLogger(__name__)

Outcomes: TypeAlias = Iterator[Frame | RefusalError]
"""What became of each record. It is lazy, so that a long message can be read in turns."""

LONGEST_PART = 1024


class _Partial(NamedTuple):
    began: float
    payloads: dict[str, bytes]


@dataclass(slots=True)
class _Memory:
    """What one stream's earlier records mean for its next."""

    content: int | None = None
    when: float = math.inf
    held: dict[str, tuple[Any, float]] = field(default_factory=dict)
    in_degrees: bool = False


class DeviceFeed:
    """Times are seconds on any steady clock. Memory is bounded by `limits.streams`."""

    def __init__(self, mapping: DeviceMapping, limits: Limits) -> None:
        self._mapping, self._limits = mapping, limits
        self._partial: OrderedDict[str, _Partial] = OrderedDict()
        self._memories: OrderedDict[str, _Memory] = OrderedDict()
        self._bare, self._assumes_degrees = mapping.is_bare, mapping.assumes_degrees
        self._awaited = [key for key in mapping.join if key not in mapping.hold]
        self._warned: set[str] = set()

    @property
    def unfinished(self) -> int:
        """Samples that wait for a part."""
        return len(self._partial)

    @property
    def deadline(self) -> float:
        """When `expire` will next have something to give."""
        oldest = next(iter(self._partial.values()), None)
        return math.inf if oldest is None else oldest.began + self._mapping.join_within

    def read(self, topic: str, payload: bytes, arrival: float) -> Outcomes:
        try:
            if self._mapping.join:
                yield from self._join(topic, payload, arrival)
            else:
                yield from self._records(topic, self._parse(payload), arrival)
        except RefusalError as refusal:
            yield refusal

    def expire(self, now: float) -> Outcomes:
        """The samples that have waited long enough for their other parts."""
        while self._partial and self.deadline <= now:
            yield from self._release(next(iter(self._partial)))

    def _parse(self, payload: bytes) -> Any:
        if len(payload) > self._mapping.payload_bytes:
            raise RefusalError("size", f"{len(payload)} bytes is over the source's payload_bytes")
        if self._mapping.payload == "form":
            return parse_form(payload)
        return parse_value(payload, self._limits, self._bare)

    def _join(self, topic: str, payload: bytes, arrival: float) -> Outcomes:
        yield from self.expire(arrival)
        key, stem = self._match_ending(topic)
        if len(payload) > LONGEST_PART:
            raise RefusalError("size", f"a part to join has at most {LONGEST_PART} bytes")
        if key in self._mapping.hold:
            self._memory(stem).held[key] = self._part(payload), arrival
            return
        if stem in self._partial:
            if key in self._partial[stem].payloads:
                yield from self._release(stem)
        elif len(self._partial) >= self._limits.streams:
            yield from self._release(next(iter(self._partial)))
        payloads = self._partial.setdefault(stem, _Partial(arrival, {})).payloads
        payloads[key] = payload
        if len(payloads) == len(self._awaited):
            yield from self._release(stem)

    def _match_ending(self, topic: str) -> tuple[str, str]:
        for key, ending in self._mapping.join.items():
            if topic.endswith(f"/{ending}"):
                return key, topic.removesuffix(f"/{ending}")
        raise RefusalError("filtered", "not a topic to join")

    def _part(self, payload: bytes) -> Any:
        with suppress(RefusalError):
            return self._parse(payload)
        return None

    def _release(self, stem: str) -> Outcomes:
        began, payloads = self._partial.pop(stem)
        lacking = [key for key in self._awaited if key not in payloads]
        document = dict.fromkeys(lacking) | {k: self._part(part) for k, part in payloads.items()}
        for key in lacking:
            self._warn(
                f"{key} did not come with the rest of a sample; lengthen join_within, "
                f'or if it is sent only when it changes, set hold = ["{key}"]',
                stem,
            )
        for outcome in self._records(stem, document, began):
            if lacking and isinstance(outcome, Frame) and _lacks_speed(outcome):
                yield RefusalError("field", "a direction came with no speed; see join_within")
            else:
                yield outcome

    def _records(self, topic: str, document: Any, arrival: float) -> Outcomes:
        mapping = self._mapping
        try:
            records, names = mapping.split(document), mapping.name_columns(document)
        except RefusalError as refusal:
            yield refusal
            return
        for record in records:
            try:
                if frame := self._sample(topic, mapping.widen(record, document, names), arrival):
                    yield frame
            except RefusalError as refusal:
                yield refusal

    def _sample(self, topic: str, record: Any, arrival: float) -> Frame | None:
        """None if the record brings only values to hold."""
        mapping, unread = self._mapping, set[str]()
        stream = mapping.choose(topic, record, self._limits)
        if mapping.hold and isinstance(record, Mapping):
            held = self._memory(topic if mapping.join else stream).held
            sent = {key: record[key] for key in mapping.hold if key in record}
            held |= {key: (value, arrival) for key, value in sent.items() if _is_small(value)}
            record = {key: value for key, value in record.items() if key not in sent}
            if sent and not mapping.has_any_key(record):
                return None
            if mapping.has_any_key(record):
                fresh = {k: v for k, (v, at) in held.items() if arrival - at <= mapping.hold_for}
                record |= fresh | sent
        frame = mapping.pick(stream, record, unread)
        for path in unread:
            self._warn(f"a value at {path!r} is no number or known word, so it is missing", topic)
        if mapping.repeat_within:
            self._refuse_repeat(frame, arrival)
        if self._assumes_degrees and "direction" in frame.fields:
            self._withhold_radians(frame)
        return frame

    def _memory(self, name: str) -> _Memory:
        if name in self._memories:
            self._memories.move_to_end(name)
        elif len(self._memories) >= self._limits.streams:
            self._memories.popitem(last=False)
        return self._memories.setdefault(name, _Memory())

    def _warn(self, what: str, topic: str) -> None:
        """Once for each cause."""
        if what not in self._warned:
            self._warned.add(what)
            log.warning("%s (first on %r)", what, topic)

    def _withhold_radians(self, frame: Frame) -> None:
        """Until a vane has passed 2π, a direction with a fraction may not be in degrees."""
        memory, direction = self._memory(frame.stream), frame.fields["direction"]
        if memory.in_degrees or math.isnan(direction.flat[0]):
            return
        memory.in_degrees = not may_be_radians(direction).all()
        if not memory.in_degrees and direction.flat[0] % 1:
            direction[:] = math.nan
            self._warn(
                'directions that have not passed 6.3 are missing; add "direction=rad" or '
                '"direction=deg" to the unit',
                frame.stream,
            )

    def _refuse_repeat(self, frame: Frame, arrival: float) -> None:
        content = hash(tuple(values.tobytes() for values in frame.fields.values()))
        when = frame.t if isinstance(frame.t, float) else arrival
        memory = self._memory(frame.stream)
        if content == memory.content and abs(when - memory.when) <= self._mapping.repeat_within:
            raise RefusalError("repeat", "the same reading again")
        memory.content, memory.when = content, when


def _lacks_speed(frame: Frame) -> bool:
    speeds = (frame.fields[role] for role in ("speed", "gust") if role in frame.fields)
    return "direction" in frame.fields and all(math.isnan(speed.flat[0]) for speed in speeds)


def _is_small(value: Any) -> bool:
    return len(str(value)) <= LONGEST_PART
