"""A live source's messages, to samples: parsed one by one, and mapped together."""

import logging
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from qstream.core.arrays import Array
from qstream.core.batch import FIRST_TIME, NO_TIMES, SEGMENT, Batch, batches_of, run_number
from qstream.core.errors import InputError, RefusalError
from qstream.core.frame import Frame
from qstream.core.settings import SECOND_SENSOR, Limits, first_sensor
from qstream.decode.delivery import Delivery, Peer
from qstream.decode.mapping.header import Header
from qstream.decode.mapping.live import LiveMapper, Mapped
from qstream.decode.options import as_keys
from qstream.decode.parsers.payload import Outcome, Parser, Payload, Row
from qstream.decode.recent import Recent
from qstream.decode.roles.spelling import as_number, split_unit
from qstream.decode.streams import (
    ArrivalCounter,
    LiveStream,
    backdate_each,
    continue_times,
    count_arrivals,
    find_repeats,
    withhold_directions,
)
from qstream.formats import message

log = logging.getLogger(__name__)

BATCH_ROWS = 512
_MOST_MAPPERS = 1024
_MOST_WARNINGS = 256
_CONTEST_SECONDS = 2.0
"""How long a new connection's rows wait to see whether an older one still delivers their stream."""
_MOST_WAITING = 10_000
_DIRECTIONS_IN_RADIANS = (
    'directions that have not passed 6.3 are missing; add "direction=rad" or "direction=deg" to '
    "the unit"
)
_DIRECTIONS_IN_TENS = (
    "directions are missing until one has passed 36, since they may be in radians or in tens; "
    'set units = "direction=deg", "direction=rad" or "direction=10deg"'
)
_CUT = RefusalError("cut_line", "a line may have lost its beginning")
_NUMBER = re.compile(r"[-+]?[\d.,]+")


@dataclass(slots=True)
class _Block:
    """Rows for one mapper."""

    rows: list[Sequence[Any]] = field(default_factory=list)
    streams: list[LiveStream] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)


Reject = Callable[[RefusalError, Delivery], None]


class Feed:
    """`read` some deliveries, then `take` their samples. Memory is bounded by `limits.streams`.

    Unless it `is_live`, as a file is not, arrivals say nothing of time. Unless it `is_paced`, what
    has no time or number of its own gets none.
    """

    def __init__(
        self,
        payload: Payload,
        limits: Limits,
        reject: Reject,
        *,
        is_live: bool = True,
        is_paced: bool = True,
    ) -> None:
        self._payload, self._limits, self._reject = payload, limits, reject
        self._options, self._is_live, self._is_paced = payload.options(), is_live, is_paced
        self._parsers = Recent[str, Parser](limits.streams)
        self._mappers = Recent[object, LiveMapper](_MOST_MAPPERS)
        self._streams = Recent[str, LiveStream](limits.streams)
        self._blocks: dict[LiveMapper, _Block] = {}
        self._frames: list[Frame] = []
        self._batches: list[Batch] = []
        self._taken = 0
        """The segments in those."""
        self._waiting: dict[tuple[Peer, str], list[tuple[Row, Delivery]]] = {}
        """Rows for a stream that another connection has."""
        self._warned: set[str] = set()
        self._topic = ""

        def warn(what: str) -> None:  # A copy of a parser would copy a method's object too.
            self._warn(what)

        parser = payload.parser(limits, warn)
        self._new_parser, self._common = parser.fork, parser if parser.serves_all else None

    @property
    def unfinished(self) -> int:
        """Messages that wait for later ones."""
        parsers = [self._common] if self._common else self._parsers.values()
        return sum(each.unfinished for each in parsers) + sum(map(len, self._waiting.values()))

    @property
    def deadline(self) -> float:
        """When `expire` will next have something to do."""
        ends = (rows[0][1].arrival + _CONTEST_SECONDS for rows in self._waiting.values())
        return min([self._common.deadline if self._common else math.inf, *ends])

    @property
    def counts(self) -> dict[str, int]:
        """The next number of each stream whose samples are counted here."""
        return {name: each.pacer.seq for name, each in self._streams.items() if each.pacer.seq}

    def resume(self, counts: dict[str, int]) -> None:
        self._streams.clear()
        for name, seq in counts.items():
            self._stream(name).pacer.seq = seq

    def read(self, delivery: Delivery) -> Iterator[None]:
        """A step for each record, so that a long delivery can be read in turns."""
        parse, topic = self._parser(delivery).parse, delivery.topic
        is_doubtful, arrival, self._topic = delivery.is_doubtful, delivery.arrival, topic
        for each in delivery.messages:
            if isinstance(each, Frame):
                self._add_frame(each)
                continue
            is_cut, is_doubtful = is_doubtful and not self._payload.shows_its_start(each), False
            try:
                for outcome in parse(topic, each, arrival):
                    self._accept(_CUT if is_cut else outcome, delivery)
                    yield
            except Exception as error:  # A parser's fault costs one message, and not the source.
                self._reject(_CUT if is_cut else _as_refusal(error), delivery)
                yield

    def expire(self, now: float) -> None:
        """Go on with what has waited long enough."""
        if self._common and self._common.deadline <= now:
            delivery = Delivery("", (), now, time.time())
            for outcome in self._common.expire(now):
                self._accept(outcome, delivery)
        for (peer, name), rows in list(self._waiting.items()):
            stream = self._stream(name)
            is_free = not (stream.peer and stream.peer.is_open)
            if is_free or now >= rows[0][1].arrival + _CONTEST_SECONDS:
                stream.displaced, stream.peer = stream.peer, peer
                self._release(peer, name)

    def take(self) -> list[Batch]:
        """A segment for each row, so that its stream's clock sees every gap and repeat."""
        self._map_blocks()
        batches, self._batches, self._taken = self._batches, [], 0
        return batches

    def _add_frame(self, frame: Frame) -> None:
        if self._blocks:
            self._map_blocks()
        self._frames.append(frame)

    def _add_batches(self, batches: list[Batch]) -> None:
        for batch in batches:
            batch.segments["origin"] += self._taken
        self._batches += batches
        self._taken += sum(map(len, batches))

    def _parser(self, delivery: Delivery) -> Parser:
        if self._common:
            return self._common
        if (peer := delivery.peer) and peer.parser:
            return peer.parser
        parser = self._parsers.get_or_make(delivery.topic, self._new_parser)
        if peer:  # A sensor that calls again may not send its header again.
            peer.parser = parser = self._parsers[delivery.topic] = parser.fork()
        return parser

    def _accept(self, outcome: Outcome, delivery: Delivery) -> None:
        try:
            if isinstance(outcome, tuple):
                self._admit(outcome, delivery)
            elif isinstance(outcome, Frame):
                stream = self._stream(outcome.stream)
                outcome.seq, outcome.run = stream.pacer.count(len(outcome), delivery.follows)
                self._add_frame(outcome)
            else:
                self._reject(outcome, delivery)
        except RefusalError as refusal:
            self._reject(refusal, delivery)

    def _stream(self, name: str) -> LiveStream:
        if (stream := self._streams.get(name)) is not None:
            self._streams.move_to_end(name)
            return stream
        message.stream_name(name.encode(errors="surrogatepass"), self._limits)
        if first_sensor(name) != name and first_sensor(name) in self._streams:
            self._warn(f"two sensors give {first_sensor(name)!r}, so the second is {name!r}")
        return self._streams.get_or_make(
            name, lambda: LiveStream(name, ArrivalCounter(is_live=self._is_live))
        )

    def _admit(self, row: Row, delivery: Delivery) -> None:
        header, name, cells = row
        if peer := delivery.peer:
            name += f"{SECOND_SENSOR}{peer.numbers[name]}" if name in peer.numbers else ""
        stream = self._stream(name)
        if peer and not self._owns(peer, stream):
            self._wait(peer, name, row, delivery)
            return
        if stream.header is not header or stream.mapper is None:
            stream.header, stream.mapper = header, self._mapper(stream, header, cells)
        if (block := self._blocks.get(stream.mapper)) is None:
            block = self._blocks[stream.mapper] = _Block()
        block.rows.append(cells)
        block.streams.append(stream)
        block.deliveries.append(delivery)

    def _mapper(self, stream: LiveStream, header: Header, cells: Sequence[Any]) -> LiveMapper:
        stream.was_stamped |= bool(
            stream.mapper and stream.mapper.clock and not header.is_converted
        )
        if stream.mapper in self._blocks:  # Its rows stay in order.
            self._map_blocks()
        if header.fields:
            cells = [] if header.time_column is None else [cells[header.time_column]]
        forms = () if header.is_converted else tuple(map(_form_of, cells))
        return self._mappers.get_or_make(
            (header, forms), lambda: LiveMapper(header, self._options, self._warn)
        )

    def _owns(self, peer: Peer, stream: LiveStream) -> bool:
        """A stream stays with the first connection that delivers it, for as long as that does."""
        if stream.peer is peer and not self._waiting:
            return True
        if stream.peer is not peer:
            if stream.peer and stream.peer.is_open:
                if peer is not stream.displaced:
                    return False
                _step_aside(stream.peer, stream.name)
            stream.peer, stream.displaced = peer, None
        while rival := next((each for each, name in self._waiting if name == stream.name), None):
            if rival is not peer:
                _step_aside(rival, stream.name)
            self._release(rival, stream.name)
        return True

    def _wait(self, peer: Peer, name: str, row: Row, delivery: Delivery) -> None:
        if sum(map(len, self._waiting.values())) >= _MOST_WAITING:
            _step_aside(peer, name)
            self._release(peer, name)
            self._admit(row, delivery)
        else:
            self._waiting.setdefault((peer, name), []).append((row, delivery))

    def _release(self, peer: Peer, name: str) -> None:
        for row, delivery in self._waiting.pop((peer, name), ()):
            self._accept(row, delivery)

    def _map_blocks(self) -> None:
        self._add_batches(batches_of(self._frames))
        blocks, self._blocks, self._frames = self._blocks, {}, []
        for mapper, block in blocks.items():
            self._topic = block.deliveries[0].topic
            try:
                mapper.look_at(block.streams, block.rows)
                self._place(mapper, mapper.read(block.rows), block)
            except Exception as error:
                for stream, delivery in zip(block.streams, block.deliveries, strict=True):
                    stream.header = None  # Its next row may be of another form.
                    self._reject(_as_refusal(error), delivery)

    def _place(self, mapper: LiveMapper, mapped: Mapped, block: _Block) -> None:
        """Give each sample its stream, its time and its number."""
        (fields, t, fold, seq, labels), streams = mapped, block.streams
        for row in np.flatnonzero(np.isnan(t)).tolist() if mapper.expects_times else ():
            streams[row].header = None  # Its clock may now be of another form.
        if labels is not None:
            streams = list(map(self._labelled, streams, labels))
        if mapper.needs_last_time and mapper.clock:
            continue_times(streams, t, fold, mapper.clock.period)
        elif mapper.header.fix_column is not None:
            backdate_each(streams, t)
        if mapper.assumes_degrees and "direction" in fields:
            or_tens = not mapper.header.fields
            if withhold_directions(streams, fields["direction"], or_tens=or_tens):
                self._warn(_DIRECTIONS_IN_TENS if or_tens else _DIRECTIONS_IN_RADIANS)
        times, deliveries = t.tolist(), block.deliveries
        if within := self._payload.repeat_window:
            when = np.where(np.isnan(t), [each.arrival for each in deliveries], t).tolist()
            is_new = ~np.array(find_repeats(streams, fields, when, within))
            for delivery in compress(deliveries, ~is_new):
                self._reject(RefusalError("repeat", "the same reading again"), delivery)
            fields = {name: values[is_new] for name, values in fields.items()}
            streams, deliveries = [*compress(streams, is_new)], [*compress(deliveries, is_new)]
            times, seq = [*compress(times, is_new)], [*compress(seq, is_new)]
        runs: list[int | None] = [None] * len(times)
        if self._is_paced and mapper.needs_counting:
            seq, runs = count_arrivals(streams, deliveries, times, self._is_live)
        names = [each.name for each in streams]
        for rows in (slice(at, at + BATCH_ROWS) for at in range(0, len(names), BATCH_ROWS)):
            own = {name: np.ascontiguousarray(values[rows]) for name, values in fields.items()}
            self._add_batches([_as_batch(names[rows], own, times[rows], seq[rows], runs[rows])])

    def _labelled(self, stream: LiveStream, label: object) -> LiveStream:
        """The stream of a row, by its cell in the column `by`."""
        name = f"{stream.name}/{label}".encode(errors="replace")[: self._limits.name_bytes]
        return self._stream(name.decode(errors="ignore")) if label not in ("", None) else stream

    def _warn(self, what: str) -> None:
        """Once for each cause."""
        if what not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(what)
            log.warning("%s (first on %r)", what, self._topic)


def _as_batch(
    streams: list[str],
    fields: dict[str, Array],
    t: list[float],
    seq: list[int | None],
    runs: list[int | None],
) -> Batch:
    segments = np.zeros(rows := len(streams), SEGMENT)
    segments["first"], segments["count"], segments["t"] = np.arange(rows), 1, np.nan_to_num(t)
    segments["origin"] = segments["first"]
    segments["stamps"] = np.where(np.isnan(t), NO_TIMES, FIRST_TIME)
    segments["seq"] = [-1 if each is None else each for each in seq]
    if any(runs):
        segments["run"] = list(map(run_number, runs))
    return Batch(streams, [*runs], segments, fields, np.empty(rows))


def _step_aside(peer: Peer, name: str) -> None:
    """Make a connection the next sensor of a stream."""
    numbers = peer.numbers
    given = next((own for own, n in numbers.items() if f"{own}{SECOND_SENSOR}{n}" == name), name)
    numbers[given] = numbers.get(given, 1) + 1


def _form_of(cell: object) -> str:
    """All that a cell can tell the mapper of its column: a stamp's shape, a unit, a clock's size.

    >>> [_form_of(cell) for cell in ("5.4", 1.7e9, "2024-03-05 10:00", "12.5 mph", "NW", None)]
    ['', '10', '0-0-0 0:0', '0 mph', '', '']
    """
    if abs(number := as_number(cell)) > 1e8:
        return str(len(f"{number:.0f}"))
    if isinstance(cell, str) and math.isnan(number) and not _NUMBER.fullmatch(cell):
        form = re.sub(r"\d+(?:\.\d+)?", "0", cell[:40])
        return form if form.count("0") > 1 or split_unit(cell)[1] else ""
    return ""


def _as_refusal(error: Exception) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, InputError):
        return RefusalError("field", as_keys(error))
    return RefusalError("malformed", f"reading it fails with {type(error).__name__}")
