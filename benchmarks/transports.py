"""What the transports cost with no stage between them: `python -m benchmarks.transports`."""

import asyncio
import getpass
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.live import free_port
from qstream.daemon.ports import Outlet
from qstream.frame import Frame
from qstream.transports.link import Link, SinkSettings
from qstream.transports.mqtt import MqttSink
from qstream.transports.outbox import Outbox
from qstream.transports.socket_sink import sending
from qstream.transports.socket_source import receiving
from qstream.transports.sockets import Endpoint
from qstream.transports.tasks import until
from qstream.transports.zeromq import write_parts

ROWS = 20_000


def results(count: int) -> list[Frame]:
    """Forecasts of 200 streams, a row each."""
    rng = np.random.default_rng(0)
    fields = {name: rng.normal(size=(1, 3)) for name in ("forecast", "lower", "upper")}
    fields |= {name: rng.random(1) for name in ("speed", "direction", "valid_time")}
    return [Frame(f"ahead/mast/{n % 200}", fields, n // 200, 1.7e9, 0.05) for n in range(count)]


def report(name: str, began: tuple[float, float]) -> None:
    seconds, cpu = time.perf_counter() - began[0], time.process_time() - began[1]
    print(f"{name:40} {ROWS / seconds:9,.0f} a second {1e6 * cpu / ROWS:6.1f} µs of CPU each")


async def drain(name: str, settings: SinkSettings) -> None:
    outlet = Outlet(settings, link := Link("out"))
    await outlet.opened()
    await until(lambda: link.connected)
    frames = results(ROWS)
    began = time.perf_counter(), time.process_time()
    outlet.offer(frames)
    await until(lambda: link.messages == ROWS)
    report(name, began)
    await outlet.close()


async def mqtt(folder: Path) -> None:
    port, path = free_port(), folder / "mosquitto.conf"
    path.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nuser {getpass.getuser()}\n")
    program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
    broker = await asyncio.create_subprocess_exec(program, "-c", path, stderr=subprocess.DEVNULL)
    try:
        await asyncio.sleep(0.5)
        await drain("MQTT, JSON at QoS 1", MqttSink(type="mqtt", port=port, format="json"))
        await drain("MQTT, msgpack at QoS 1", MqttSink(type="mqtt", port=port))
    finally:
        broker.kill()
        await broker.wait()


async def zeromq() -> None:
    """From a sink to a source over TCP, 50 messages at a time, without encoding or decoding."""
    address, frames = f"tcp://127.0.0.1:{free_port()}", results(50)
    messages, inward, outbox = list(map(write_parts, frames)), Link("in"), Outbox(Link("out"))
    async with (
        receiving(Endpoint(bind=address), "pull", inward, lambda _: frames[0]) as batches,
        sending(Endpoint(connect=address), "push", outbox, lambda some: messages[: len(some)]),
    ):
        await until(lambda: outbox.link.connected)
        began = time.perf_counter(), time.process_time()
        for sent in range(50, ROWS + 1, 50):
            outbox.offer(frames)
            while inward.messages < sent:
                await anext(batches)
        report("ZeroMQ, sent and received", began)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(mqtt(Path(scratch)))
    asyncio.run(zeromq())
