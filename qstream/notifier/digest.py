"""What one destination has yet to be told, and which of that may go now."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from qstream.alarms.state import CLEARED, GRAVITY, RAISED, UNKNOWN
from qstream.alarms.text import local_time
from qstream.notifier.services import Notification

AT_ONCE = 3
"""Messages about one alarm within a window, after which good news waits for the window's end."""
DOUBTFUL_TRIES = 3
"""Tries that may have been delivered, after which there is one for each window."""
MOST_RECORDS = 100_000
DAEMON, FAULT = "(daemon)", "(fault) "
"""Keys that are no alarm's."""


@dataclass(slots=True)
class AlarmRecord:
    """One alarm. Its times are Unix times, since they are saved."""

    status: str = ""
    title: str = ""
    text: str = ""
    """With the two above, the `Notification` of its present state."""
    state: int = CLEARED
    told: int = CLEARED
    untold: int = 0
    """The changes since it was last told,"""
    first_untold: float = 0.0
    storm_title: str = ""
    storm: str = ""
    """and a title and a sentence, in the past tense, on the last of them that raised it."""
    is_suspended: bool = False
    """Whether it is unknown for a reason that is told once for all alarms, or that may pass."""
    was_raised: bool = False
    """Whether it was suspended in a storm, which makes news of whatever state comes next."""
    is_last: bool = False
    """Whether nothing will follow what is untold."""
    window: float = 0.0
    """When its window began,"""
    sent: int = 0
    """and the messages in it."""
    doubtful_tries: int = 0
    last_try: float = 0.0

    @classmethod
    def load(cls, values: list[Any]) -> Self:
        if [type(value) for value in values] != [each.type for each in fields(cls)]:
            raise ValueError("an alarm's record has other fields")
        record = cls(*values)
        if not {record.state, record.told} <= GRAVITY.keys():
            raise ValueError("an alarm's record has no such state")
        return record

    @property
    def gravity(self) -> int:
        return GRAVITY[RAISED if self.storm or self.is_last else self.state]

    @property
    def has_passed_storm(self) -> bool:
        return bool(self.storm) and self.state != RAISED

    def message(self) -> Notification:
        if self.is_suspended:
            return Notification(
                "unknown", self.storm_title, f"{self.storm} Its state is now unknown."
            )
        sentences = [self.text]
        if self.has_passed_storm:
            sentences.append(self.storm)
        if self.untold > 1 + len(sentences[1:]):
            since = local_time(self.first_untold)
            sentences.append(f"It has changed {self.untold} times since {since}.")
        return Notification(self.status, self.title, " ".join(sentences))

    def brief(self) -> str:
        """A line that names the alarm and its state."""
        if self.is_last:
            return self.message().text
        if self.is_suspended:
            return self.storm_title
        return f"{self.title}, and was raised" if self.has_passed_storm else self.title


_values = operator.attrgetter(*(each.name for each in fields(AlarmRecord)))


class Digest:
    """A state that is graver than the one last told never waits, so nobody is falsely at ease."""

    def __init__(self, window: float, records: dict[str, AlarmRecord] | None = None) -> None:
        self.window = window
        self._records = records or {}
        """Without those that are cleared, were told so, and have been quiet for a window."""
        self._has_reassured = False
        """Whether an all-clear has been sent since the daemon last stopped."""

    @classmethod
    def load(cls, window: float, saved: dict[str, list[Any]]) -> Self:
        return cls(window, {key: AlarmRecord.load(values) for key, values in saved.items()})

    def save(self) -> dict[str, tuple[Any, ...]]:
        return {key: _values(record) for key, record in self._records.items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def for_successor(self) -> "Digest":
        """What is untold, for a destination that has not been tried."""
        untold = {key: record for key, record in self._records.items() if record.untold}
        fresh = {key: replace(record, sent=0, doubtful_tries=0) for key, record in untold.items()}
        return Digest(self.window, fresh)

    @property
    def untold(self) -> int:
        return sum(bool(record.untold) for record in self._records.values())

    def take(
        self, key: str, state: int, message: Notification, now: float, *, is_news: bool = False
    ) -> bool:
        """Take a present state. Gives whether it is a change, or `is_news` all the same."""
        record = self._records.get(key) or AlarmRecord()
        record.status, record.title, record.text = message
        is_news |= record.was_raised
        record.is_suspended = record.was_raised = record.is_last = False
        if state == record.state and not is_news:
            return False
        record.first_untold = record.first_untold if record.untold else now
        record.state, record.untold, record.doubtful_tries = state, record.untold + 1, 0
        self._records[key] = record
        if len(self._records) > MOST_RECORDS:
            del self._records[next(iter(self._records))]
        return True

    def note_storm(self, key: str, title: str, sentence: str) -> None:
        """Say this too, if the alarm is no longer raised when it is told."""
        record = self._records[key]
        record.storm_title, record.storm = title, sentence

    def note_stop(self) -> None:
        """However often the daemon stops, an all-clear must not be the last that people hear."""
        if self._has_reassured and (record := self._records.get(DAEMON)):
            record.state = record.told = CLEARED
        self._has_reassured = False

    def suspend(self, key: str) -> None:
        """Its state is not known, and that is no change. If it was raised, the next is named."""
        if (record := self._records.get(key)) and not record.is_last:
            if record.storm or record.state == RAISED:
                record.state, record.was_raised = UNKNOWN, True
            record.is_suspended = True

    def forget(self, key: str) -> None:
        """Say no more of an alarm, except of a storm that is untold."""
        if (record := self._records.get(key)) and record.storm:
            self.suspend(key)
            record.is_last = True
        elif record and not record.is_last:
            del self._records[key]

    def close(self, key: str) -> None:
        """Forget an alarm once its present state has been told."""
        if record := self._records.get(key):
            record.is_last = True

    def due(self, now: float) -> dict[str, AlarmRecord]:
        """Copies of the records to tell now, the gravest first."""
        for key in [key for key, record in self._records.items() if self._is_spent(record, now)]:
            del self._records[key]
        due = [each for each in self._records.items() if self._is_due(each[1], now)]
        due.sort(key=lambda each: (-each[1].gravity, each[1].has_passed_storm))
        return {key: replace(record) for key, record in due}

    def note_sending(self, copies: dict[str, AlarmRecord]) -> None:
        self._has_reassured |= any(copy.state == CLEARED for copy in copies.values())

    def note_delivered(self, copies: dict[str, AlarmRecord], now: float) -> None:
        for record, copy in self._originals(copies.items()):
            if not copy.doubtful_tries:
                self._count_message(record, copy, now)
            record.untold, record.doubtful_tries = record.untold - copy.untold, 0
            record.storm = "" if record.storm == copy.storm else record.storm

    def note_doubtful(self, copies: dict[str, AlarmRecord], now: float) -> None:
        for record, copy in self._originals(copies.items()):
            if not copy.doubtful_tries:
                self._count_message(record, copy, now)
            if record.untold == copy.untold:
                record.doubtful_tries, record.last_try = record.doubtful_tries + 1, now

    def _originals(
        self, copies: Iterable[tuple[str, AlarmRecord]]
    ) -> Iterator[tuple[AlarmRecord, AlarmRecord]]:
        for key, copy in copies:
            if (record := self._records.get(key)) and record.untold >= copy.untold:
                yield record, copy

    def _count_message(self, record: AlarmRecord, copy: AlarmRecord, now: float) -> None:
        # It may have been suspended while the message was under way.
        record.told = UNKNOWN if record.is_suspended and copy.state == RAISED else copy.state
        if record is self._records.get(DAEMON) and copy.state == UNKNOWN:
            for each in self._records.values():
                each.told = UNKNOWN if each.told == RAISED else each.told
        if self._is_within(record.window, now):
            record.sent += 1
        else:
            # An alarm that flaps gets no fresh allowance until a window passes in peace.
            flaps = record.sent >= AT_ONCE and self._is_within(record.window, copy.first_untold)
            record.window, record.sent = now, AT_ONCE if flaps else 1

    def _is_due(self, record: AlarmRecord, now: float) -> bool:
        if not record.untold or (record.is_suspended and not record.storm):
            return False
        if tries := record.doubtful_tries:
            return tries < DOUBTFUL_TRIES or not self._is_within(record.last_try, now)
        is_graver = record.gravity > GRAVITY[record.told]
        return is_graver or record.sent < AT_ONCE or not self._is_within(record.window, now)

    def _is_spent(self, record: AlarmRecord, now: float) -> bool:
        is_calm = record.state == record.told == CLEARED and not self._is_within(record.window, now)
        return not record.untold and (is_calm or record.is_last)

    def _is_within(self, start: float, now: float) -> bool:
        """A clock that is set back ends the window too."""
        return 0 <= now - start < self.window
