"""What a live stream's earlier samples mean for its next: its time, its count, its vane's unit."""

import math
import secrets
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from qstream.core.arrays import Array, Floats
from qstream.decode.delivery import Delivery, Peer
from qstream.decode.mapping.header import Header
from qstream.decode.mapping.live import LiveMapper
from qstream.decode.parsers.nmea import backdate
from qstream.decode.roles.quantity import may_be_radians

_STEPS = 9
_SHORTEST = 0.005
"""Samples that come faster than this are not in real time, or are too fast to judge."""
_SLACK = 0.25
"""Seconds by which a port or a network may delay a sample, and it is still no gap."""

_TENS_OF_DEGREES = 36
_ABOUT_NOW = 900.0


class ArrivalCounter:
    """One stream's count. A silence is a gap, less the samples that come together to end it."""

    __slots__ = ("_last", "_steps", "run", "seq")

    def __init__(self, *, is_live: bool = True) -> None:
        self.seq, self.run = 0, 1 + secrets.randbits(31) if is_live else None
        self._last: float | None = None
        self._steps: deque[float] = deque(maxlen=_STEPS)

    def count(self, samples: int, follows: bool = True) -> tuple[int, int | None]:
        """The number of the first of these samples, and their run.

        Unless they follow on from the last on one connection, a waveform starts a new run.
        """
        if self.run is not None and not follows:
            self.run += 1
        self.seq += samples
        return self.seq - samples, self.run

    def skip_silence(self, samples: int, arrival: float) -> float:
        """Before samples that came together are counted. Gives the time between them."""
        last, self._last = self._last, arrival
        if last is None or arrival == last:
            return 0.0
        steps, step = self._steps, (arrival - last) / samples
        usual = sorted(steps)[(len(steps) - 1) // 2] if len(steps) >= 3 else 0.0
        steps.append(step)
        if usual >= _SHORTEST and (silence := (step - usual) * samples) > max(0.75 * usual, _SLACK):
            self.seq += round(silence / usual)
        return min(step, usual)


@dataclass(slots=True, eq=False)
class LiveStream:
    name: str
    pacer: ArrivalCounter
    header: Header | None = None
    mapper: LiveMapper | None = None
    peer: Peer | None = None
    displaced: Peer | None = None
    """A connection that fell silent, and whose name `peer` took."""
    was_stamped: bool = False
    last_time: float = math.nan
    is_in_degrees: bool = False
    last_reading: tuple[bytes, float] = (b"", math.inf)


def rows_of_each(streams: Sequence[LiveStream]) -> dict[LiveStream, list[int]]:
    rows: dict[LiveStream, list[int]] = {}
    for row, stream in enumerate(streams):
        rows.setdefault(stream, []).append(row)
    return rows


def continue_times(streams: Sequence[LiveStream], t: Floats, fold: Floats, period: float) -> None:
    """Place times in the hour that comes twice, and those of a clock that has no date."""
    now = time.time()
    for row, (stream, own, later) in enumerate(
        zip(streams, t.tolist(), fold.tolist(), strict=True)
    ):
        if math.isnan(own):
            continue
        if later and abs(own - now) > _ABOUT_NOW:
            own += later * (abs(own + later - now) <= _ABOUT_NOW or own < stream.last_time)
        elif period and not math.isnan(stream.last_time):
            own += period * round((stream.last_time - own) / period)
        t[row] = stream.last_time = own


def backdate_each(streams: Sequence[LiveStream], t: Floats) -> None:
    for stream, rows in rows_of_each(streams).items():
        if not stream.pacer.seq:
            backdate(own := t[rows])
            t[rows] = own


def withhold_directions(streams: Sequence[LiveStream], degrees: Floats, *, or_tens: bool) -> bool:
    """Until a vane has passed 2π its unit may be radians, and until it has passed 36, tens.

    Gives whether any direction was made missing.
    """
    if all(stream.is_in_degrees for stream in streams):
        return False
    doubtful = may_be_radians(degrees) | (or_tens & (degrees <= _TENS_OF_DEGREES))
    for row in np.flatnonzero(~doubtful & ~np.isnan(degrees)).tolist():
        streams[row].is_in_degrees = True
    doubtful &= [not stream.is_in_degrees for stream in streams]
    doubtful &= (degrees != 0) if or_tens else (degrees % 1 != 0)
    degrees[doubtful] = math.nan
    return bool(doubtful.any())


def find_repeats(
    streams: Sequence[LiveStream], fields: dict[str, Array], times: Sequence[float], within: float
) -> list[bool]:
    """Which rows have the values of their stream's last, too soon for another reading."""
    repeats = []
    for row, (stream, t) in enumerate(zip(streams, times, strict=True)):
        content, (last, when) = (
            b"".join(v[row].tobytes() for v in fields.values()),
            stream.last_reading,
        )
        repeats.append(content == last and abs(t - when) <= within)
        if not repeats[-1]:
            stream.last_reading = content, t
    return repeats


def count_arrivals(
    streams: Sequence[LiveStream], deliveries: Sequence[Delivery], t: list[float], is_live: bool
) -> tuple[list[int | None], list[int | None]]:
    """The number and the run of each row. In `t`, NaN becomes the time of its arrival."""
    seq: list[int | None] = [None] * len(t)
    runs = seq.copy()
    for stream, rows in rows_of_each(streams).items():
        for arrival, group in (
            () if stream.was_stamped else groupby(rows, lambda row: deliveries[row].arrival)
        ):
            together = list(group)
            step = stream.pacer.skip_silence(len(together), arrival) if is_live else math.nan
            first, run = stream.pacer.count(len(together))
            for number, row in enumerate(together):
                seq[row], runs[row] = first + number, run
                if math.isnan(t[row]):
                    t[row] = deliveries[row].t - (len(together) - 1 - number) * step
    return seq, runs
