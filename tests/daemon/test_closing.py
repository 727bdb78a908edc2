"""What a stop or a reload does with all that is still queued."""

import asyncio
import json
import re
import signal
import time
from contextlib import suppress
from types import SimpleNamespace

import aiohttp
import numpy as np
import pytest
import zmq

from qstream import Frame
from qstream.core.settings import Limits
from qstream.daemon import ports as module
from qstream.daemon.ports import Inlet, Outlet, Ports
from qstream.daemon.store import Store
from qstream.monitoring.status import Status
from qstream.net.link import Link
from qstream.net.zeromq import read_parts
from qstream.sinks.csv import CsvSink
from qstream.sinks.rotation import Volume
from qstream.sinks.zeromq import ZeroMQSink
from testbed.live import LiveDaemon
from testbed.load import connected
from tests.net.test_mqtt import reading, source
from tests.net.waiting import until
from tests.sources.instruments import configured
from tests.sources.test_carriers import post, speeds


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    """So that a backlog of a second is a long one."""
    monkeypatch.setattr(module, "DRAIN_SECONDS", 0.1)
    monkeypatch.setattr(module, "STALL_SECONDS", 0.5)


class SlowStage:
    """Takes nothing until it may `go`, and then a tenth of a second for each batch."""

    def __init__(self):
        self.frames, self.go = [], asyncio.Event()

    async def __call__(self, batch):
        await self.go.wait()
        await asyncio.sleep(0.1)
        self.frames += batch


async def with_backlog(mosquitto, stage, padding=1000):
    """Ports whose MQTT source has acknowledged 900 messages, and a way to reload them without."""
    ports = Ports(status := Status())
    ports.ready.set()

    async def configure(**sources):
        config = SimpleNamespace(sources=sources, sinks={}, limits=Limits())
        await ports.configure(config, lambda *_: stage)

    await configure(broker=source(mosquitto.start(), seq="u"))
    link = status.sources["broker"]
    await until(lambda: link.connected)
    await asyncio.to_thread(
        mosquitto.publish, "mast/1", *(reading(u) + " " * padding for u in range(900))
    )
    await until(lambda: link.messages == 900)
    stage.go.set()
    return ports, link, configure


@pytest.mark.parametrize("during_a_reload", [False, True])
async def test_a_stop_uses_every_message_that_was_acknowledged(mosquitto, during_a_reload):
    ports, link, configure = await with_backlog(mosquitto, stage := SlowStage())
    if during_a_reload:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(configure(), 0.15)
    await ports.close_sources()
    assert [frame.seq for frame in stage.frames] == list(range(900))
    assert not link.rejected


async def test_a_post_is_used_if_and_only_if_it_was_answered_with_200(free_port, tmp_path):
    port, stage, ready = free_port(), SlowStage(), asyncio.Event()
    ready.set()
    keys = {"bind": f"127.0.0.1:{port}", "payload": "json", "fields": {"speed": "s"}}
    config = configured(tmp_path, sources={"in": {"type": "http", **keys}})
    inlet = Inlet(config.sources["in"], Link("in"), stage, ready)
    await inlet.opened()
    stage.go.set()
    answers = [await post(port, f'{{"s": {n}}}') for n in range(8)]
    assert speeds(stage.frames) == list(range(8))
    closing = asyncio.create_task(inlet.close())
    with suppress(aiohttp.ClientError):  # The port closes.
        while not closing.done():
            answers.append(await post(port, f'{{"s": {len(answers)}}}'))
    await closing
    assert 503 in answers
    assert speeds(stage.frames) == [n for n, status in enumerate(answers) if status == 200]


async def test_no_client_is_left_hanging_whenever_a_port_closes(free_port, tmp_path):
    async def keep_posting(port):
        with suppress(aiohttp.ClientError):
            while True:
                await post(port, "")

    for turns in range(30):
        keys = {"type": "http", "bind": f"127.0.0.1:{(port := free_port())}", "payload": "json"}
        async with configured(tmp_path, sources={"in": keys}).sources["in"].open(Link("in")):
            client = asyncio.create_task(keep_posting(port))
            for _ in range(turns):
                await asyncio.sleep(0)
        await asyncio.wait_for(client, 20)
        assert client.exception() is None


@pytest.mark.parametrize("count", [1000, 3000])
async def test_a_push_sink_waits_for_a_reader_that_pauses(free_port, count):
    """1,000 messages fit in ZeroMQ's own queue, and 3,000 do not."""
    sink = ZeroMQSink(type="zeromq", socket="push", bind=f"tcp://127.0.0.1:{free_port()}")
    outlet = Outlet(sink, link := Link("out"))
    await outlet.opened()
    with connected(zmq.PULL, sink.bind, 1) as reader:
        await until(lambda: outlet.outbox.has_sure_reader)
        outlet.offer([Frame("a/b", {"x": np.zeros((1, 2000))}, n) for n in range(count)])
        closing = asyncio.create_task(outlet.close())
        await asyncio.sleep(1.5)
        assert not closing.done()
        reader.rcvtimeo = 10_000
        messages = await asyncio.to_thread(lambda: [reader.recv_multipart() for _ in range(count)])
        await closing
    assert [read_parts(parts, Limits()).seq for parts in messages] == list(range(count))
    assert link.missed == 0


async def test_a_sink_delivers_for_as_long_as_messages_go(tmp_path, monkeypatch):
    write = Volume._write
    monkeypatch.setattr(Volume, "_write", lambda *both: (time.sleep(0.1), write(*both)))
    outlet = Outlet(CsvSink(type="csv", directory=tmp_path), link := Link("out"))
    await outlet.opened()
    outlet.offer([Frame(f"a/{n}", {"x": np.ones(1)}, 0) for n in range(12)])
    await outlet.close()
    assert link.missed == 0
    assert [len(path.read_text().splitlines()) for path in tmp_path.rglob("*.csv")] == [2] * 12


async def test_a_source_that_is_hurried_counts_each_message_that_it_gives_up(mosquitto):
    ports, link, _ = await with_backlog(mosquitto, stage := SlowStage(), padding=0)
    await until(lambda: stage.frames)
    ports.hurried = True
    await ports.close_sources()
    assert 0 < link.rejected["closed"] == 900 - len(stage.frames)


async def test_a_sink_with_no_reader_is_given_up_and_says_so(free_port, caplog):
    sink = ZeroMQSink(type="zeromq", socket="push", bind=f"tcp://127.0.0.1:{free_port()}")
    outlet = Outlet(sink, link := Link("out"))
    await outlet.opened()
    outlet.offer([Frame("a/b", {"x": np.zeros((7, 1))}, 0)])
    await outlet.close()
    assert link.missed == 7 and "sink 'out' closes with 7 rows undelivered" in caplog.text


HEAVY = """
[sources.in]
type = "tcp"
bind = "127.0.0.1:$port"
payload = "json"
records = "@"
fields = { x = "u", d = "v" }

[stages.heavy]
task = "identify"
filter = { type = "rls", taps = 1000 }
"""


async def test_a_second_signal_gives_up_the_backlog_and_still_saves(tmp_path, free_port):
    port, noise = free_port(), np.random.default_rng(0).normal(size=(500, 2))
    body = json.dumps([{"u": x, "v": d} for x, d in noise])
    with LiveDaemon(tmp_path, HEAVY.replace("$port", str(port))) as daemon:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"{body}\n".encode() * 100)
        await until(lambda: daemon.total("source_messages_total") == 100)
        writer.close()
        daemon.process.send_signal(signal.SIGTERM)
        await until(lambda: "works off its queue" in daemon.log)
        assert daemon.stop() == 0
    (unread,) = map(int, re.findall(r"closes with (\d+) messages unread", daemon.log))
    with Store(daemon.state) as store:
        (saved,) = map(store.load, store.find())
    assert 0 < saved["nodes"]["given"][0] // len(noise) == 100 - unread


@pytest.mark.parametrize(("subscribed", "published"), [(1, 1), (2, 1), (2, 2)])
async def test_what_comes_while_a_source_closes_is_used_once(mosquitto, subscribed, published):
    settings = source(mosquitto.start(), client_id="qstream-1", seq="u", qos=subscribed)
    stage, link, ready = SlowStage(), Link("broker"), asyncio.Event()
    ready.set()

    def publish(numbers):
        lines = (reading(u) + " " * 1000 for u in numbers)
        return asyncio.to_thread(mosquitto.publish, "mast/1", *lines, qos=published)

    inlet = Inlet(settings, link, stage, ready)
    await until(lambda: link.connected)
    await publish(range(200))
    await until(lambda: link.messages == 200)
    closing = asyncio.create_task(inlet.close())
    await publish(range(200, 900))
    assert link.messages <= 220  # The broker's window is 20.
    stage.go.set()
    await closing
    inlet = Inlet(settings, link, stage, ready)
    await until(lambda: len(stage.frames) >= 900)
    await inlet.close()
    assert [frame.seq for frame in stage.frames] == list(range(900))
