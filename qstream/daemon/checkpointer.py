"""Saves what changed, off the event loop, and lets idle streams leave memory."""

import asyncio
import logging
import time
from collections.abc import Callable, Container, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from qstream.alarms.state import GROUPS, UNKNOWN
from qstream.config import StateSettings
from qstream.core.errors import TASK_FAILURES
from qstream.daemon.store import Store
from qstream.engine.group import Group
from qstream.engine.router import Router
from qstream.engine.snapshot import AlarmEvent, Key, Snapshot
from qstream.formats import checkpoint
from qstream.monitoring.turns import in_turns
from qstream.net.link import Link

log = logging.getLogger(__name__)

T = TypeVar("T")

RECORD_SECONDS = 0.25
"""How long alarm events wait for the disk before they are published anyway."""
_WRITE_BYTES = 2**23
_FEW_SAMPLES = 64
"""With fewer, a stream's state is still nearly all zeros, and so worth compressing."""


class Checkpointer:
    """With checkpoints off, it only evicts."""

    def __init__(
        self, settings: StateSettings, sources: Callable[[], Iterable[Link]] = tuple
    ) -> None:
        self._sources = sources
        self.interval = settings.interval
        self._store = Store(settings.directory, writing=True) if settings.enabled else None
        self.counts = self._store.counts if self._store else None
        if self.counts:
            self.counts.last_success = time.time()
        # One thread for each, so that nothing is overtaken by what came before it.
        self._writer = ThreadPoolExecutor(1, "checkpoints")
        self._recorder = ThreadPoolExecutor(1, "events")
        self._writing = asyncio.Lock()
        self._flush: Future[OSError | None] | None = None
        self._overdue: Future[OSError | None] | None = None
        self._damage_seen = 0
        self.has_resumed_alarms = not (self._store and self._store.events.keys())

    def load(self, key: Key) -> Snapshot | None:
        try:
            return self._store.load(key) if self._store else None
        except Exception:
            log.exception("stage %r starts afresh on %r, since its checkpoint can't be read", *key)
            return None

    @property
    def saved_alarms(self) -> Container[Key]:
        return self._store.events if self._store else ()

    def last_of_groups(self) -> list[AlarmEvent]:
        """The last event of each group of alarms."""
        events = self._store.events.newest(Key(GROUPS, "")) if self._store else []
        return list({event.alarm: event for event in events}.values())

    def history(self, most: int = 100) -> list[AlarmEvent]:
        """The last alarm events, newest first."""
        return self._store.events.history(most) if self._store else []

    async def record(self, events: list[AlarmEvent]) -> None:
        """Store alarm events before they are published. No fault of the disk holds them long."""
        if not (events and self._store):
            return
        self._store.events.add(events)
        if self._flush is None or self._flush.running() or self._flush.done():
            self._flush = self._recorder.submit(self._flush_events, self._store)
        if self._overdue is None or self._overdue.done():  # A stalled disk is waited for once.
            flush = self._flush
            done, _ = await asyncio.wait([asyncio.wrap_future(flush)], timeout=RECORD_SECONDS)
            if not done:
                log.warning("the disk is slow, so alarm events are published before being stored")
                self._overdue = flush

    @staticmethod
    def _flush_events(store: Store) -> OSError | None:
        try:
            store.events.flush()
        except OSError as error:
            store.counts.failed, store.counts.disk_error = store.counts.failed + 1, error
            log.error("can't store alarm events, and they are published anyway: %s", error)
            return error
        return None

    async def run(self, router: Router) -> None:
        """Resume what was saved, and save what changes, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            if self._store:
                tasks.create_task(self._resume(self._store, router))
            while True:
                # Twice in an interval, so that the time of writing fits within it too.
                due = time.monotonic() + self.interval / 2
                await self.save(router)
                if self._store:
                    await self._in_writer(self._store.checkpoints.merge_logs)
                await self._evict_idle(router)
                await asyncio.sleep(due - time.monotonic())

    async def _resume(self, store: Store, router: Router) -> None:
        """Bring streams back before their next frames, so that a dead sensor is noticed."""
        with_events = [key for key in store.events.keys() if key.group]  # noqa: SIM118
        async for key in in_turns(with_events):
            for last in {event.alarm: event for event in store.events.newest(key)}.values():
                if last.state != UNKNOWN:
                    router.withdraw_if_removed(last, time.time())
                    self._resume_one(router, key)
        # After a crash, a stream may have events and no checkpoint.
        await self._resume_while_room(router, with_events)
        self.has_resumed_alarms = True
        await self._resume_while_room(router, store.checkpoints.keys())
        if stems := list(reversed(store.checkpoints.unmigrated.copy())):
            log.info("migrating %d checkpoints of format 1", len(stems))
            while stems:
                async with self._writing:
                    keys = await self._in_writer(_migrate, store, stems)
                await self._resume_while_room(router, keys)
            if not (store.checkpoints.unmigrated or store.counts.damaged):
                log.info("the migration is done, and the old files are no longer needed")

    async def _resume_while_room(self, router: Router, keys: list[Key]) -> None:
        room = router.limits.streams * len(router.tasks)
        async for key in in_turns(keys):
            if len(router.groups) + len(router.evicted) < room:
                self._resume_one(router, key)

    def _resume_one(self, router: Router, key: Key) -> None:
        known = key in router.groups or key in router.evicted
        if not known and router.wants(key) and (saved := self.load(key)):
            router.resume(saved, time.time())

    async def _evict_idle(self, router: Router) -> None:
        async for key in in_turns(list(router.groups)):
            group = router.groups.get(key)
            if group and group.is_idle(time.time()) and not (self._store and group.unsaved):
                router.evict(key)

    async def save(self, router: Router) -> BaseException | None:
        """Write every group that has changed. A failure is counted, and tried again next time."""
        if (store := self._store) is None:
            return None
        async with self._writing:
            # Noted first and written last, so that no position is ahead of the checkpoints.
            positions = [link.position for link in self._sources() if link.position]
            failure = await self._save_changed(store, router)
            if store.counts.damaged != self._damage_seen:  # What it cost is still in memory.
                self._damage_seen = store.counts.damaged
                async for group in in_turns(list(router.groups.values())):
                    if router.groups.get(group.key) is group:
                        group.unsaved = True
                failure = await self._save_changed(store, router)
            for position in () if failure else positions:
                await self._in_writer(position.write)
        flush = self._recorder.submit(self._flush_events, store)
        failure = await asyncio.wrap_future(flush) or failure
        if failure is None:
            store.counts.last_success, store.counts.disk_error = time.time(), None
        return failure

    async def _save_changed(self, store: Store, router: Router) -> BaseException | None:
        """One pass, a batch at a time. Groups are encoded while those before them are written.

        In a single transaction, SQLite would read its whole log again to correct the checksums.
        """
        files, failure = store.checkpoints, None
        sent: dict[Key, bytes] = {}
        batch: dict[Key, bytes] = {}
        size, writing = 0, self._in_writer(files.repair)

        async def hand_over() -> None:
            nonlocal sent, batch, size, writing
            await writing
            store.counts.written += len(sent)
            sent, batch, size = batch, {}, 0
            writing = self._in_writer(files.write, sent, time.time())

        try:
            async for key in in_turns(list(router.groups)):
                if (group := router.groups.get(key)) is None or not group.unsaved:
                    continue
                if isinstance(data := _encode(group), BaseException):
                    store.counts.failed, failure = store.counts.failed + 1, data
                    continue
                batch[key], size, group.unsaved = data, size + len(data), False
                if size >= _WRITE_BYTES:
                    await hand_over()
            while sent or batch:
                await hand_over()
            await writing
            await self._in_writer(files.repair)  # The folder may have been removed meanwhile.
        except OSError as error:
            store.counts.failed += max(len(sent) + len(batch), 1)
            failure = store.counts.disk_error = error
            log.error("can't write checkpoints, and filtering goes on: %s", error)
        finally:
            writing.cancel()
            for key in router.groups.keys() & {*sent, *batch}:
                router.groups[key].unsaved = True
        return failure

    def _in_writer(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._writer.submit(work, *arguments))

    async def close(self, router: Router) -> None:
        """Save for the last time, and raise an `OSError` if anything is left unsaved."""
        try:
            failure = await self.save(router)
        finally:
            self._writer.shutdown()
            self._recorder.shutdown()
            if self._store:
                self._store.close()
        if failure:
            raise OSError(f"the last save failed, so recent learning is lost: {failure}")


def _encode(group: Group) -> bytes | BaseException:
    """A fault in one task's `save` costs only that group."""
    try:
        return checkpoint.encode(group.snapshot(), compress=group.received < _FEW_SAMPLES)
    except TASK_FAILURES as error:
        log.exception("stage %r can't save %r", *group.key)
        return error


def _migrate(store: Store, stems: list[str]) -> list[Key]:
    """Take some streams of format 1 from the end of `stems`, and store them in today's format."""
    files, batch, size = store.checkpoints, {}, 0
    while stems and size < _WRITE_BYTES:
        if (stem := stems.pop()) in files.unmigrated and (saved := files.load_old(stem)):
            batch[Key(*saved["key"])] = data = checkpoint.encode(saved)
            size += len(data)
    try:
        files.repair()
        files.write(batch, time.time())
    except OSError as error:
        store.counts.failed += len(batch)
        log.error("can't migrate checkpoints, so their old files are used: %s", error)
    return list(batch)
