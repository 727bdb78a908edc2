"""Feeds that every worker receives, against real servers."""

import asyncio
import json
import signal
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st
from paho.mqtt.client import CallbackAPIVersion, Client

from qstream import Frame, InputError
from qstream.cluster.feeds import Timed, count_written
from qstream.config import load, parse
from qstream.config.placement import shared_feed
from qstream.core.settings import Limits
from qstream.formats import message
from qstream.net.zeromq import write_parts
from qstream.sources import SOURCES
from testbed import fleet
from testbed.live import FORECAST, LiveDaemon, wait_until

ADDRESS = "tcp://127.0.0.1:5555"
RADIO = {"type": "gnuradio", "item": "float", "length": 3, "fields": {"wind": [0, 1, 2]}}
DEVICE = {"type": "mqtt", "topics": "mast/#", "fields": {"wind": ["u", "v", "w"]}}
FEEDS = [
    ({"type": "zeromq", "connect": ADDRESS}, True),
    ({"type": "zeromq", "connect": "ipc:///run/feed"}, True),
    ({"type": "zeromq", "connect": ADDRESS, "socket": "pull"}, False),
    ({"type": "zeromq", "bind": ADDRESS}, False),
    (RADIO | {"connect": ADDRESS}, True),
    (RADIO | {"connect": ADDRESS, "socket": "pull"}, False),
    (DEVICE, True),
    (DEVICE | {"timezone": "Europe/Oslo"}, True),
    (DEVICE | {"topics": "$share/workers/mast/#"}, False),
    ({"type": "serial", "port": "/dev/ttyUSB0", "payload": "nmea"}, False),
    ({"type": "stdin", "payload": "nmea"}, False),
    *(
        ({"type": kind, "bind": "127.0.0.1:10110", "payload": "nmea"}, False)
        for kind in ("tcp", "udp", "http")
    ),
]


def checked(source, **cluster):
    stages = {"s": {"task": "forecast"}}
    config = parse({"cluster": cluster, "sources": {"in": source}, "stages": stages})
    config.cluster.check(config.sources, config.stages)
    return config.sources["in"]


def test_every_kind_of_source_is_known_to_be_shared_or_a_workers_own():
    assert {source["type"] for source, _ in FEEDS} == set(SOURCES) - {"file"}  # That is refused.
    for source, shared in FEEDS:
        assert (shared_feed(checked(source)) is not None) == shared
        assert shared_feed(checked(source)) == shared_feed(checked(source))


def test_the_check_refuses_what_a_worker_could_not_start():
    with pytest.raises(InputError, match=r"source in: .*\$share"):
        checked(DEVICE | {"topics": ["$share/workers/mast/#", "buoy/#"]})
    with pytest.raises(InputError, match="password_env"):
        checked(DEVICE, username="mast", password_env="A_VARIABLE_THAT_IS_NOT_SET")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([b"a", b"b"]), min_size=1, max_size=40), st.data())
def test_a_standby_finds_where_the_leader_stopped_however_readings_repeat(readings, data):
    feed = [Timed(0.05 * n, ("mast", reading)) for n, reading in enumerate(readings)]
    stop = data.draw(st.integers(0, len(feed)))
    first = data.draw(st.integers(0, stop))
    written = [each._replace(time=each.time + 0.01) for each in feed[:stop]]
    if first == stop:  # All that the leader wrote is older than the buffer.
        written = [each._replace(time=each.time - 1) for each in written]
    assert count_written(feed[first:], written) == stop - first


@contextmanager
def over_mqtt(broker):
    client = Client(CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", broker.start().port)
    client.loop_start()
    keys = f'type = "mqtt"\nport = {broker.port}\ntopics = "mast/#"\nfields.wind = ["u", "v", "w"]'
    try:
        yield keys, lambda name, u: client.publish(name, json.dumps({"u": u, "v": 0, "w": 0}), 1)
    finally:
        client.disconnect()
        client.loop_stop()


@contextmanager
def over_zeromq(_):
    with zmq.Context() as context, context.socket(zmq.PUB) as feed:
        port = feed.bind_to_random_port("tcp://127.0.0.1")

        def send(name, u):
            feed.send_multipart(write_parts(Frame(name, {"wind": np.array([[u, 0.0, 0.0]])})))

        yield f'type = "zeromq"\nconnect = "tcp://127.0.0.1:{port}"', send


@pytest.mark.parametrize(
    ("carrier", "how"), [(over_mqtt, signal.SIGKILL), (over_zeromq, signal.SIGSTOP)]
)
async def test_a_takeover_writes_each_frame_once_though_none_has_a_position(
    carrier,
    how,
    program,
    mosquitto,
    tmp_path,
):
    program("nats-server")
    with ExitStack() as stack:
        server = stack.enter_context(fleet.Server(tmp_path / "nats"))
        keys, send = stack.enter_context(carrier(mosquitto))
        toml = f'[cluster]\nservers = "{server.url}"\npartitions = 2\n[sources.in]\n{keys}\n'
        leader, standby = (
            stack.enter_context(LiveDaemon(tmp_path / name, toml + FORECAST)) for name in "ab"
        )
        wait_until(lambda: fleet.is_balanced([leader, standby], 2))
        for n in range(491):
            send("mast/1", n / 100)
            send("mast/4", n // 3 % 2)
            if n == 100:
                leader.process.send_signal(how)
            if n == 450 and how == signal.SIGSTOP:
                leader.process.resume()
            time.sleep(0.01)  # noqa: ASYNC251
        async with fleet.outside(load(leader.path)) as cluster:
            await cluster.wait_for(2 * 491)
            await asyncio.sleep(1.0)
            stored = await cluster.results()
        config = load(leader.path)
    for name, speeds in ("mast/1", np.arange(491) / 100), ("mast/4", np.arange(491) // 3 % 2):
        sent = [Frame(name, {"wind": np.array([[u, 0.0, 0.0]])}) for u in speeds]
        expected = fleet.alone(config, sent)[f"ahead/{name}"]
        found = [each.payload for each in stored[f"ahead/{name}"]]
        forecasts = [
            [message.decode(name, payload, Limits()).fields["forecast"] for payload in payloads]
            for payloads in (found, expected)
        ]
        np.testing.assert_array_equal(*forecasts)
