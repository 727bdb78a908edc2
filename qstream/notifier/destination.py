"""Brings one URL to the present state, at its own pace."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial

from qstream.net.background import in_thread, wait_for_event
from qstream.notifier.digest import AlarmRecord, Digest
from qstream.notifier.services import Exchange, Notification, SendResult, Service

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 20.0
_SINGLY = 5
"""More alarms than this share their messages."""
_SHORTEST_TEXT = 160
_FAILURES_IN_A_ROUND = 3
_GATHER_SECONDS = 0.05
"""Alarms that change together are reported in pieces."""


class Destination:
    def __init__(
        self, sink: str, url: str, number: int, digest: Digest, on_try: Callable[[bool], None]
    ) -> None:
        """`on_try` is told whether each try was delivered."""
        self.digest, self._on_try = digest, on_try
        self._sink, self._url, self._number = sink, url, number
        self.failed_rounds = 0
        """In a row, since the last change."""
        self.is_failing = False
        self._news = asyncio.Event()
        self._longest_text = 0

    def wake(self) -> None:
        self.failed_rounds = 0
        self._news.set()

    async def run(self) -> None:
        service = await in_thread(partial(Service, self._url, self._number))
        self._longest_text = service.longest_text
        while True:
            await asyncio.sleep(_GATHER_SECONDS)
            self._news.clear()
            if await self._round(service):
                self.failed_rounds, pause = 0, min(self.digest.window / 10, 1.0)
            else:
                pause = min(FIRST_PAUSE * 2 ** min(self.failed_rounds, 10), LONGEST_PAUSE)
                self.failed_rounds += 1
                await asyncio.sleep(FIRST_PAUSE / 2)
            await wait_for_event(self._news, time.monotonic() + pause)

    async def _round(self, service: Service) -> bool:
        """Try all that is due, and go on past what fails. Gives whether nothing failed."""
        failed: dict[str, int] = {}
        failures = 0
        while failures < _FAILURES_IN_A_ROUND:
            due = self.digest.due(time.time())
            if not (due := {k: r for k, r in due.items() if failed.get(k) != r.untold}):
                return not failed
            message, records = compose(due, self._longest_text)
            self.digest.note_sending(records)
            outcome = await self._try(service, message)
            failures = 0 if outcome is SendResult.DELIVERED else failures + 1
            if outcome is SendResult.DELIVERED:
                self.digest.note_delivered(records, time.time())
                self._longest_text = min(self._longest_text * 5 // 4, service.longest_text)
            elif outcome is SendResult.DOUBTFUL:
                self.digest.note_doubtful(records, time.time())
            self._on_try(outcome is SendResult.DELIVERED)
            if outcome is SendResult.UNREACHED:
                return False
            # A service may take less than Apprise knows, as a gateway behind a webhook does.
            is_long = len(records) > 1 and len(message.text) > _SHORTEST_TEXT
            if failures and is_long:
                self._longest_text = max(len(message.text) // 2, _SHORTEST_TEXT)
            if failures and not (is_long and outcome is SendResult.REFUSED):
                failed |= {key: record.untold for key, record in records.items()}
        return False

    async def _try(self, service: Service, message: Notification) -> SendResult:
        exchange = Exchange()
        try:
            async with asyncio.timeout(service.deadline):
                outcome = await in_thread(partial(service.send, message, exchange))
        except TimeoutError:
            outcome = SendResult.DOUBTFUL if exchange.has_sent else SendResult.UNREACHED
        finally:
            exchange.abort()
        self.is_failing = outcome is not SendResult.DELIVERED
        if self.is_failing:
            failure = "can't notify %s of %r, and will try again: %s"
            kind = {"kind": f"{self._sink} {service.label}"}
            log.warning(failure, service.label, self._sink, outcome.value, extra=kind)
        else:
            log.info("sink %r told %s: %s", self._sink, service.label, message.title)
        return outcome


def compose(
    due: dict[str, AlarmRecord], longest: int
) -> tuple[Notification, dict[str, AlarmRecord]]:
    """The next message of at most `longest` characters, and the records that it tells of."""
    messages = [record.message() for record in due.values()]
    lines = [each.text for each in messages[: 1 if len(due) <= _SINGLY else None]]
    if len("\n".join(lines)) > longest:
        lines = [record.brief() for record in due.values()]
    count, length = 1, len(lines[0])
    while count < len(lines) and (length := length + 1 + len(lines[count])) <= longest:
        count += 1
    told = dict(list(due.items())[:count])
    first, text = messages[0], "\n".join(lines[:count])[:longest]
    if count == 1:
        return first._replace(text=text), told
    statuses = [each.status for each in messages[:count]]
    title = f"{count} changes of alarms, {statuses.count('raised')} of them to raised"
    status = next((each for each in ("raised", "unknown") if each in statuses), first.status)
    return Notification(status, title, text), told
