"""Time slicing: one partition computes at a time, and briefly, so heartbeats are not held up."""

import asyncio
import time
from collections.abc import Iterator
from typing import TypeVar

from qstream.daemon.turns import TURN_SECONDS

T = TypeVar("T")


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
