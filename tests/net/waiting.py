import asyncio
import time
from contextlib import asynccontextmanager

from qstream.alarms.frames import as_frame
from qstream.alarms.state import SILENT, AlarmName, AlarmState
from qstream.config import Config
from qstream.daemon.ports import Ports
from qstream.monitoring.status import Status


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
    ports = Ports(Status(sinks={link.name: link}))
    try:
        config = Config.model_construct(sinks={link.name: settings}, limits=link.limits)
        await ports.configure(config, None)
        yield ports.offer
    finally:
        await ports.close_sinks()


def state_of(stream, seq, state, *, repeat=0, lasts=600.0, **rest):
    """One state of the alarm `gusts/STREAM/alarms/high`."""
    now, name = time.time(), AlarmName("gusts", str(stream), "high")
    given = {"reason": SILENT * (state < 0), "value": 20.0, "stale": 1e6} | rest
    times = {"t": now, "expires": now + lasts}
    return AlarmState(name, state, number=seq, repeat=bool(repeat), **times, **given)


def alarm(*arguments, **keys):
    return as_frame(state_of(*arguments, **keys))


def said(frame):
    """The stream, number, state and repeat mark of an alarm's frame."""
    fields = frame.fields
    return frame.stream.split("/")[1], frame.seq, fields["state"][0], fields["repeat"][0]
