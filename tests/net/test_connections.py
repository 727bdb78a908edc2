"""When a listener hangs up: real sockets and the real limits, by a clock that the test sets."""

import asyncio
import gzip
import socket
from contextlib import ExitStack, asynccontextmanager
from types import SimpleNamespace

import pytest
import zmq

from qstream.core.settings import Limits
from qstream.net import connections, zeromq
from qstream.net import zeromq as sockets
from qstream.net.background import running
from qstream.net.link import Link
from testbed.live import free_port
from testbed.load import connected
from tests.net.waiting import take, until
from tests.sources.instruments import opened

LINE = b'{"s": 5}\n'
POST = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n" + LINE
MESSAGES = {"tcp": LINE, "http": POST}


class Listener(ExitStack):
    def __init__(self, clock, link, port):
        super().__init__()
        self._clock, self.link, self._port = clock, link, port

    @property
    def counts(self):
        return self.link.connections

    async def connect(self):
        seen = self.counts.open + self.counts.closed.total()
        client = self.enter_context(socket.create_connection(("127.0.0.1", self._port)))
        await until(lambda: self.counts.open + self.counts.closed.total() > seen)
        return client

    async def send(self, client, message, *times):
        for self._clock.now in times:
            count = self.link.messages
            client.sendall(message)
            await until(lambda count=count: self.link.messages > count)

    async def open_at(self, now):
        self._clock.now = now
        await asyncio.sleep(10 * connections.CHECK_SECONDS)
        return self.counts.open


@pytest.fixture
def listener(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(connections, "time", clock)
    monkeypatch.setattr(connections, "CHECK_SECONDS", 0.005)

    @asynccontextmanager
    async def listening(carrier, **limits):
        port, link = free_port(), Link("in", Limits(**limits))
        table = {"type": carrier, "bind": f"127.0.0.1:{port}", "payload": "json"}
        async with opened(tmp_path, link, **table, fields={"speed": "s"}) as (batches, _):
            with Listener(clock, link, port) as own:
                own.batches = batches
                yield own

    return listening


async def is_ended(client):
    client.settimeout(5)
    with client.makefile("rb") as file:
        await asyncio.to_thread(file.read)
    return True


@pytest.mark.parametrize("carrier", MESSAGES)
@pytest.mark.parametrize(
    ("times", "idle_after"),
    [
        ((0,), 3600),
        ((0, 0.1, 0.2), 3600.2),  # One batch, whose interval is yet to show.
        ((0, 600, 610), 610 + 1800),
        ((0, 3000, 9000), 9000 + 18000),
        (range(0, 71, 5), 70 + 60),
    ],
)
async def test_a_sensor_is_idle_after_three_of_its_longest_intervals(
    listener, carrier, times, idle_after
):
    async with listener(carrier) as source, running(take(source.batches, 1000)):
        await source.send(client := await source.connect(), MESSAGES[carrier], *times)
        assert await source.open_at(idle_after - 1) == 1
        assert await source.open_at(idle_after + 1) == 0
        assert await is_ended(client) and source.counts.closed == {"idle": 1}


@pytest.mark.parametrize(("carrier", "idle_after"), [("tcp", 3600), ("http", 60)])
async def test_a_first_message_that_trickles_is_timed_out(listener, carrier, idle_after):
    async with listener(carrier) as source:
        (client := await source.connect()).sendall(MESSAGES[carrier][:-3])
        assert await source.open_at(idle_after - 1) == 1
        client.sendall(b"5")
        assert await source.open_at(idle_after + 1) == 0
        assert await is_ended(client) and source.link.rejected == {"cut_line": 1}


async def test_a_sensor_that_rests_between_its_runs_is_closed_only_once(listener):
    async with listener("tcp") as source:
        await source.send(await source.connect(), LINE, *range(0, 121, 10))
        assert await source.open_at(1800) == 0
        await source.send(await source.connect(), LINE, *range(1800, 1921, 10))
        assert await source.open_at(3600) == 1


async def test_a_sensor_that_is_held_back_is_not_idle(listener):
    async with listener("tcp", queue_bytes=2**20) as source:
        client = await source.connect()
        await asyncio.to_thread(client.sendall, LINE * 25_000)
        await until(lambda: source.link.queued_bytes >= 2**20)
        assert await source.open_at(10**6) == 1


async def test_at_the_cap_the_mute_go_first_then_the_overdue_and_never_the_live(listener):
    async with listener("tcp") as source:
        clients = [await source.connect() for _ in range(256)]
        overdue, *live, mute = clients
        await source.send(overdue, LINE, 0)
        for now in (0, 10):
            for client in live:
                client.sendall(LINE)
            await until(lambda now=now: source.link.messages == 1 + len(live) * (1 + bool(now)))
            await source.open_at(10)
        for leaving in (mute, overdue):
            await source.send(await source.connect(), LINE, 10)
            assert await is_ended(leaving)
        assert await is_ended(await source.connect())
        assert source.counts.closed == {"evicted": 2, "refused": 1}


async def test_a_compressed_upload_counts_by_its_full_size(listener):
    start = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Encoding: gzip\r\nContent-Length: 9999\r\n\r\n"
    async with listener("http") as source:
        for _ in range(40):
            (await source.connect()).sendall(start + gzip.compress(b" " * 10**6)[:-8])
        await until(lambda: source.counts.closed["unfinished"] >= 40 - 2**25 // 10**6)


async def test_a_station_that_hangs_up_as_it_posts_loses_nothing(listener):
    async with listener("http") as source:
        for _ in range(20):
            with socket.create_connection(("127.0.0.1", source._port)) as client:
                client.sendall(POST)
        assert len(await take(source.batches, 20)) == 20


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
async def test_zeromq_keeps_its_peers_and_drops_what_never_greets(family, tmp_path, monkeypatch):
    for module in (sockets, zeromq):
        monkeypatch.setattr(module, "HANDSHAKE_SECONDS", 1)
    monkeypatch.setattr(connections, "_files_for_connections", lambda: 20)
    place = ("127.0.0.1", free_port()) if family == socket.AF_INET else str(tmp_path / "s")
    bind = "tcp://{}:{}".format(*place) if family == socket.AF_INET else f"ipc://{place}"
    async with opened(tmp_path, type="zeromq", socket="pull", bind=bind) as (_, link):
        with ExitStack() as stack:
            peer = stack.enter_context(connected(zmq.PUSH, bind))
            lost = stack.enter_context(peer.get_monitor_socket(zmq.EVENT_DISCONNECTED))
            await until(lambda: link.connections.open)
            await asyncio.sleep(0.2)
            mute = [stack.enter_context(socket.socket(family)) for _ in range(30)]
            for client in mute:
                client.connect(place)
            async with asyncio.timeout(0.8):
                assert await is_ended(mute[10])
            await until(lambda: link.connections.open == 1)
            assert link.connections.closed == {"evicted": 11, "idle": 19}
            assert not lost.poll(0)
            peer.disable_monitor()
