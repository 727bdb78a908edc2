import asyncio
import time
from contextlib import asynccontextmanager

import numpy as np

from qstream.daemon.ports import Outlet
from qstream.frame import Frame


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


async def take(batches, count):
    frames = []
    async with asyncio.timeout(30):
        while len(frames) < count:
            frames += await anext(batches)
    return frames


@asynccontextmanager
async def offering(settings, link):
    """An open sink, as the function that is given its results."""
    outlet = Outlet(settings, link)
    try:
        await outlet.opened()
        yield outlet.offer
    finally:
        await outlet.close()


def alarm(stream, seq, state, *, repeat=0, lasts=600.0):
    """One state of the alarm `gusts/STREAM/alarms/high`."""
    now = time.time()
    values = {"state": state, "value": 20.0, "reason": int(state < 0), "repeat": repeat}
    fields = {name: np.array([value]) for name, value in values.items()}
    fields["expires"] = np.array([now + lasts])
    name, words = f"gusts/{stream}/alarms/high", {"reason": ("", "stale")}
    return Frame(name, fields, seq, np.array([now]), is_event=True, is_alarm=True, words=words)


def said(frame):
    """The stream, number, state and repeat mark of an alarm's frame."""
    fields = frame.fields
    return frame.stream.split("/")[1], frame.seq, fields["state"][0], fields["repeat"][0]
