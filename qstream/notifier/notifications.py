"""A `notify` sink: which of the alarms' states are news to people."""

import asyncio
import hashlib
import logging
import math
import time
from collections import Counter
from pathlib import Path
from typing import Any

from qstream.alarms import text
from qstream.alarms.state import (
    CLEARED,
    EXPIRED,
    GRAVEST_FIRST,
    NO_SAMPLES,
    RAISED,
    REMOVED,
    RESTARTED,
    SILENT,
    STALLED,
    STATUS,
    STOPPED,
    UNKNOWN,
    WARMING_UP,
    AlarmName,
    AlarmState,
)
from qstream.migration import notifications as old
from qstream.net.background import in_thread
from qstream.net.saved import StateFile
from qstream.notifier.destination import Destination
from qstream.notifier.digest import DAEMON, FAULT, AlarmRecord, Digest
from qstream.notifier.protocol import NotifySetup, StatusReport
from qstream.notifier.services import Notification
from qstream.notifier.sink import Sink

log = logging.getLogger(__name__)

_OUTAGES = {STOPPED: "has stopped", STALLED: "has stopped answering", RESTARTED: "has restarted"}
_SETTLE_SECONDS = 2.0
"""The daemon has recovered once it has worked for so long, and its alarms have their verdicts."""
_BRIEF_SECONDS = 5.0
"""After a start, a silence or a want of verdicts that ends within this time is not told."""
_TAKEOVER_SECONDS = 60.0
_LAST_ROUNDS = 3


class Stored:
    """What a `notify` sink keeps through a restart, in `sink-NAME.json`."""

    def __init__(self, folder: Path | None, sink: str, setup: NotifySetup) -> None:
        self._file = StateFile.read(folder, f"sink-{sink}")
        self._digests: dict[str, Digest] = {}
        """By a hash of their URL."""
        self.in_outage = False
        """Whether the last daemon ended, and people have yet to be told of a recovery."""
        try:
            self._load(self._file.content, setup)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            self._digests = {}
            self._file.set_aside(error)

    @property
    def is_kept(self) -> bool:
        return self._file.path is not None

    def _load(self, content: dict[str, Any], setup: NotifySetup) -> None:
        if old.is_old(content):
            for key in map(_key, setup.urls):
                records = {
                    name: AlarmRecord(**each) for name, each in old.migrate(content, key).items()
                }
                self._digests[key] = Digest(setup.summary, records)
        elif content:
            self.in_outage = bool(content["in_outage"])
            saved = content["destinations"].items()
            self._digests = {key: Digest.load(setup.summary, records) for key, records in saved}
        for digest in self._digests.values():
            for key in digest:
                if key != DAEMON and not key.startswith(FAULT):
                    digest.suspend(key)

    @property
    def faults(self) -> set[str]:
        keys = (key for digest in self._digests.values() for key in digest)
        return {key.removeprefix(FAULT) for key in keys if key.startswith(FAULT)}

    def digests_for(self, setup: NotifySetup) -> dict[str, Digest]:
        """By URL. A new one may mend one that has gone, so it starts with what that was owed."""
        keys = {url: _key(url) for url in setup.urls}
        gone = (digest for key, digest in self._digests.items() if key not in keys.values())
        owed = next(gone, Digest(setup.summary))
        digests = {url: self._digests.get(key) or owed.for_successor() for url, key in keys.items()}
        self._digests = {keys[url]: digest for url, digest in digests.items()}
        for digest in digests.values():
            digest.window = setup.summary
        return digests

    def snapshot(self, in_outage: bool) -> StateFile:
        digests = {key: digest.save() for key, digest in self._digests.items()}
        return self._file._replace(content={"in_outage": in_outage, "destinations": digests})


def _key(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:16]


class Notifications(Sink):
    def __init__(self, name: str, setup: NotifySetup, folder: Path | None) -> None:
        super().__init__(name)
        self._stored = Stored(folder, name, setup)
        self._destinations: dict[str, Destination] = {}
        self._tally = Counter[int]()
        self._provisional: dict[AlarmName, float] = {}
        """Alarms that are unknown since a start or an outage, and when that becomes news."""
        self._faults = self._stored.faults
        self._outage_at: float | None = time.monotonic() if self._stored.in_outage else None
        """The last time at which the daemon was not working, until it has recovered."""
        self._unsaved = asyncio.Event()
        self.configure(setup)

    def configure(self, setup: NotifySetup) -> None:
        """Only while it is not running."""
        self._summary = setup.summary
        self._destinations = {
            url: Destination(self.name, url, number, digest, self._note_try)
            for number, (url, digest) in enumerate(self._stored.digests_for(setup).items(), 1)
        }

    @property
    def _digests(self) -> list[Digest]:
        return [each.digest for each in self._destinations.values()]

    def take(self, state: AlarmState) -> None:
        name, before = state.name, self.states.get(state.name)
        self.states[name] = state
        self._tally[state.state] += 1
        if before:
            self._tally[before.state] -= 1
        is_outage, now = state.reason in _OUTAGES, time.monotonic()
        is_unproven = before is None or name in self._provisional
        # Its last worker may have told of a storm, and not of its end, which can wait a `summary`.
        was_disturbed = state.disturbed_until > time.time() - self._summary - _TAKEOVER_SECONDS
        # A worker that thaws may have lost the alarm to another, so its own unknown waits.
        is_inherited = was_disturbed and before is None
        is_verdict = state.state != UNKNOWN or state.reason == REMOVED or is_inherited
        if not is_outage and (is_verdict or not is_unproven):
            self._provisional.pop(name, None)
            self._tell(state, is_news=is_unproven and was_disturbed)
            return
        if state.reason in (STOPPED, STALLED):
            self._provisional[name] = math.inf
        else:
            is_stale = state.reason in (SILENT, EXPIRED)
            patience = min(_BRIEF_SECONDS if is_stale else math.inf, self._summary)
            self._provisional[name] = min(self._provisional.get(name, math.inf), now + patience)
        for digest in self._digests:
            digest.suspend(name.topic)
        if is_outage:
            self._begin_outage()
        if state.reason in (STOPPED, STALLED):
            for digest in self._digests:
                digest.note_stop()
            self._tell_outage(state.reason)

    def forget(self, name: AlarmName) -> None:
        last = self.states.pop(name)
        self._tally[last.state] -= 1
        self._provisional.pop(name, None)
        for digest in self._digests:
            (digest.close if last.reason == REMOVED else digest.forget)(name.topic)
        self._unsaved.set()

    def note_takeover(self) -> None:
        self._begin_outage()

    def review(self, report: StatusReport) -> None:
        now = time.monotonic()
        for name in [name for name, news in self._provisional.items() if news < now]:
            # The outage's own message covers a warm-up, however long the horizon makes it.
            if self._outage_at is None or self.states[name].reason not in (WARMING_UP, RESTARTED):
                del self._provisional[name]
                self._tell(self.states[name])
        self._review_faults(report.faults)
        if self._outage_at is None:
            self._tell_recovery(is_news=False)  # One that waits must have the present counts.
        elif not report.is_working:
            self._outage_at = now
        elif any(self.states[name].reason != NO_SAMPLES for name in self._provisional):
            if now - self._outage_at > _BRIEF_SECONDS:
                self._tell_outage(RESTARTED)
        elif now - self._outage_at > _SETTLE_SECONDS:
            self._outage_at = None
            self._tell_recovery(is_news=True)

    def _tell(self, state: AlarmState, *, is_news: bool = False) -> None:
        key = state.name.topic
        message = Notification(state.status, text.title(state), text.sentence(state))
        for digest in self._post(key, state.state, message, is_news=is_news):
            if state.state == RAISED:
                digest.note_storm(key, text.title(state, "was"), text.sentence(state, "was"))

    def _begin_outage(self) -> None:
        self._outage_at = time.monotonic()
        for digest in self._digests:
            digest.suspend(DAEMON)
        self._unsaved.set()

    def _tell_outage(self, reason: str) -> None:
        unknown = self._tally[UNKNOWN] if reason == RESTARTED else len(self.states)
        alarms = "1 alarm is" if unknown == 1 else f"{unknown} alarms are"
        title = f"qstream {_OUTAGES[reason]}"
        detail = f"{title}, so {alarms} unknown and can't warn you, {_now()}."
        self._post(DAEMON, UNKNOWN, Notification("unknown", title, detail))

    def _tell_recovery(self, *, is_news: bool) -> None:
        counts = [f"{self._tally[n]} {STATUS[n]}" for n in GRAVEST_FIRST if self._tally[n]]
        title = "qstream is working again"
        detail = f"{title}. Its alarms: {', '.join(counts) or 'none'}, {_now()}."
        self._post(DAEMON, CLEARED, Notification("info", title, detail), is_news=is_news)

    def _review_faults(self, faults: dict[str, str]) -> None:
        for subject, fault in faults.items():
            title = f"qstream has a fault with its {subject}"
            self._post(
                FAULT + subject, UNKNOWN, Notification("unknown", title, f"{title}: {fault}")
            )
        for subject in self._faults - faults.keys() if self._outage_at is None else ():
            title = f"qstream's {subject} is in order again"
            self._post(FAULT + subject, CLEARED, Notification("info", title, f"{title}, {_now()}."))
            self._faults.remove(subject)
        self._faults.update(faults)

    def _post(
        self, key: str, state: int, message: Notification, *, is_news: bool = False
    ) -> list[Digest]:
        """Gives the digests to which it is a change."""
        changed = []
        for destination in self._destinations.values():
            if destination.digest.take(key, state, message, time.time(), is_news=is_news):
                changed.append(destination.digest)
                destination.wake()
                self._unsaved.set()
        return changed

    def _note_try(self, delivered: bool) -> None:
        self.counts.messages += delivered
        self.counts.connected = not any(each.is_failing for each in self._destinations.values())
        self._unsaved.set()

    @property
    def is_done(self) -> bool:
        return all(
            each.failed_rounds >= _LAST_ROUNDS or not each.digest.due(time.time())
            for each in self._destinations.values()
        )

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for destination in self._destinations.values():
                    tasks.create_task(destination.run())
                while await self._unsaved.wait():
                    self._unsaved.clear()
                    await in_thread(self._stored.snapshot(self._outage_at is not None).write)
                    await asyncio.sleep(0.1)
        finally:
            await in_thread(self._stored.snapshot(self._outage_at is not None).write)
            if untold := sum(digest.untold for digest in self._digests):
                fate = "are kept for the next start" if self._stored.is_kept else "are not saved"
                log.warning("sink %r has %d untold changes, which %s", self.name, untold, fate)


def _now() -> str:
    return text.local_time(time.time())
