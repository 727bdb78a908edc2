"""An alarm's name, level and state. The notifier imports this, so it needs no NumPy."""

import math
from typing import NamedTuple

RAISED, CLEARED, UNKNOWN = 1, 0, -1
STATUS = {RAISED: "raised", CLEARED: "cleared", UNKNOWN: "unknown"}
GRAVITY = {RAISED: 2, UNKNOWN: 1, CLEARED: 0}
GRAVEST_FIRST = (RAISED, UNKNOWN, CLEARED)

NO_SAMPLES = "no samples yet"
WARMING_UP = "warming up"
SILENT = "silent"
UNUSABLE = "unusable samples"
CHANGED = "changed"
REMOVED = "removed"
NO_SIGNAL = "no signal"
RESTARTED = "restarted"
STOPPED = "stopped"
STALLED = "stalled"
EXPIRED = "expired"
REASONS = (
    *("", NO_SAMPLES, WARMING_UP, SILENT, UNUSABLE, CHANGED, REMOVED, NO_SIGNAL),
    *(RESTARTED, STOPPED, STALLED, EXPIRED),
)
"""Why a state is unknown. Checkpoints hold the index, so a new one goes at the end."""

GROUPS = "groups"
"""Stands for the stage in a group's name."""
STALE_SECONDS = 30.0
"""Unless told otherwise, no evidence is stale sooner than this."""
PAST = 0.0
"""When a state expires that was found in a backlog."""


class AlarmName(NamedTuple):
    stage: str
    stream: str
    """Empty for a group."""
    alarm: str

    @classmethod
    def of_group(cls, group: str) -> "AlarmName":
        return cls(GROUPS, "", group)

    @property
    def topic(self) -> str:
        """The name under which it is published, and which patterns match."""
        place = f"{self.stage}/{self.stream}" if self.stream else self.stage
        return f"{place}/alarms/{self.alarm}"


class Level(NamedTuple):
    """What an alarm watches. A group has no level, nor has an alarm that was removed."""

    field: str | None = None
    side: str | None = None
    threshold: float = math.nan
    unit: str | None = None
    """That of the field, and so of the threshold and of a state's value."""
    written_unit: str = ""
    """That in which the user wrote the threshold,"""
    scale: float = 1.0
    """and its size in `unit`."""
    label: str = "value"
    """What people are told that a value of the field is,"""
    measured_label: str = "value"
    """and that a measured value behind the field is."""


class AlarmState(NamedTuple):
    name: AlarmName
    state: int
    reason: str = ""
    number: int = -1
    """That of the event that began it, or −1 if no event did."""
    t: float = math.nan
    """When it began."""
    value: float = math.nan
    measured: bool | None = None
    """Whether `value` is the measured one behind the field. A stored event does not say."""
    expires: float = PAST
    """The Unix time after which it must be taken for unknown,"""
    stale: float = STALE_SECONDS
    """and the most seconds that it can last, whatever a clock says."""
    repeat: bool = False
    level: Level = Level()
    cause: "AlarmState | None" = None
    """For a group that is not cleared, the alarm of a stream that makes it so."""
    disturbed_until: float = -math.inf
    """In a cluster, the Unix time until which it was last raised or unknown, under any worker."""

    @property
    def status(self) -> str:
        return STATUS[self.state]

    def as_unknown(self, reason: str, t: float) -> "AlarmState":
        """What stands in for a state that can no longer be vouched for. It is no event."""
        expires = t + self.stale
        return AlarmState(
            self.name, UNKNOWN, reason, t=t, expires=expires, repeat=True, level=self.level
        )
