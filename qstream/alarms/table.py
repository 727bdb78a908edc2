"""The present state of every alarm of a daemon. All readers take theirs from here."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qstream.alarms.groups import AlarmGroup, Tally
from qstream.alarms.state import (
    CLEARED,
    EXPIRED,
    NO_SAMPLES,
    PAST,
    RAISED,
    REMOVED,
    STALE_SECONDS,
    STALLED,
    STOPPED,
    UNKNOWN,
    AlarmName,
    AlarmState,
)
from qstream.core.clock import uptime

log = logging.getLogger(__name__)

SWEEP_SECONDS = 0.25
LONGEST_STALL = 10.0
"""A daemon that does not answer for so long no longer knows any state."""
_GRACE_SECONDS = 1.0
"""An expiry is pushed to subscribers after this, since a stage's own event says more of why."""


class Update(NamedTuple):
    """What a subscriber is told."""

    present: AlarmState
    changed: bool
    """Whether its state or reason differs from that of the last update."""
    event: AlarmState | None = None
    """The numbered event that caused it. One that has expired is not `present`."""
    gone: bool = False
    """Whether this is the last, since the alarm is now another worker's or has been removed."""


@dataclass(slots=True)
class _Entry:
    state: AlarmState
    deadline: float
    """On `uptime`."""
    withheld: bool = False
    """Whether an interruption keeps it from being believed."""
    pushed: tuple[int, str] | None = None
    """The state and reason that subscribers last got."""
    next_repeat: float = 0.0
    """Only for a group, since stages repeat their own alarms."""


class AlarmTable:
    """A state is read as unknown once it has expired, and throughout an interruption."""

    def __init__(self) -> None:
        self.subscribers: list[Callable[[Update], None]] = []
        self.longest_stall = LONGEST_STALL
        self.is_fed = False
        """Whether samples can reach the stages."""
        self.interruption = ""
        """Why the stages' states are not believed at present: a reason for unknown, or empty."""
        self._interruptions, self._interrupted_at = 0, 0.0
        self._interrupted_time = 0.0
        self._entries: dict[AlarmName, _Entry] = {}
        self._tallies: dict[AlarmName, Tally] = {}
        self._ended_groups: dict[AlarmName, AlarmState] = {}
        """The last event of each, so that one that is put back goes on with its numbers."""
        self._swept = math.inf

    def get(self, name: AlarmName) -> AlarmState | None:
        now = self._now()
        entry = self._entries.get(name)
        return self._read(entry, now) if entry else None

    def __iter__(self) -> Iterator[AlarmState]:
        """Each is read when it is reached, so the caller may let samples pass between two."""
        return filter(None, map(self.get, list(self._entries)))

    @property
    def is_working(self) -> bool:
        """Whether a storm would now raise its alarm, and a calm clear it."""
        self._now()
        return self.is_fed and not self.interruption

    @property
    def interruptions(self) -> int:
        """So far. What was read before the last must not be passed on."""
        self._now()
        return self._interruptions

    @property
    def interrupted_for(self) -> float:
        return uptime() - self._interrupted_at

    def update(self, states: Iterable[AlarmState]) -> None:
        """Take the stages' events and repeats."""
        now, unix_time = self._now(), time.time()
        for state in states:
            deadline = now + min(state.expires - unix_time, state.stale)
            entry = self._entries.setdefault(state.name, _Entry(state, deadline))
            # Only a new storm is believed during an interruption.
            is_news = state.state == RAISED and not (state.repeat and entry.withheld)
            entry.withheld = bool(self.interruption) and not is_news
            entry.state, entry.deadline = state, deadline
            is_doubted = entry.withheld and state.state != UNKNOWN
            event = state._replace(expires=PAST) if is_doubted else state
            self._push(entry, now, None if state.repeat else event, gone=state.reason == REMOVED)

    def forget(self, is_gone: Callable[[AlarmState], object]) -> list[AlarmState]:
        """Drop alarms of streams with no last word, and give their stages' last states."""
        now, states = self._now(), (entry.state for entry in self._entries.values())
        gone = [state for state in states if state.name.stream and is_gone(state)]
        for state in gone:
            self._push(self._entries[state.name], now, gone=True)
        return gone

    def interrupt(self, reason: str) -> None:
        """Make every state unknown until `resume`, except those that are raised from now on."""
        if self.interruption != STOPPED:
            self.interruption = reason
        self._interrupted_at, self._interrupted_time = uptime(), time.time()
        self._interruptions += 1
        self._withhold(True)

    def resume(self, reason: str) -> None:
        """End the interruption, if it has this reason."""
        if self.interruption == reason:
            self.interruption = ""
            self._withhold(False)
            for tally in self._tallies.values():
                self._combine(tally, self._now(), only_changes=True)

    def sweep(self) -> None:
        """Push expiries, and repeat the groups' states. Call it every `SWEEP_SECONDS`."""
        now = self._swept = self._now()
        overdue = now - _GRACE_SECONDS
        for entry in [each for each in self._entries.values() if each.deadline < overdue]:
            if entry.state.name.stream and entry.pushed and entry.pushed[0] != UNKNOWN:
                self._push(entry, now)
        for name, tally in self._tallies.items():
            if now >= self._entries[name].next_repeat:
                self._combine(tally, now)

    def restore_group(self, last: AlarmState) -> None:
        """Before the first `configure`, give a group its last event, so that its numbers go on."""
        if last.reason == REMOVED:
            self._ended_groups[last.name] = last
        else:
            self._entries[last.name] = _Entry(last, -math.inf)

    def configure(self, groups: Sequence[AlarmGroup]) -> None:
        """Each of `groups` comes after those that it names."""
        now, self._tallies = self._now(), {}
        kept = {group.name for group in groups}
        for name, entry in list(self._entries.items()):
            if not (name.stream or name in kept):
                end = entry.state.as_unknown(REMOVED, time.time())
                entry.state = end._replace(number=entry.state.number + 1, repeat=False)
                self._push(entry, now, entry.state, gone=True)
                self._ended_groups[name] = entry.state
        for group in groups:
            self._tallies[group.name] = tally = Tally(group)
            for name, entry in self._entries.items():
                if entry.pushed:
                    tally.count(name, entry.pushed[0])
            first = AlarmState(group.name, UNKNOWN, NO_SAMPLES, t=time.time())
            first = self._ended_groups.pop(group.name, first)
            self._entries.setdefault(group.name, _Entry(first, -math.inf))
            self._combine(tally, now)

    def _now(self) -> float:
        """Every use of the table begins here, so that none sees it as it was before a stall."""
        now = uptime()
        if (stall := now - self._swept) > self.longest_stall:
            log.warning("the daemon stood still for %.0f s, so every alarm is unknown", stall)
            self._swept = now
            self.interrupt(STALLED)
        return now

    def _read(self, entry: _Entry, now: float) -> AlarmState:
        state = entry.state
        if state.state == UNKNOWN:
            return state
        if entry.withheld:
            return state.as_unknown(self.interruption, self._interrupted_time)
        if now > entry.deadline and state.name in self._tallies:
            entry.deadline = self._deadline(self._tallies[state.name])
        if now > entry.deadline:
            return state.as_unknown(EXPIRED, state.expires or time.time())
        return state

    def _withhold(self, withheld: bool) -> None:
        entries = [entry for name, entry in self._entries.items() if name.stream]
        for entry in entries:
            entry.withheld = withheld
        # In this order, no group is cleared on the way from raised to unknown, or back.
        now, first = uptime(), CLEARED if withheld else RAISED
        for entry in sorted(entries, key=lambda each: each.state.state != first):
            if entry.state.state != UNKNOWN:
                self._push(entry, now)

    def _push(
        self, entry: _Entry, now: float, event: AlarmState | None = None, *, gone: bool = False
    ) -> None:
        present = self._read(entry, now)
        before, entry.pushed = entry.pushed, (present.state, present.reason)
        if gone:
            del self._entries[present.name]
        update = Update(present, entry.pushed != before, event, gone)
        for subscriber in self.subscribers:
            subscriber(update)
        for name, tally in self._tallies.items() if update.changed or gone else ():
            if tally.count(present.name, None if gone else present.state):
                pushed = self._entries[name].pushed
                if tally.state == UNKNOWN or not pushed or pushed[0] != tally.state:
                    self._combine(tally, now, only_changes=True)

    def _combine(self, tally: Tally, now: float, *, only_changes: bool = False) -> None:
        """Bring a group's state up to those that its members last had pushed."""
        entry, state, unix_time = self._entries[tally.group.name], tally.state, time.time()
        cause = None if state == CLEARED else self._cause(tally, now)
        reason = "" if state != UNKNOWN else (cause and cause.reason) or NO_SAMPLES
        if only_changes and entry.pushed == (state, reason):
            return
        entry.deadline = now + STALE_SECONDS if state == UNKNOWN else self._deadline(tally)
        remaining, last = entry.deadline - now, entry.state
        entry.next_repeat = now + min(remaining, STALE_SECONDS) / 3
        if state != UNKNOWN and remaining < 0 and state == last.state:
            return  # Its members' own events are about to say why.
        is_event = state != last.state
        entry.state = last._replace(
            state=state,
            reason=reason,
            number=last.number + is_event,
            t=unix_time if is_event else last.t,
            expires=unix_time + remaining,
            repeat=not is_event,
            cause=cause,
        )
        self._push(entry, now, entry.state if is_event else None)

    def _cause(self, tally: Tally, now: float) -> AlarmState | None:
        """The stream's alarm behind the member that was last to come to the group's state."""
        if (name := next(reversed(tally.members[tally.state]), None)) is None:
            return None
        if (entry := self._entries.get(name)) is None:
            return AlarmState(name, UNKNOWN, self.interruption or NO_SAMPLES)
        member = self._read(entry, now)
        return member if name.stream else member.cause

    def _deadline(self, tally: Tally) -> float:
        """When too few of a group's members will be left in its state."""
        if (state := tally.state) == UNKNOWN:
            return -math.inf
        deadlines = sorted(
            self._deadline(self._tallies[name])
            if name in self._tallies
            else self._entries[name].deadline
            for name in tally.members[state]
        )
        return deadlines[-1 if state == RAISED else -tally.need]
