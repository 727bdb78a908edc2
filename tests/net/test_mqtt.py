import asyncio
import json
import signal
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from pydantic import ValidationError

from qstream.core.errors import InputError
from qstream.core.frame import Frame
from qstream.core.settings import Limits
from qstream.daemon.ports import Inlet
from qstream.formats import message
from qstream.net.link import Link
from qstream.sinks.mqtt import MqttSink
from qstream.sources.mqtt import MqttSource
from qstream.toolkit.counters import Flag
from testbed.live import LiveDaemon, wait_until
from tests.net.waiting import alarm, offering, take, until
from tests.sinks.test_file_sinks import tables

WIND = {"wind": ["u", "v", "w"]}


def source(broker, **keys):
    keys = {"topics": "mast/#", "fields": WIND} | keys
    return MqttSource(type="mqtt", port=broker.port, **keys)


def sink(broker, **keys):
    return MqttSink(type="mqtt", port=broker.port, **keys)


def reading(u):
    return json.dumps({"u": u, "v": 2, "w": 0})


def result(stream="ahead/mast/1", seq=0, rows=1):
    fields = {"forecast": np.full((rows, 3), 1.5), "flag": np.zeros(rows, np.int64)}
    return Frame(stream, fields, seq, 1709632800.0, 0.5)


def eastward(frames):
    return [frame.fields["wind"][0, 0] for frame in frames]


async def test_json_and_msgpack_share_a_source_and_a_bad_message_costs_only_itself(mosquitto):
    link = Link("broker")
    async with source(mosquitto.start()).open(link) as batches:
        await until(lambda: link.connected)
        mosquitto.publish("mast/1", reading(1), "online", '{"battery": 3}', reading(2))
        mosquitto.publish("mast/2", message.encode(Frame("", {"wind": np.full((4, 3), 3.0)}, 9)))
        frames = await take(batches, 3)
    assert [(f.stream, len(f)) for f in frames] == [("mast/1", 1), ("mast/1", 1), ("mast/2", 4)]
    assert eastward(frames) == [1, 2, 3]
    assert (link.messages, link.rejected) == (5, {"malformed": 1, "field": 1})


async def test_a_stored_message_is_no_sample_but_a_live_one_with_the_retain_flag_is(mosquitto):
    mosquitto.start().publish("mast/1", reading(1), retain=True)
    link = Link("broker")
    async with source(mosquitto).open(link) as batches:
        await until(lambda: link.connected)
        mosquitto.publish("mast/1", reading(2), retain=True)
        assert eastward(await take(batches, 1)) == [2]
    assert link.rejected == {"retained": 1}


async def test_a_lone_part_is_released_when_its_wait_ends(mosquitto):
    wind = {"wind": {"speed": "s", "direction": "d"}}
    settings = source(mosquitto.start(), fields=wind, join={"s": "s", "d": "d"}, join_within=0.05)
    link = Link("broker")
    async with settings.open(link) as batches:
        await until(lambda: link.connected)
        mosquitto.publish("mast/1/s", "0")
        (calm,) = await take(batches, 1)
    assert (calm.stream, calm.fields["speed"].tolist()) == ("mast/1", [0])


async def test_a_flood_at_qos_0_is_bounded_and_every_message_is_accounted_for(mosquitto):
    link = Link("broker", Limits(queue_bytes=20_000))
    async with source(mosquitto.start(), qos=0).open(link) as batches:
        await until(lambda: link.connected)
        mosquitto.publish("mast/1", *map(reading, range(500)))
        await until(lambda: link.messages == 500)
        assert 0 < link.queued_bytes <= 21_000
        kept = 500 - link.rejected["overflow"]
        assert eastward(await take(batches, kept)) == list(range(kept))
        mosquitto.publish("mast/1", reading(1))
        await until(lambda: link.messages == 501)
    assert (link.queued_bytes, link.rejected["closed"]) == (0, 1)


@pytest.mark.parametrize("options", [(), ("max_inflight_messages 0",)])
async def test_a_backlog_far_beyond_the_queue_is_all_used(mosquitto, options):
    settings = source(mosquitto.start(*options), client_id="qstream-1", seq="u")
    link = Link("broker", Limits(queue_bytes=50_000))
    async with settings.open(link):
        await until(lambda: link.connected)
    mosquitto.publish("mast/1", *(reading(u) + " " * 10_000 for u in range(600)))
    async with settings.open(link) as batches:
        await asyncio.sleep(0.3)
        assert 50_000 <= link.queued_bytes < 1.2e6
        assert [frame.seq for frame in await take(batches, 600)] == list(range(600))
    assert not link.rejected


async def test_a_source_that_is_reopened_under_load_uses_every_message(mosquitto):
    settings, link = source(mosquitto.start(), client_id="qstream-1", seq="u"), Link("broker")
    numbers, ready = [], asyncio.Event()
    ready.set()

    async def slowly(batch):
        numbers.extend(frame.seq for frame in batch)
        await asyncio.sleep(0.01)

    def publish():
        for start in range(0, 900, 100):
            mosquitto.publish("mast/1", *map(reading, range(start, start + 100)))

    inlet = Inlet(settings, link, slowly, ready)
    await until(lambda: link.connected)
    publishing = asyncio.create_task(asyncio.to_thread(publish))
    while not publishing.done():
        await inlet.close()
        inlet = Inlet(settings, link, slowly, ready)
        await inlet.opened()
    await until(lambda: len(set(numbers)) == 900)
    await inlet.close()
    assert list(dict.fromkeys(numbers)) == list(range(900))


@pytest.mark.parametrize("qos", [0, 1, 2])
async def test_each_qos_carries_more_than_a_window_in_order(mosquitto, qos):
    inward, outward = Link("in"), Link("out")
    async with (
        source(mosquitto.start(), topics="copy/+/ahead/#", qos=qos).open(inward) as batches,
        offering(sink(mosquitto, qos=qos, prefix=f"copy/{qos}"), outward) as offer,
    ):
        await until(lambda: inward.connected)
        with mock.patch("qstream.sources.mqtt.is_echo", return_value=False):
            offer([result(seq=seq) for seq in range(600)])
            assert [frame.seq for frame in await take(batches, 600)] == list(range(600))


async def test_a_busy_loop_still_reads_many_messages_in_a_turn(mosquitto):
    link = Link("broker")
    async with source(mosquitto.start("max_inflight_messages 0")).open(link):
        await until(lambda: link.connected)
        mosquitto.publish("mast/1", *map(reading, range(300)))
        counts = {0}
        while link.messages < 300:
            await asyncio.sleep(0)
            counts.add(link.messages)
    assert len(counts) < 100


async def test_what_is_over_a_limit_is_refused_by_name(mosquitto):
    link = Link("broker", Limits(message_bytes=1024, name_bytes=20))
    async with source(mosquitto.start()).open(link) as batches:
        await until(lambda: link.connected)
        mosquitto.publish("mast/" + "n" * 20, reading(1))
        mosquitto.publish("mast/1", reading(2) + " " * 1024, "[" * 900, reading(3))
        assert eastward(await take(batches, 1)) == [3]
    assert link.rejected.keys() >= {"name", "size"}
    assert link.rejected.total() == 3


async def test_with_a_client_id_the_broker_keeps_messages_between_runs(mosquitto):
    settings, link = source(mosquitto.start(), client_id="qstream-1"), Link("broker")
    async with settings.open(link):
        await until(lambda: link.connected)
    mosquitto.publish("mast/1", reading(1), reading(2))
    async with settings.open(link) as batches:
        assert eastward(await take(batches, 2)) == [1, 2]


async def test_results_come_as_flat_json_under_topics_that_stay_text(mosquitto):
    mosquitto.start().collect("site/#")
    link = Link("out")
    async with offering(
        sink(mosquitto, format="json", prefix="site", status_topic=""), link
    ) as offer:
        offer([result("ahead/#+\0\uffff"), result("ahead" + "/" * 250), result(seq=7, rows=2)])
        await until(lambda: link.messages == 4)
    (odd, _), (deep, _), _, (topic, text) = mosquitto.read("site/#", 4)
    assert (odd, topic) == ("site/ahead/%23%2B%00%EF%BF%BF", "site/ahead/mast/1")
    assert deep.replace("%2F", "/") == "site/ahead" + "/" * 250
    assert json.loads(text) == {
        "stream": "ahead/mast/1",
        "seq": 8,
        "time": "2024-03-05T10:00:00.500000Z",
        **{f"forecast_{axis}": 1.5 for axis in range(3)},
        "flag": 0,
    }


async def test_results_wait_for_a_dead_broker_and_an_excess_is_counted(mosquitto):
    link = Link("out", Limits(queue_bytes=50_000))
    restart(mosquitto)
    mosquitto.collect("ahead/#")
    mosquitto.process.terminate()
    mosquitto.process.wait()
    async with offering(sink(mosquitto), link) as offer:
        offer([result(seq=2 * index, rows=2) for index in range(200)])
        assert not link.connected
        assert 0 < link.missed < 400
        kept = 200 - link.missed // 2
        restart(mosquitto)
        await until(lambda: link.messages == kept)
    lines = mosquitto.read("ahead/#", kept, "-F", "%t %x")
    frames = [message.decode(topic, bytes.fromhex(data), Limits()) for topic, data in lines]
    assert [frame.seq for frame in frames] == list(range(0, 2 * kept, 2))
    assert link.missed == 400 - 2 * kept


async def test_a_frozen_broker_does_not_hold_up_the_end_and_its_rows_are_counted(mosquitto):
    link = Link("out")
    async with asyncio.timeout(8), offering(sink(mosquitto.start()), link) as offer:
        await until(lambda: link.connected)
        mosquitto.process.send_signal(signal.SIGSTOP)
        offer([result(rows=300_000)])
    assert (link.messages, link.missed, link.queued_bytes) == (0, 300_000, 0)


@pytest.mark.parametrize("tls", [False, True])
async def test_a_broker_that_never_answers_holds_no_shared_thread_and_is_left_quietly(tls, caplog):
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        settings = MqttSink(type="mqtt", port=server.getsockname()[1], tls=tls)
        async with asyncio.timeout(20), offering(settings, Link("out")):
            peer, _ = await loop.sock_accept(server)
            assert await loop.sock_recv(peer, 4096)
            await asyncio.to_thread(int)
            await asyncio.sleep(0.05)
        peer.close()
    await asyncio.sleep(0.05)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_a_message_that_the_broker_will_not_take_blocks_no_other(mosquitto):
    mosquitto.start("max_packet_size 2000").collect("ahead/#")
    link = Link("out")
    async with offering(sink(mosquitto), link) as offer:
        offer([result(rows=500), result("ahead/small")])
        await until(lambda: link.messages == 1)
    assert link.missed == 500
    assert mosquitto.read("ahead/#", 1, "-F", "%t -") == [("ahead/small", "-")]


def restart(mosquitto):
    """Start it so that a reader's session outlasts a stop."""
    mosquitto.start("persistence true", f"persistence_location {mosquitto.folder}/")


async def test_storms_overtake_a_full_queue_when_the_broker_returns(mosquitto):
    link = Link("out", Limits(queue_bytes=20_000))
    restart(mosquitto)
    mosquitto.collect("#")
    mosquitto.process.terminate()
    mosquitto.process.wait()
    async with offering(sink(mosquitto, format="json", status_topic=""), link) as offer:
        offer([result(seq=seq) for seq in range(100)])
        for stream in range(10):
            offer([alarm(stream, 1, 1), result(seq=100 + stream)])
        kept = 110 - link.missed
        restart(mosquitto)
        await until(lambda: link.messages == 20 + kept)
    rows = [json.loads(text) for _, text in mosquitto.read("#", 20 + kept)]
    assert [(row["stream"], row["status"], row["repeat"]) for row in rows[:20]] == [
        (f"gusts/{stream}/alarms/high", "raised", repeat)
        for repeat in (False, True)
        for stream in range(10)
    ]
    assert [row["seq"] for row in rows[20:]] == list(range(kept))
    assert 0 < kept < 100


async def test_a_late_subscriber_has_the_state_even_after_the_broker_lost_it(mosquitto):
    link, settings = Link("out"), sink(mosquitto.start(), format="json", client_id="north")
    async with offering(settings, link) as offer:
        await until(lambda: link.connected)
        offer([alarm("a", 4, 0), alarm("a", 5, 1), result()])
        await until(lambda: link.messages == 3)
        mosquitto.stop()
        mosquitto.start()
        await until(lambda: link.messages == 4)
        offer([result()])
        await until(lambda: link.messages == 5)
        told = mosquitto.retained("#")
    state = json.loads(told.pop("gusts/a/alarms/high"))
    assert (state["seq"], state["status"], state["repeat"]) == (5, "raised", True)
    assert state["expires"] > state["time"]
    assert told == {"qstream/north/status": "online"}
    assert mosquitto.retained("qstream/#") == {"qstream/north/status": "offline"}


def test_the_broker_says_that_a_killed_daemon_is_gone(mosquitto):
    mosquitto.start().collect("site/qstream/+/status")
    program = f"""if True:
        import asyncio
        from qstream.net.link import Link
        from qstream.sinks.mqtt import MqttSink
        from qstream.net.outbox import Outbox

        async def main():
            sink = MqttSink(type="mqtt", port={mosquitto.port}, prefix="site")
            async with sink.open(Outbox(Link("out"))):
                await asyncio.sleep(60)

        asyncio.run(main())
    """
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        try:
            ((topic, word),) = mosquitto.read("site/qstream/+/status", 1)
        finally:
            process.kill()
    assert (word, mosquitto.retained("#")) == ("online", {topic: "offline"})


async def test_an_alarm_that_the_broker_will_not_take_blocks_nothing(mosquitto):
    mosquitto.start("max_packet_size 400").collect("#")
    link = Link("out")
    async with offering(sink(mosquitto, format="json", status_topic=""), link) as offer:
        offer([alarm("x" * 150, 1, 1), alarm("y" * 150, 1, 1), alarm("a", 1, 1), result()])
        await until(lambda: link.messages >= 3)  # The alarm, its repeat and the row.
    assert link.missed == link.missed_events >= 2
    assert {topic for topic, _ in mosquitto.read("#", link.messages)} == {
        "gusts/a/alarms/high",
        "ahead/mast/1",
    }


async def test_a_strict_refusal_of_a_plain_ca_names_a_cure_that_works(
    mosquitto, monkeypatch, caplog
):
    def openssl(command):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)

    def strict(**keys):  # The default from Python 3.13.
        context = usual(**keys)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    folder, usual = mosquitto.folder, ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", strict)
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    openssl(f"req -x509 {key} -extensions v3_ca -subj /CN=CA -keyout ca.key -out ca.crt")
    openssl(f"req {key} -subj /CN=localhost -keyout server.key -out server.csr")
    openssl("x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt")
    mosquitto.start(f"certfile {folder}/server.crt", f"keyfile {folder}/server.key")
    link = Link("out")
    settings = sink(mosquitto, host="localhost", tls=True, ca_file=folder / "ca.crt")
    async with offering(settings, link):
        await until(lambda: "-addext keyUsage=critical,keyCertSign,cRLSign" in caplog.text)
        usage = "-addext keyUsage=critical,keyCertSign,cRLSign"
        openssl(f"req -x509 -new -key ca.key -subj /CN=CA {usage} -out ca.crt")
        await until(lambda: link.connected)


async def test_our_own_results_do_not_come_back_as_samples(mosquitto):
    inward, outward = Link("in"), Link("out")
    everything = source(mosquitto.start(), topics="#")
    async with everything.open(inward) as batches, offering(sink(mosquitto), outward) as offer:
        offer([result("wind/wind/1")])
        await until(lambda: inward.messages == 2)
        mosquitto.publish("wind/1", reading(1))
        assert [frame.stream for frame in await take(batches, 1)] == ["wind/1"]
        assert inward.rejected == {"echo": 2}  # The result, and the status.


async def test_a_wrong_password_is_logged_without_itself_and_can_be_mended(
    mosquitto, tmp_path, caplog
):
    caplog.set_level("DEBUG")
    certificate, secret = mosquitto.secure("mast", "right-horse"), tmp_path / "password"
    secret.write_text("wrong-horse\n")
    keys = {"tls": True, "ca_file": certificate, "username": "mast", "password_file": secret}
    settings, link = source(mosquitto.start(), **keys), Link("broker")
    async with settings.open(link):
        await until(lambda: "Not authorized" in caplog.text)
        assert not link.connected
        secret.write_text("right-horse\n")
        await until(lambda: link.connected)
    assert "horse" not in caplog.text + settings.describe() + repr(settings)


async def test_a_broker_with_an_unknown_certificate_is_not_trusted(mosquitto, caplog):
    mosquitto.secure("mast", "right-horse")
    link = Link("out")
    async with offering(sink(mosquitto.start(), tls=True), link):
        await until(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text)
        assert not link.connected


async def test_an_unset_password_variable_is_an_error_at_the_start(mosquitto):
    with pytest.raises(InputError, match="password_env"):
        async with source(mosquitto, username="a", password_env="NO_SUCH_ONE").open(Link("in")):
            pass


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"password": "horse"}, "did you mean 'password_env'"),
        ({"host": "mqtt://me:horse@broker"}, "a name or an address alone"),
        ({"host": "broker.invalid", "username": "a", "password_env": "P"}, "in the clear"),
        ({"password_env": "P"}, "needs a username"),
        ({"ca_file": __file__}, "need tls"),
        ({"topics": "mast/*"}, "not a topic filter"),
        ({"topics": "mast/#/wind"}, "not a topic filter"),
        ({"topics": "mast+"}, "not a topic filter"),
    ],
)
def test_wrong_settings_are_explained(keys, advice):
    with pytest.raises(ValidationError, match=advice) as error:
        MqttSource(**{"type": "mqtt", "topics": "#"} | keys)
    assert "horse" not in str(error.value)


def test_forecasts_return_through_a_secured_broker_and_go_on_after_its_restart(
    mosquitto, tmp_path, monkeypatch
):
    certificate = mosquitto.secure("mast", "right-horse")
    monkeypatch.setenv("BROKER_PASSWORD", "right-horse")
    access = f"""type = "mqtt"
        port = {mosquitto.port}
        tls = true
        ca_file = "{certificate}"
        username = "mast"
        password_env = "BROKER_PASSWORD"
    """
    toml = f"""
        stages.ahead = {{ task = "forecast", horizon = 2 }}
        [sources.broker]
        {access}
        topics = ["#"]
        time = "t"
        fields = {{ wind = ["u", "v", "w"] }}
        [sinks.dashboard]
        {access}
        format = "json"
    """

    def exchange(times, count):
        mosquitto.collect("ahead/#")
        winds = [{"t": 1709632800 + t, "u": 5 + np.sin(t), "v": np.cos(t), "w": 0} for t in times]
        mosquitto.publish("mast/1", *map(json.dumps, winds))
        topics, texts = zip(*mosquitto.read("ahead/#", count), strict=True)
        assert set(topics) == {"ahead/mast/1"}
        return list(map(json.loads, texts))

    mosquitto.start()
    with LiveDaemon(tmp_path, toml) as daemon:
        wait_until(lambda: "is subscribed" in daemon.log)
        rows = exchange(range(30), 30)
        mosquitto.stop()
        mosquitto.start()
        wait_until(lambda: daemon.log.count("is subscribed") == 2)
        rows += exchange(range(25, 60), 30)  # The sender repeats what it is unsure of.
        assert daemon.total("dropped_samples_total", reason="repeat") == 5
        assert daemon.total("rejected_messages_total", reason="echo") > 0
        assert daemon.stop() == 0

    assert [row["seq"] for row in rows] == list(range(60))
    assert rows[-1]["time"] == "2024-03-05T10:00:59.000000Z"
    assert rows[-1]["valid_time"] == "2024-03-05T10:01:01.000000Z"
    assert all(2 < row["forecast_0"] < 8 for row in rows)
    assert "horse" not in daemon.log


def test_a_ring_of_devices_passes_over_a_dead_one_and_takes_it_back(mosquitto, tmp_path):
    toml = f"""
        [sources.broker]
        type = "mqtt"
        port = {mosquitto.start().port}
        topics = "mast/+"
        time = "t"
        fields.wind = ["u", "v"]

        [stages.farm]
        task = "forecast"
        ring = ["mast/a", "mast/b"]
        rate = 1
        wait = "3s"

        [sinks.every_row]
        type = "csv"
        directory = "all"

        [sinks.latest_row]
        type = "csv"
        directory = "latest"
        every = "1h"
    """

    def publish(mast, times):
        winds = ({"t": 1709632800 + t, "u": 5 + np.sin(t), "v": np.cos(t)} for t in times)
        mosquitto.publish(f"mast/{mast}", *map(json.dumps, winds))

    def used(mast):
        return daemon.total("samples_total", stream=f"mast/{mast}")

    with LiveDaemon(tmp_path, toml) as daemon:
        wait_until(lambda: "is subscribed" in daemon.log)
        publish("a", range(20))
        publish("b", range(10))
        wait_until(lambda: used("a") == 20)
        publish("b", range(15, 30))
        publish("a", range(20, 30))
        wait_until(lambda: used("a") == 30)
        assert (used("b"), daemon.total("dropped_samples_total", reason="late")) == (20, 5)
        assert daemon.imbalance() == 0
        assert daemon.stop() == 0

    (rows,), (latest,) = (tables(tmp_path / name / "farm/ring") for name in ("all", "latest"))
    absent = [int(row["seq"]) for row in rows if int(row["flag_1"]) & Flag.MISSING]
    assert (len(rows), absent) == (30, list(range(10, 20)))
    assert latest == rows[-1:]
