"""A node's samples while they wait for the weights."""

import time
from typing import NamedTuple

from qstream.frame import Frame
from qstream.transports.link import Link
from qstream.transports.pieces import footprint
from qstream.transports.queue import BoundedQueue


class _Waiting(NamedTuple):
    seq: int
    frame: Frame
    arrived: float


class SampleBuffer:
    """A sample belongs to the round of its `seq`; without one, to the round after the last."""

    def __init__(self, link: Link) -> None:
        self.queue = BoundedQueue[_Waiting](link)
        self.rows = self._next_seq = self._offset = 0

    def add(self, frame: Frame) -> None:
        seq = self._next_seq if frame.seq is None else frame.seq
        self._next_seq, self.rows = seq + len(frame), self.rows + len(frame)
        self.queue.put(_Waiting(seq, frame, time.monotonic()), footprint(frame))

    @property
    def age(self) -> float | None:
        """How long the oldest has waited."""
        return time.monotonic() - self.queue.first.arrived if self.queue else None

    @property
    def first_round(self) -> int:
        return self.queue.first.seq + self._offset

    def take_due(self, number: int) -> list[Frame]:
        """The sample of this round, and any that missed an earlier one."""
        frames = []
        while self.queue and (due := number + 1 - self.first_round) > 0:
            seq, frame, arrived = self.queue.pop()
            if due < len(frame) and frame.can_be_cut:
                frame, rest = frame.cut(0, due), frame.cut(due)
                self.queue.put(_Waiting(seq + due, rest, arrived), footprint(rest), front=True)
            frames.append(frame)
            self.rows -= len(frame)
        return frames

    def take_all(self, number: int | None = None) -> list[Frame]:
        """Everything. With a round's `number`, the next sample will belong to the round after."""
        self.rows = 0
        if number is not None:
            self._offset = number + 1 - self._next_seq
        return [waiting.frame for waiting in self.queue.take(float("inf"))]
