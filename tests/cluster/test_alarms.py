"""Alarms as a subscriber sees them while partitions change hands, on real servers."""

import asyncio
import itertools
import json
import signal
from contextlib import ExitStack

import numpy as np
from paho.mqtt.client import CallbackAPIVersion, Client

from qstream import Frame
from qstream.config import load
from testbed import fleet
from testbed.live import LiveDaemon

WORKER = """
[cluster]
servers = "{url}"
partitions = 2

[stages.ahead]
task = "forecast"
alarms.lasting = {{ field = "speed", above = 15, stale = "1h" }}
alarms.brief = {{ field = "speed", above = 15, stale = 4 }}

[sinks.broker]
type = "mqtt"
port = {port}
format = "json"
"""
STREAMS = ("mast/1", "mast/4")
"""One for each partition."""
RAISED, CLEARED, UNKNOWN = 1, 0, -1


async def test_a_subscribers_last_word_is_true_through_handovers(program, mosquitto, tmp_path):
    program("nats-server")
    heard, wind, rng = [], {"speed": 4.0}, np.random.default_rng(0)
    reader = Client(CallbackAPIVersion.VERSION2)
    reader.reconnect_delay_set(0.1, 0.1)
    reader.on_connect = lambda *_: reader.subscribe("ahead/+/+/alarms/+")
    reader.on_message = lambda _, __, got: heard.append((got.topic, json.loads(got.payload)))

    async def sense(cluster):
        for seq in itertools.count():
            for name in STREAMS:
                sample = rng.normal([wind["speed"], 0, 0], 0.2, (1, 3))
                await cluster.send(Frame(name, {"wind": sample}, seq, dt=1.0))
            await asyncio.sleep(0.02)

    async def until(condition):
        async with asyncio.timeout(30):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.05)

    async def last_words(alarm, state):
        topics = [f"ahead/{name}/alarms/{alarm}" for name in STREAMS]
        await until(lambda: all(dict(heard).get(each, {}).get("state") == state for each in topics))
        return [dict(heard)[topic]["seq"] for topic in topics]

    with ExitStack() as stack:
        server = stack.enter_context(fleet.Server(tmp_path / "nats"))
        reader.connect("127.0.0.1", mosquitto.start().port)
        reader.loop_start()
        stack.callback(reader.loop_stop)
        stack.callback(reader.disconnect)
        toml = WORKER.format(url=server.url, port=mosquitto.port)
        first = stack.enter_context(LiveDaemon(tmp_path / "first", toml))
        async with fleet.outside(load(first.path)) as cluster:
            assert set(map(cluster.partitioning.of, STREAMS)) == {0, 1}
            sensing = asyncio.create_task(sense(cluster))
            stack.callback(sensing.cancel)
            calm = await last_words("lasting", CLEARED)
            second = await asyncio.to_thread(
                stack.enter_context, LiveDaemon(tmp_path / "second", toml)
            )
            await until(lambda: fleet.is_balanced([first, second], 2))
            wind["speed"] = 20.0
            storm = await last_words("lasting", RAISED)
            assert storm == [number + 1 for number in calm]

            # Each worker repeats its states to the new broker, but not those that it handed on.
            mosquitto.stop()
            heard.clear()
            mosquitto.start()
            assert await last_words("lasting", RAISED) == storm
            await until(lambda: first.total("sink_connected"))
            await asyncio.sleep(0.5)
            assert CLEARED not in [row["state"] for _, row in heard]

            first.stop(signal.SIGKILL)
            await until(lambda: not sensing.cancel())  # Python 3.11's `wait_for` can swallow one.
            heard.clear()
            await until(lambda: len(fleet.owned(second)) == 2)
            await last_words("brief", UNKNOWN)
            repeats = [row for topic, row in heard if topic.endswith("lasting")]
            assert {(row["state"], row["repeat"]) for row in repeats} == {(RAISED, 1)}
            assert {row["seq"] for row in repeats} <= set(storm)
