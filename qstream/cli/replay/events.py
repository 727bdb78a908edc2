"""What one alarm did during a replay."""

import itertools
from typing import Any

from qstream.alarms.state import REASONS, STATUS
from qstream.cli.clock import Clock
from qstream.frame import Frame

MOST_LISTED = 10_000


class AlarmLog:
    """Lists the first events, and counts them all."""

    def __init__(self) -> None:
        self._listed: list[tuple[float, int, float, int]] = []
        self._count = 0

    def begin_with(self, events: Frame) -> None:
        """Keep only the last of these, as the state in which the period begins."""
        self._listed, self._count = [], 0
        self.add(events.cut(len(events) - 1))

    def add(self, events: Frame) -> None:
        self._count += len(events)
        columns = events.times(), *(events.fields[name] for name in ("state", "value", "reason"))
        rows = zip(*(column.tolist() for column in columns), strict=True)
        self._listed += itertools.islice(rows, MOST_LISTED - len(self._listed))

    def entry(self, clock: Clock) -> dict[str, Any]:
        events = [
            {"t": t, "time": clock.write(t), "status": STATUS[state], "value": value}
            | ({"reason": REASONS[reason]} if reason else {})
            for t, state, value, reason in self._listed
        ]
        return {"events": events, "unlisted": self._count - len(events)}
