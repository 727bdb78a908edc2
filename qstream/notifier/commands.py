"""A `command` sink: a program that is run for each change of an alarm, as for a relay."""

import asyncio
import logging
import math
import os
import signal
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from qstream.alarms import text
from qstream.alarms.state import (
    GRAVEST_FIRST,
    GRAVITY,
    RAISED,
    REMOVED,
    STATUS,
    AlarmName,
    AlarmState,
)
from qstream.net.background import wait_for_event
from qstream.notifier.protocol import CommandSetup, StatusReport
from qstream.notifier.sink import Sink

log = logging.getLogger(__name__)

LONGEST_HOLD_UP = 1.0
"""How long a run may keep a graver state waiting."""
RETRY_SECONDS = 5.0
_SETTLE_SECONDS = 2.0


class _Run(NamedTuple):
    state: AlarmState
    is_first: bool
    """Whether the program has yet to be tried on this change."""

    @property
    def urgency(self) -> tuple[int, bool]:
        return GRAVITY[self.state.state], self.is_first


class Commands(Sink):
    """Runs follow one another, the gravest first, and the last is for the gravest that stands."""

    def __init__(self, name: str, setup: CommandSetup) -> None:
        super().__init__(name)
        self.setup = setup
        self._standing: dict[int, dict[AlarmName, None]] = {state: {} for state in GRAVEST_FIRST}
        self._queues: dict[int, dict[AlarmName, AlarmState]] = {s: {} for s in GRAVEST_FIRST}
        """The changes that wait for their run."""
        self._failed: dict[AlarmName, float] = {}
        """When to try each again."""
        self._last_state: int | None = None
        """That of the last run, and so what a relay for all the alarms shows."""
        self._next_repeat, self._run_all_at = 0.0, math.inf
        self._is_working = self._is_running = False
        self._news = asyncio.Event()

    def take(self, state: AlarmState) -> None:
        name, before = state.name, self.states.get(state.name)
        self.states[name] = state
        if before is None or before.state != state.state:
            if before:
                self._withdraw(before)
            self._standing[state.state][name] = None
            self._queue(state)

    def forget(self, name: AlarmName) -> None:
        last = self.states.pop(name)
        self._withdraw(last)
        if last.reason == REMOVED:
            self._queue(last)
        else:
            self._queues[RAISED].pop(name, None)
        self._news.set()

    def _withdraw(self, state: AlarmState) -> None:
        """A storm keeps its place in the queue, even if it has passed."""
        del self._standing[state.state][state.name]
        self._failed.pop(state.name, None)
        if state.state != RAISED:
            self._queues[state.state].pop(state.name, None)

    def _queue(self, state: AlarmState) -> None:
        self._queues[state.state][state.name] = state
        self._news.set()

    def note_takeover(self) -> None:
        self._run_all_at = time.monotonic() + _SETTLE_SECONDS

    def review(self, report: StatusReport) -> None:
        self._is_working = report.is_working
        if time.monotonic() > self._run_all_at:
            self._run_all_at = math.inf
            for state in self.states.values():
                self._queue(state)

    @property
    def is_done(self) -> bool:
        return not (self._is_running or self._next())

    async def run(self) -> None:
        while True:
            self._news.clear()
            if run := self._next():
                await self._perform(run)
            else:
                await wait_for_event(self._news, time.monotonic() + 0.1)

    def _gravest(self) -> AlarmState | None:
        names = next(filter(None, self._standing.values()), None)
        return self.states[next(reversed(names))] if names else None

    def _next(self) -> _Run | None:
        now, gravest = time.monotonic(), self._gravest()
        runs = [_Run(next(iter(queue.values())), True) for queue in self._queues.values() if queue]
        if self._failed and self._failed[name := next(iter(self._failed))] < now:
            runs.append(_Run(self.states[name], False))
        is_repeat_due = self.setup.repeat and self._is_working and now >= self._next_repeat
        if gravest and (gravest.state != self._last_state or is_repeat_due):
            runs.append(_Run(gravest, False))
        return max(runs, key=lambda run: run.urgency, default=None)

    async def _perform(self, run: _Run) -> None:
        state, name = run.state, run.state.name
        self._queues[state.state].pop(name, None)
        if self._stands(state):
            self._failed.pop(name, None)
        self._last_state, self._is_running = state.state, True
        if (gravest := self._gravest()) and gravest.state == state.state:
            self._next_repeat = time.monotonic() + (self.setup.repeat or 0.0)
        try:
            has_ended = await self._execute(run)
        except OSError as error:
            log.error("sink %r fails on %r: %s", self.name, text.title(state), error)
            self.counts.missed += 1
            if self._stands(state):
                self._failed[name] = time.monotonic() + RETRY_SECONDS
        except asyncio.CancelledError:
            self._queue_again(run)
            raise
        else:
            self.counts.messages += has_ended
            if not has_ended:
                log.warning("sink %r ends its run on %r for a graver one", self.name, name.topic)
                self._queue_again(run)
        finally:
            self.counts.connected, self._is_running = not self._failed, False

    def _stands(self, state: AlarmState) -> bool:
        return state.name in self._standing[state.state]

    def _queue_again(self, run: _Run) -> None:
        if self._stands(run.state) and run.is_first:
            self._queue(run.state)
        elif self._stands(run.state):
            self._failed[run.state.name] = time.monotonic() + RETRY_SECONDS

    async def _execute(self, run: _Run, *, is_second: bool = False) -> bool:
        """Whether the program ended by itself. A failure is raised as an `OSError`."""
        worst = max(run.state, self._gravest() or run.state, key=lambda each: GRAVITY[each.state])
        process = await asyncio.create_subprocess_exec(
            *self.setup.command,
            env=os.environ | _environment(run.state, worst.state),
            stdin=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
        ending = asyncio.create_task(process.wait())
        timeout, give_way = time.monotonic() + self.setup.timeout, math.inf
        try:
            while not ending.done():
                now, waiting = time.monotonic(), self._next()
                if now > timeout:
                    raise OSError(f"the program took over {self.setup.timeout:g} s")
                is_holding_up = waiting is not None and waiting.urgency > run.urgency
                give_way = min(give_way, now + LONGEST_HOLD_UP) if is_holding_up else math.inf
                if now > give_way:
                    return False
                await asyncio.wait([ending], timeout=0.05)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await ending
        if process.returncode == -signal.SIGTERM and not is_second:
            # When the daemon dies, systemd signals all of its unit, just as the last word begins.
            return await self._execute(run, is_second=True)
        if process.returncode:
            raise OSError(f"the program ended with status {process.returncode}")
        return True


def _environment(state: AlarmState, worst: int) -> dict[str, str]:
    """A group has the value, limit and unit of the member that gives it its state."""
    source = state.cause or state
    level, time_of = source.level, datetime.fromtimestamp(max(state.t, 0), UTC)
    numbers = {"value": source.value / level.scale, "limit": level.threshold / level.scale}
    values = state.name._asdict() | {
        "status": state.status,
        "worst": STATUS[worst],
        "reason": state.reason,
        "unit": level.written_unit,
        "time": f"{time_of:%Y-%m-%dT%H:%M:%S.%f}Z",
        "message": text.sentence(state),
    }
    values |= {key: "" if math.isnan(n) else f"{n:.6g}" for key, n in numbers.items()}
    return {f"QSTREAM_{key.upper()}": value.replace("\0", " ") for key, value in values.items()}
