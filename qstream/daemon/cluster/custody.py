"""Which alarms a worker speaks for, as partitions come and go."""

import time
from collections.abc import Callable, Set

from qstream.alarms.state import EXPIRED, STOPPED, AlarmName, AlarmState
from qstream.alarms.table import AlarmTable

HANDOVER_SECONDS = 1.0
"""How long a partition that was let go may be nobody's before its alarms are unknown."""


class Custody:
    """A worker says nothing of a partition that another has. Of one that nobody has, it does."""

    def __init__(self, alarms: AlarmTable, partition_of: Callable[[AlarmName], int | None]) -> None:
        self._alarms, self._partition_of = alarms, partition_of
        self.untaken: set[int] = set()
        """Partitions that it had, and that no other worker has been seen with since."""
        self._offered: dict[int, tuple[float, list[AlarmState]]] = {}
        """Those of them that others are about to take: since when, and their last states."""

    def take(self, number: int) -> None:
        self.untaken.discard(number)
        self._reclaim(number, EXPIRED)

    def leave(self, number: int, *, to_peers: bool) -> None:
        """Unless it goes `to_peers`, its states stay until they expire."""
        self.untaken.add(number)
        if to_peers:
            self._offered[number] = time.monotonic(), self.forget({number})

    def review(self, held_by_peers: Set[int]) -> None:
        taken = self.untaken & held_by_peers
        self.untaken -= taken
        self.forget(taken)
        for number, (since, _) in list(self._offered.items()):
            if number in taken:
                del self._offered[number]
            elif time.monotonic() > since + HANDOVER_SECONDS:
                self._reclaim(number, EXPIRED)

    def close(self) -> None:
        self._alarms.interrupt(STOPPED)
        for number in list(self._offered):
            self._reclaim(number, STOPPED)

    def forget(self, partitions: Set[int]) -> list[AlarmState]:
        if not partitions:
            return []
        return self._alarms.forget(lambda last: self._partition_of(last.name) in partitions)

    def _reclaim(self, number: int, reason: str) -> None:
        _, states = self._offered.pop(number, (0.0, []))
        self._alarms.update(state.as_unknown(reason, time.time()) for state in states)
