"""Cuts work into turns, so that neither a long frame nor a heavy stage holds up the rest."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from qstream.core.batch import Batch

TURN_SECONDS = 0.004
"""How long one source may work before the others, and `/metrics`, have their turn."""
_FIRST_TURN_SAMPLES = 64.0
_SLACK = 1.5
"""Within this factor of a turn, neither a cut nor a correction is worth its cost."""

T = TypeVar("T")


class Turns:
    def __init__(self, most_streams: int) -> None:
        self._most_streams = most_streams
        self._samples: dict[str, float] = {}
        """For each stream, the samples that take about one turn."""

    def next(self, waiting: deque[Batch]) -> tuple[Batch, float]:
        """The next segments, and the share of a turn that they should take."""
        batch = waiting.popleft()
        sizes = list(map(self._samples.get, batch.streams, itertools.repeat(_FIRST_TURN_SAMPLES)))
        shares = (batch.segments["count"] / np.fromiter(sizes, float, len(sizes))).cumsum()
        if shares[-1] <= _SLACK:
            return batch, float(shares[-1])
        count = max(int(shares.searchsorted(1.0, "right")), 1)
        if count < len(batch):
            waiting.appendleft(batch.select(np.arange(count, len(batch))))
            batch = batch.select(np.arange(count))
        if shares[0] > 1 and (frame := batch.as_sent(0)).can_be_cut:
            waiting.appendleft(Batch.of([frame.cut(rows := int(sizes[0]))]))
            return Batch.of([frame.cut(0, rows)]), rows / sizes[0]
        return batch, float(shares[count - 1])

    def learn(self, turn: Batch, share: float, seconds: float) -> None:
        """Take the time that a turn took."""
        taken = seconds / TURN_SECONDS
        if max(share, taken) > 0.5 and not share / _SLACK < taken < share * _SLACK:
            if len(self._samples) > self._most_streams:
                self._samples.clear()
            factor = min(max(share / taken, 0.25), 4.0)
            for stream in set(turn.streams):
                size = self._samples.get(stream, _FIRST_TURN_SAMPLES)
                self._samples[stream] = max(size * factor, 1.0)


class Scheduler:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def take(self, steps: Iterator[T]) -> tuple[list[T], float]:
        """The steps that fit in one turn, none once they have ended, and their processor time."""
        done = []
        async with self._lock:
            began, deadline = time.thread_time(), time.perf_counter() + TURN_SECONDS
            for step in steps:
                done.append(step)
                if time.perf_counter() > deadline:
                    break
            seconds = time.thread_time() - began
            if done:
                await asyncio.sleep(0)
        return done, seconds
