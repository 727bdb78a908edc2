"""A checkpointer and its router, from one start to one stop."""

import asyncio
import shutil
import time
from contextlib import asynccontextmanager

from qstream.config import StateSettings
from qstream.daemon.checkpointer import Checkpointer
from qstream.engine.router import Router
from tests.engine.echo import Echo, column, frame


class Life:
    def __init__(self, folder, tasks=None, limits=None):
        self.folder = folder
        self.checkpointer = Checkpointer(StateSettings(directory=folder))
        self.counts = self.checkpointer.counts
        self.router = Router(tasks or {"echo": Echo()}, limits, self.checkpointer.load)
        self.router.boot_time = 0.0

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.checkpointer.close(self.router)

    async def take(self, frames, now=None):
        results = self.router.process(frames, now or time.time())
        await self.checkpointer.record(results.alarm_events())
        return results

    async def add(self, value, streams="s", *, save=True):
        """The running sum of each stream."""
        results = await self.take([frame([value], stream=stream) for stream in streams])
        if save:
            await self.save()
        return column(results, "sum")

    async def save(self):
        return await self.checkpointer.save(self.router)

    async def run_until(self, condition):
        task = asyncio.create_task(self.checkpointer.run(self.router))
        async with asyncio.timeout(20):
            while not (condition() or task.done()):  # noqa: ASYNC110
                await asyncio.sleep(0.001)
        assert task.cancel(), task.exception()
        await asyncio.wait([task])

    @asynccontextmanager
    async def after_crash(self):
        """Another life, on the files as they are now."""
        copy = shutil.copytree(self.folder, self.folder.with_name(f"crash-{time.time_ns()}"))
        async with Life(copy, self.router.tasks) as life:
            yield life


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}
