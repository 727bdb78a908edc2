"""Which of an alarm's changes a person is told at once, and which wait for a summary."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from qstream.transports.alerts.notice import Notice, local_time

AT_ONCE = 3
"""Messages about one alarm within a window, after which good news waits for the summary."""
_GRAVITY = {"cleared": 0, "unknown": 1, "raised": 2}


class Message(NamedTuple):
    status: str
    title: str
    text: str


@dataclass(slots=True)
class _Record:
    latest: Message
    told: str = "cleared"
    since: float = 0.0
    """When its window began."""
    sent: int = 0
    changes: int = 0
    """In the window."""
    withheld: bool = False


class Digest:
    """A state that is graver than the one last told never waits, so nobody is falsely at ease."""

    def __init__(self, window: float, saved: dict[str, Any], most: int) -> None:
        self._window, self._most = window, most
        self._records = {
            name: _Record(**(each | {"latest": Message(*each["latest"])}))
            for name, each in saved.items()
        }

    def save(self) -> dict[str, Any]:
        return {name: asdict(record) for name, record in self._records.items()}

    def is_news(self, name: str, status: str) -> bool:
        record = self._records.get(name)
        return status != (record.latest.status if record else "cleared")

    def take(self, name: str, notice: Notice, now: float, *, is_new: bool) -> Message | None:
        """Take a state that `is_news`. If its alarm `is_new`, it has yet to be judged at all."""
        message = Message(notice.status, notice.title, notice.text)
        record = self._records.setdefault(name, _Record(message))
        if len(self._records) > self._most:
            del self._records[next(iter(self._records))]
        if not (record.withheld or 0 <= now - record.since < self._window):
            record.since, record.sent, record.changes = now, 0, 0
        record.latest = message
        if not record.sent and (is_new or message.status == record.told):
            record.withheld = message.status != record.told  # A start is news only if it lasts.
            return None
        record.changes += 1
        graver = _GRAVITY[message.status] > _GRAVITY[record.told]
        record.withheld = record.sent >= AT_ONCE and not graver
        if record.withheld:
            return None
        record.told, record.sent = message.status, record.sent + 1
        return message

    def summaries(self, now: float) -> Iterator[Message]:
        """Of the windows that have ended with something untold."""
        for record in self._records.values():
            if record.withheld and not 0 <= now - record.since < self._window:
                message = record.latest
                if record.changes > 1:
                    count = (
                        f"It has changed {record.changes} times since {local_time(record.since)}."
                    )
                    message = message._replace(text=f"{message.text} {count}")
                # An alarm that flaps gets no fresh allowance until a window passes in peace.
                record.sent = AT_ONCE if record.changes else 1
                record.told, record.since, record.changes = message.status, now, 0
                record.withheld = False
                yield message


def combined(messages: list[Message], most: int = 20) -> Message:
    """Many messages as one, the newest first."""
    status = max((each.status for each in messages), key=_GRAVITY.__getitem__)
    raised = sum(each.status == "raised" for each in messages)
    title = f"{len(messages)} changes of alarms, {raised} of them to raised"
    places = sorted(range(len(messages)), key=lambda at: (messages[at].status == "raised", at))
    shown = sorted({*places[-most:], len(messages) - 1}, reverse=True)
    lines = [f"{title}. The newest first:", *(messages[at].text for at in shown)]
    if left_out := len(messages) - len(shown):
        lines.append(f"{left_out} more are in the daemon's log.")
    return Message(status, title, "\n".join(lines))
