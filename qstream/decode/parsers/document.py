"""JSON and form encoding: a document on each line, or in each message."""

import math
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from qstream.core.errors import RefusalError
from qstream.core.settings import Limits
from qstream.decode.mapping.header import Header
from qstream.decode.parsers.device import DeviceMapping, Picker
from qstream.decode.parsers.json_text import flatten, parse_form, parse_value
from qstream.decode.parsers.payload import Outcome, Parser, Payload, Row, Warn, decode_text
from qstream.decode.recent import Recent
from qstream.decode.roles.names import Heading

LONGEST_PART = 1024
_MOST_KEYS = 1000


class Document(DeviceMapping, Payload):
    """One document in each line, datagram or request. A path is a JMESPath expression."""

    def parser(self, limits: Limits, warn: Warn) -> Parser:
        return (_Joiner if self.join else _Documents)(self, limits, warn)

    @property
    def repeat_window(self) -> float:
        return self.repeat_within

    def messages_in(self, data: bytes) -> list[bytes | RefusalError]:
        data = data.strip()
        if b"\n" in data or b"\r" in data:
            # One document can't have an object on each of several lines.
            lines = list(filter(None, map(bytes.strip, data.splitlines())))
            if all(line.startswith(b"{") and line.endswith(b"}") for line in lines):
                return super().messages_in(data)
        return [data]

    def shows_its_start(self, message: bytes) -> bool:
        return message.startswith(b"{")


class _Documents(Parser):
    """Memory is bounded by `limits.streams`."""

    serves_all = True

    def __init__(self, mapping: DeviceMapping, limits: Limits, warn: Warn) -> None:
        self._mapping, self._limits, self._warn = mapping, limits, warn
        self._picker, self._is_bare = Picker(mapping) if mapping.fields else None, mapping.is_bare
        self._is_plain = mapping.records is None and isinstance(mapping.columns, tuple)
        self._held = Recent[str, dict[str, tuple[Any, float]]](limits.streams)
        self._tables = Recent[str, tuple[Header, dict[str, None]]](limits.streams)
        """With no `fields`: each stream's header, and all the keys that it has sent."""

    def parse(self, topic: str, message: bytes, arrival: float) -> Iterator[Outcome]:
        return self._records(topic, self._decode(message), arrival)

    def _decode(self, message: bytes) -> Any:
        mapping = self._mapping
        if len(message) > mapping.payload_bytes:
            raise RefusalError("size", f"{len(message)} bytes is over the source's payload_bytes")
        text = decode_text(message, mapping.encoding)
        if mapping.payload == "form":
            return parse_form(text)
        return parse_value(text, self._limits, self._is_bare)

    def _records(self, topic: str, document: Any, arrival: float) -> Iterator[Outcome]:
        mapping = self._mapping
        if self._is_plain:
            if row := self._row(topic, document, arrival):
                yield row
            return
        records, names = mapping.split(document), mapping.name_columns(document)
        for record in records:
            try:
                if row := self._row(topic, mapping.widen(record, document, names), arrival):
                    yield row
            except RefusalError as refusal:
                yield refusal

    def _row(self, topic: str, record: Any, arrival: float) -> Row | None:
        """None if the record brings only values to hold."""
        mapping = self._mapping
        stream = mapping.choose(topic, record)
        if self._picker is None:
            return self._as_table(stream, record)
        if mapping.hold and isinstance(record, Mapping):
            held = self._held.get_or_make(topic if mapping.join else stream, dict)
            sent = {key: record[key] for key in mapping.hold if key in record}
            held |= {key: (v, arrival) for key, v in sent.items() if len(str(v)) <= LONGEST_PART}
            record = {key: value for key, value in record.items() if key not in sent}
            if sent and not mapping.has_any_key(record):
                return None
            if mapping.has_any_key(record):
                fresh = {k: v for k, (v, at) in held.items() if arrival - at <= mapping.hold_for}
                record |= fresh | sent
        header, cells = self._picker.pick(record)
        return header, stream, cells

    def _as_table(self, stream: str, record: Any) -> Row:
        if not isinstance(record, Mapping | list) or not (cells := dict(flatten(record))):
            raise RefusalError("field", "found no keys; for a bare value, set `fields`")
        header, keys = self._tables.get_or_make(stream, lambda: (Header(()), {}))
        if not cells.keys() <= keys.keys():
            keys = dict.fromkeys([*keys, *cells] if len(keys) + len(cells) < _MOST_KEYS else cells)
            if len(keys) > _MOST_KEYS or max(map(len, keys)) > LONGEST_PART:
                raise RefusalError("size", "too many keys, or too long a one; set `fields`")
            header = Header(tuple(map(Heading, keys)), numbered=all(map(str.isdecimal, keys)))
            self._tables[stream] = header, keys
        return header, stream, list(map(cells.get, keys))


class _Parts(NamedTuple):
    began: float
    payloads: dict[str, bytes]


class _Joiner(_Documents):
    """The payloads of several topics, as one record."""

    def __init__(self, mapping: DeviceMapping, limits: Limits, warn: Warn) -> None:
        super().__init__(mapping, limits, warn)
        self._waiting: OrderedDict[str, _Parts] = OrderedDict()
        self._awaited = [key for key in mapping.join if key not in mapping.hold]

    @property
    def unfinished(self) -> int:
        return len(self._waiting)

    @property
    def deadline(self) -> float:
        oldest = next(iter(self._waiting.values()), None)
        return math.inf if oldest is None else oldest.began + self._mapping.join_within

    def expire(self, now: float) -> Iterator[Outcome]:
        while self._waiting and self.deadline <= now:
            yield from self._release(next(iter(self._waiting)))

    def parse(self, topic: str, message: bytes, arrival: float) -> Iterator[Outcome]:
        yield from self.expire(arrival)
        key, stem = self._match_ending(topic)
        if len(message) > LONGEST_PART:
            raise RefusalError("size", f"a part to join has at most {LONGEST_PART} bytes")
        if key in self._mapping.hold:
            self._held.get_or_make(stem, dict)[key] = self._part(message), arrival
            return
        if stem in self._waiting:
            if key in self._waiting[stem].payloads:
                yield from self._release(stem)
        elif len(self._waiting) >= self._limits.streams:
            yield from self._release(next(iter(self._waiting)))
        payloads = self._waiting.setdefault(stem, _Parts(arrival, {})).payloads
        payloads[key] = message
        if len(payloads) == len(self._awaited):
            yield from self._release(stem)

    def _match_ending(self, topic: str) -> tuple[str, str]:
        for key, ending in self._mapping.join.items():
            if topic.endswith(f"/{ending}"):
                return key, topic.removesuffix(f"/{ending}")
        raise RefusalError("filtered", "not a topic to join")

    def _part(self, payload: bytes) -> Any:
        with suppress(RefusalError):
            return self._decode(payload)
        return None

    def _release(self, stem: str) -> Iterator[Outcome]:
        began, payloads = self._waiting.pop(stem)
        lacking = [key for key in self._awaited if key not in payloads]
        document = dict.fromkeys(lacking) | {k: self._part(part) for k, part in payloads.items()}
        for key in lacking:
            self._warn(
                f"{key} did not come with the rest of a sample; lengthen join_within, "
                f'or if it is sent only when it changes, set hold = ["{key}"]'
            )
        try:
            for outcome in self._records(stem, document, began):
                if lacking and isinstance(outcome, tuple) and _lacks_speed(outcome):
                    raise RefusalError("field", "a direction came with no speed; see join_within")
                yield outcome
        except RefusalError as refusal:
            yield refusal


def _lacks_speed(row: Row) -> bool:
    header, _, cells = row
    roles = {role.name: role for field in header.fields for role in field.roles}
    speeds = (roles[name] for name in ("speed", "gust") if name in roles)
    values = (role.quantity.read(cells[role.column]) for role in speeds)
    return "direction" in roles and all(value is None or math.isnan(value) for value in values)
