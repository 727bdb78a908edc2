"""What the notifier's two kinds of sink have in common."""

from abc import ABC, abstractmethod

from qstream.alarms.state import AlarmName, AlarmState
from qstream.notifier.protocol import Counts, StatusReport


class Sink(ABC):
    def __init__(self, name: str) -> None:
        self.name, self.counts = name, Counts()
        self.states: dict[AlarmName, AlarmState] = {}
        """The present state of each of its alarms."""

    @abstractmethod
    def take(self, state: AlarmState) -> None:
        """Take an alarm's present state, which may be the one that it had."""

    @abstractmethod
    def forget(self, name: AlarmName) -> None:
        """One of its alarms has been removed, or has gone to another worker."""

    @abstractmethod
    def review(self, report: StatusReport) -> None:
        """Take the daemon's own condition, after the changes in its report."""

    @abstractmethod
    def note_takeover(self) -> None:
        """Another worker's notifier may have called some of these alarms unknown."""

    @abstractmethod
    async def run(self) -> None:
        """Work until cancelled."""

    @property
    @abstractmethod
    def is_done(self) -> bool:
        """Whether the present states have been delivered, or given up for now."""
