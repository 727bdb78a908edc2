"""Reloads and checks."""

import asyncio
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from qstream import InputError, Subscriber
from qstream.core.settings import Limits
from qstream.daemon.ports import Ports
from qstream.monitoring.status import Status
from qstream.net.link import Link
from qstream.net.outbox import Outbox
from qstream.sinks.csv import CsvSink
from qstream.sinks.mqtt import MqttSink
from qstream.sinks.sigmf import SigmfSink
from qstream.sinks.zeromq import ZeroMQSink
from qstream.sources.mqtt import MqttSource
from qstream.sources.zeromq import ZeroMQSource
from tests.net.waiting import alarm, said, until
from tests.sinks.test_file_sinks import positions, result


@asynccontextmanager
async def one_sink():
    """The ports, a function that reloads them with another sink, and their status."""
    ports = Ports(status := Status())

    async def reload(sink):
        config = SimpleNamespace(sources={}, sinks={"out": sink}, limits=Limits())
        await ports.configure(config, None)

    try:
        yield ports, reload, status
    finally:
        await ports.close_sinks()


async def reload_under_load(sinks):
    """Offer rows all through the reloads. Gives their number."""
    async with one_sink() as (ports, reload, status):
        await reload(sinks[0])

        async def reload_all():
            for sink in sinks[1:]:
                await asyncio.sleep(0.03)
                await reload(sink)

        reloading, seq = asyncio.create_task(reload_all()), 0
        while not reloading.done():
            ports.offer([result(seq, rows=2)])
            seq += 2
            await asyncio.sleep(0.002)
        await reloading
        await until(lambda: not status.sinks["out"].queued_bytes)
    assert status.sinks["out"].missed == 0
    return seq


async def test_a_csv_sink_writes_each_row_once_through_twenty_reloads(tmp_path):
    sinks = [CsvSink(type="csv", directory=tmp_path, rotate=3600 + n) for n in range(21)]
    rows = await reload_under_load(sinks)
    assert [seq for table in positions(tmp_path / "ahead/mast") for seq in table] == [*range(rows)]


async def test_an_mqtt_sink_sends_each_row_once_through_reloads(mosquitto):
    mosquitto.start().collect("ahead/#")
    keys = {"type": "mqtt", "port": mosquitto.port, "format": "json"}
    rows = await reload_under_load([MqttSink(**keys, client_id=f"c{n}") for n in range(6)])
    texts = [text for _, text in mosquitto.read("ahead/#", rows)]
    assert all(f'"seq":{seq},' in text for seq, text in enumerate(texts))


async def test_states_and_rows_outlast_a_reload_even_one_that_fails(free_port):
    def push(port, **keys):
        return ZeroMQSink(type="zeromq", socket="push", bind=f"tcp://127.0.0.1:{port}", **keys)

    def read(sink, count):
        with Subscriber(sink.bind) as subscriber:
            return [subscriber.receive(timeout=30) for _ in range(count)]

    first, second = push(free_port()), push(free_port(), streams=["ahead/*", "gusts/b/*"])
    async with one_sink() as (ports, reload, _):
        await reload(first)
        ports.offer([alarm("a", 1, 1), alarm("b", 3, 1)])
        await asyncio.to_thread(read, first, 4)
        with (
            socket.create_server(("127.0.0.1", 0)) as taken,
            pytest.raises(OSError, match=r"sink out: .* in use"),
        ):
            await reload(push(taken.getsockname()[1]))
        ports.offer([result(7)])
        await reload(second)
        row, state = sorted(await asyncio.to_thread(read, second, 2), key=lambda f: f.stream)
    assert (row.seq, said(state)) == (7, ("b", 3, 1, 1))


ZEROMQ = {"type": "zeromq", "bind": "tcp://127.0.0.1:5555"}
MQTT = {"type": "mqtt", "username": "me"}


@pytest.mark.parametrize(
    ("kind", "keys", "cause"),
    [
        (MqttSink, MQTT | {"password_env": "NO_SUCH_ONE"}, "password_env names is not set"),
        (MqttSink, MQTT | {"password_file": "absent"}, "can't read absent"),
        (MqttSink, MQTT | {"password_file": "binary"}, "binary is not text"),
        (MqttSink, MQTT | {"tls": True, "cert_file": "binary"}, "take PEM files"),
        (MqttSource, MQTT | {"topics": "#", "tls": True, "ca_file": "binary"}, "take PEM files"),
        (MqttSource, MQTT | {"topics": "#", "tls": True, "ca_file": "."}, "Is a directory"),
        (ZeroMQSink, ZEROMQ | {"secret_key": "binary", "allowed_keys": ["a"]}, "not a key file"),
        (ZeroMQSource, ZEROMQ | {"secret_key": "absent", "allowed_keys": ["a"]}, "can't read"),
        (ZeroMQSource, ZEROMQ | {"bind": "ipc://absent/socket"}, "can't write in absent"),
        (ZeroMQSource, ZEROMQ | {"bind": "ipc://" + "x" * 200}, "is over"),
        (ZeroMQSink, {"type": "zeromq", "connect": "tcp://*:5555"}, "is for bind"),
        (CsvSink, {"type": "csv", "directory": "binary/a/b"}, "Not a directory"),
        (SigmfSink, {"type": "sigmf", "directory": "binary"}, "Not a directory"),
    ],
)
def test_check_and_open_refuse_alike(kind, keys, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "binary").write_bytes(b"\xff\xfe\x80")
    settings, link = kind(**keys), Link("it")
    with pytest.raises(InputError, match=cause):
        settings.check()
    with pytest.raises(InputError, match=cause):
        settings.open(Outbox(link) if hasattr(settings, "every") else link)


def test_a_check_makes_no_folder(tmp_path):
    CsvSink(type="csv", directory=tmp_path / "new/results").check()
    assert not list(tmp_path.iterdir())
