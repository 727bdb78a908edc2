"""What the transports cost: `python -m benchmarks.transports`."""

import asyncio
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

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
from testbed.drills.alarm_drill import Broker
from testbed.live import FORECAST, PULL_AND_PUSH, LiveDaemon, free_port
from testbed.load import Sensors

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


async def mqtt(port: int) -> None:
    await drain("MQTT, JSON at QoS 1", MqttSink(type="mqtt", port=port, format="json"))
    await drain("MQTT, msgpack at QoS 1", MqttSink(type="mqtt", port=port))


def through_a_daemon(folder: Path, port: int, streams: int = 200, seconds: int = 20) -> None:
    """Streams at 20 Hz to a JSON sink, and what `mosquitto_sub` gets of them."""
    sink = f'[sinks.broker]\ntype = "mqtt"\nport = {port}\nformat = "json"\n'
    sensors, heard = Sensors(streams, 20, seconds), folder / "heard"
    command = ["mosquitto_sub", "-p", str(port), "-t", "ahead/#", "-F", "%U"]
    with LiveDaemon(folder, PULL_AND_PUSH + FORECAST + sink) as daemon, heard.open("w") as file:
        subscriber = subprocess.Popen(command, stdout=file)
        time.sleep(0.5)
        offset, cpu = time.time() - time.perf_counter(), daemon.cpu_seconds
        sensors.play(daemon.source, daemon.sink)
        cores = (daemon.cpu_seconds - cpu) / seconds
        subscriber.terminate()
        subscriber.wait()
    times, (sent, _) = np.loadtxt(heard), sensors.times()
    lag = 1e3 * (times[-1] - offset - sent[-1])
    print(f"{streams} streams as JSON: {len(times):,} of {len(sent):,} rows heard, ", end="")
    print(f"the last {lag:.0f} ms after its sample; {cores:.2f} of a core")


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
    with tempfile.TemporaryDirectory() as scratch, Broker(Path(scratch)) as broker:
        asyncio.run(mqtt(broker.port))
        through_a_daemon(Path(scratch), broker.port)
    asyncio.run(zeromq())
