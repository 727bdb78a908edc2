import asyncio
import os
import socket as tcp
import stat
import time
from contextlib import suppress

import msgpack
import numpy as np
import psutil
import pytest
import zmq
from pydantic import ValidationError

from qstream import Frame, InputError, Publisher, Subscriber
from qstream.client import pace
from qstream.core.settings import Limits
from qstream.net import keys
from qstream.net.link import Link
from qstream.net.zeromq import read_parts
from qstream.sinks.zeromq import ZeroMQSink
from qstream.sources.zeromq import ZeroMQSource
from testbed.live import wait_until
from tests.net.waiting import alarm, offering, said, take, until

SAMPLE = [b"s", msgpack.packb({"fields": {"x": 1}})]


@pytest.fixture
def address(free_port):
    return f"tcp://127.0.0.1:{free_port()}"


@pytest.fixture
def context():
    context = zmq.Context()
    context.linger = 0
    yield context
    context.destroy(linger=0)


@pytest.mark.parametrize("kind", ["sub", "pull"])
async def test_a_publisher_that_starts_first_loses_nothing_in_a_burst(address, kind):
    def burst():
        with Publisher(address) as publisher:
            for n in range(20_000):
                publisher.send("s", {"x": n})

    sending = asyncio.create_task(asyncio.to_thread(burst))
    await asyncio.sleep(0.2)
    async with ZeroMQSource(type="zeromq", bind=address, socket=kind).open(Link("in")) as batches:
        await asyncio.sleep(0.5)
        frames = await take(batches, 20_000)
    await sending
    assert [(f.seq, f.fields["x"][0]) for f in frames] == [(n, n) for n in range(20_000)]


async def test_bad_messages_are_counted_and_the_next_is_read(address, context):
    link = Link("in", Limits(message_bytes=1024))
    async with ZeroMQSource(type="zeromq", bind=address, socket="pull").open(link) as batches:
        push = context.socket(zmq.PUSH)
        push.connect(address)
        for parts in ([b"s"], SAMPLE * 500, [b"s", b"\xc1"], [b"s", bytes(2000)], SAMPLE):
            push.send_multipart(parts)
        await take(batches, 1)
    assert link.rejected == {"parts": 2, "malformed": 1, "size": 1}


async def test_a_connecting_source_returns_after_a_huge_message(address, context):
    push = context.socket(zmq.PUSH)
    push.bind(address)
    link = Link("in", Limits(message_bytes=1024))
    async with ZeroMQSource(type="zeromq", connect=address, socket="pull").open(link) as batches:
        await asyncio.to_thread(push.send_multipart, [b"s", bytes(100_000)])
        await asyncio.to_thread(wait_until, lambda: link.rejected)
        await asyncio.to_thread(push.send_multipart, SAMPLE)
        await take(batches, 1)
    assert link.rejected == {"protocol": 1}


async def test_a_backlog_goes_however_much_each_turn_of_the_stages_makes(address, context):
    sink, link = ZeroMQSink(type="zeromq", socket="push", bind=address), Link("out")
    turn = [Frame("a/b", {"x": np.zeros((400, 8))}, 0)] * 20
    async with offering(sink, link) as offer:
        offer(turn * 4)
        backlog = link.queued_bytes
        reader = context.socket(zmq.PULL)
        reader.rcvhwm = 0
        reader.connect(address)
        while not link.messages:  # noqa: ASYNC110
            await asyncio.sleep(0)
        for _ in range(40):
            offer(turn)
            await asyncio.sleep(0)
        assert link.queued_bytes == 0 < backlog
        reader.close()


async def test_a_push_sink_keeps_what_fits_for_a_late_reader_and_counts_the_rest(address, caplog):
    link = Link("out", Limits(queue_bytes=2**20))
    async with offering(ZeroMQSink(type="zeromq", bind=address, socket="push"), link) as offer:
        offer([Frame("r", {"x": np.arange(n, n + 10)}, n) for n in range(0, 100_000, 10)])
        assert 0 < link.missed < 100_000 and "its queue is full" in caplog.text
        assert link.queued_bytes <= 2**20 + 1000

        def read():
            values = []
            with Subscriber(address) as subscriber:
                while len(values) < 100_000 - link.missed:
                    values += subscriber.receive(timeout=30).fields["x"].tolist()
            return values

        assert await asyncio.to_thread(read) == list(range(100_000 - link.missed))


@pytest.mark.parametrize("bind", ["tcp://0.0.0.0:5555", "tcp://*:5555", "tcp://[::]:5555"])
def test_binding_beyond_loopback_needs_keys_or_trust(bind):
    with pytest.raises(ValidationError, match="trusted_network"):
        ZeroMQSource(type="zeromq", bind=bind)
    assert ZeroMQSource(type="zeromq", bind=bind, trusted_network=True).bind == bind


@pytest.fixture
def locked(tmp_path, address):
    """An endpoint's settings, and the keys of three clients of which it lists one."""
    (server, secret), (listed, friend), (_, stranger) = (
        keys.generate(tmp_path / name) for name in ("server", "friend", "stranger")
    )
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    endpoint = {"type": "zeromq", "bind": address, "secret_key": secret, "allowed_keys": [listed]}
    return endpoint, server, friend, stranger


def intruders(context, kind, address, server, stranger):
    sockets = context.socket(kind), context.socket(kind)
    keys.secure(sockets[1], stranger, server)
    for socket in sockets:
        socket.connect(address)
    return sockets


async def test_only_a_listed_key_gets_anything_in(address, context, locked):
    endpoint, server, friend, stranger = locked
    link = Link("in")
    async with ZeroMQSource(**endpoint, socket="pull").open(link) as batches:
        sockets = intruders(context, zmq.PUSH, address, server, stranger)
        for socket in sockets:
            with suppress(zmq.Again):  # It may have been turned away already.
                socket.send_multipart(SAMPLE, zmq.DONTWAIT)
        await asyncio.sleep(0.5)
        with Publisher(address, secret_key=friend, server_key=server) as publisher:
            publisher.send("friend", {"x": 1})
        frames = await take(batches, 1)
    assert ([frame.stream for frame in frames], link.messages) == (["friend"], 1)


async def test_only_a_listed_key_gets_anything_out(address, context, locked):
    endpoint, server, friend, stranger = locked
    async with offering(ZeroMQSink(**endpoint, socket="push"), Link("out")) as offer:
        sockets = intruders(context, zmq.PULL, address, server, stranger)
        with pytest.raises(TimeoutError, match="keys"):
            Subscriber(address, secret_key=stranger, server_key=server, timeout=0.5)
        with Subscriber(address, secret_key=friend, server_key=server) as subscriber:
            offer([Frame("r", {"x": np.ones(1)}, n) for n in range(30)])
            got = await asyncio.to_thread(
                lambda: [subscriber.receive(timeout=30) for _ in range(30)]
            )
        assert [frame.seq for frame in got] == list(range(30))
        assert not any(socket.poll(100) for socket in sockets)


def test_keys_are_never_overwritten(tmp_path):
    keys.generate(tmp_path / "k")
    with pytest.raises(InputError, match="exists"):
        keys.generate(tmp_path / "k")


def test_pace_makes_up_a_delay(monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.append(clock.pop() + seconds + 0.01))
    frames = (Frame("s", {"x": np.ones(2)}, t=2.0 * n, dt=1.0) for n in range(1000))
    assert sum(1 for _ in pace(frames, speed=2)) == 1000
    assert clock[0] == pytest.approx(100 + 1999 / 2 + 0.01)


def reader(context, kind, address, prefix=b"", **options):
    socket = context.socket(kind)
    for name, value in options.items():
        setattr(socket, name, value)
    if kind == zmq.SUB:
        socket.subscribe(prefix)
    socket.connect(address)
    return socket


async def hear(socket, last):
    """The alarm states that come, up to the awaited one."""
    states = []
    async with asyncio.timeout(30):
        while last not in states:
            if not socket.poll(0):
                await asyncio.sleep(0.005)
            elif b"/alarms/" in (parts := socket.recv_multipart())[0]:
                states.append(said(read_parts(parts, Limits())))
    return states


async def test_each_late_subscriber_is_told_the_present_states_that_it_asked_for(address, context):
    link = Link("out")
    async with offering(ZeroMQSink(type="zeromq", bind=address), link) as offer:
        offer([alarm("gone", 1, 0, lasts=-1), alarm("a", 1, 0), alarm("a", 2, 1), alarm("b", 7, 0)])
        await until(lambda: link.messages == 5)
        first = reader(context, zmq.SUB, address, b"gusts/a/")
        assert await hear(first, ("a", 2, 1, 1)) == [("a", 2, 1, 1)]
        second = reader(context, zmq.SUB, address, b"gusts/a/")
        assert await hear(second, ("a", 2, 1, 1)) == [("a", 2, 1, 1)]
        everything = reader(context, zmq.SUB, address)
        states = await hear(everything, ("b", 7, 0, 1))
        assert {state[:3] for state in states} == {("gone", None, -1), ("a", 2, 1), ("b", 7, 0)}


async def test_a_late_subscriber_is_told_more_states_than_its_queue_holds(address, context):
    link = Link("out")
    async with offering(ZeroMQSink(type="zeromq", bind=address), link) as offer:
        offer([alarm(n, 1, 1) for n in range(5000)])
        await until(lambda: link.messages == 5000)
        states = await hear(reader(context, zmq.SUB, address), ("4999", 1, 1, 1))
    assert len(set(states)) == 5000


@pytest.mark.parametrize("kind", ["pub", "push"])
async def test_a_sink_that_connects_tells_a_reader_that_restarts(address, context, kind):
    settings = ZeroMQSink(type="zeromq", connect=address, socket=kind)
    async with offering(settings, Link("out")) as offer:
        offer([alarm("a", 3, 1)])
        for _ in range(2):
            with zmq.Context() as own, own.socket(zmq.SUB if kind == "pub" else zmq.PULL) as socket:
                if kind == "pub":
                    socket.subscribe(b"")
                socket.bind(address)
                assert (await hear(socket, ("a", 3, 1, 1)))[-1][:3] == ("a", 3, 1)


async def test_every_peer_of_a_push_sink_learns_every_state(address, context):
    settings, link = ZeroMQSink(type="zeromq", bind=address, socket="push"), Link("out")
    async with offering(settings, link) as offer:
        offer([Frame("r", {"x": np.ones(1)}, 0), alarm("a", 1, 1), alarm("b", 1, 0)])
        peers = [reader(context, zmq.PULL, address)]
        await until(lambda: peers[0].poll(0))
        assert peers[0].recv_multipart()[0] == b"gusts/a/alarms/high"  # Ahead of the older row.
        await hear(peers[0], ("b", 1, 0, 1))
        peers.append(reader(context, zmq.PULL, address))
        assert await hear(peers[1], ("b", 1, 0, 1)) == [("a", 1, 1, 1), ("b", 1, 0, 1)]
        offer([alarm("a", 2, 0)])
        for peer in peers:
            assert (await hear(peer, ("a", 2, 0, 1)))[-1] == ("a", 2, 0, 1)


async def test_a_stalled_subscriber_holds_up_no_other_and_learns_the_state_it_missed(
    address, context, caplog
):
    link = Link("out")
    async with offering(ZeroMQSink(type="zeromq", bind=address), link) as offer:
        offer([alarm("a", 1, 0)])
        stalled = reader(context, zmq.SUB, address, rcvhwm=1)
        await hear(stalled, ("a", 1, 0, 1))
        lively = reader(context, zmq.SUB, address, b"gusts/")
        await hear(lively, ("a", 1, 0, 1))
        offer([Frame("r", {"x": np.zeros(500)}, 500 * n) for n in range(6000)])
        await until(lambda: not link.queued_bytes)
        offer([alarm("a", 2, 1)])
        await hear(lively, ("a", 2, 1, 0))
        assert ("a", 2, 1, 0) not in await hear(stalled, ("a", 2, 1, 1))
    assert "too slow" in caplog.text


@pytest.mark.parametrize(("client", "kind"), [(Publisher, zmq.PULL), (Subscriber, zmq.PUSH)])
def test_a_clients_connection_is_probed_by_tcp(address, context, client, kind):
    server = context.socket(kind)
    server.bind(address)
    port = int(address.rpartition(":")[2])
    with client(address):
        connections = psutil.Process().net_connections("tcp")
        ours = next(c for c in connections if c.raddr and c.raddr.port == port)
        with tcp.socket(fileno=os.dup(ours.fd)) as socket:
            assert socket.getsockopt(tcp.SOL_SOCKET, tcp.SO_KEEPALIVE)
            assert socket.getsockopt(tcp.IPPROTO_TCP, tcp.TCP_KEEPINTVL) == 5


async def test_a_batch_says_when_it_was_read(address, context):
    settings = ZeroMQSource(type="zeromq", bind=address, socket="pull")
    async with settings.open(Link("in")) as batches:
        before = time.monotonic()
        (push := reader(context, zmq.PUSH, address)).send_multipart(SAMPLE)
        while not (batch := await anext(batches)):
            pass
        push.close()
    assert before <= batch.read_at <= time.monotonic()
