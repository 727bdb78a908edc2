import asyncio
import json
import re
import sys

import jinja2
import numpy as np
import pytest

from qstream.errors import InputError
from qstream.frame import Frame
from qstream.transports.alerts.digest import Digest
from qstream.transports.alerts.notice import Notice, rules_of
from qstream.transports.link import Link
from tests.cli.calls import call
from tests.transports.instruments import AWKWARD, MailServer, Webhook, configured
from tests.transports.waiting import alarm, offering, until


def sink(folder, **table):
    (folder / "state").mkdir(exist_ok=True)
    return configured(folder, sinks={"out": table}).sinks["out"]


def notifying(folder, *services, **keys):
    (folder / "urls").write_text("# Ours\n" + "\n".join(each.url for each in services))
    return sink(folder, type="notify", urls_file="urls", **keys)


def statuses(texts):
    return [re.search(r"is (\w+) at", text)[1] for text in texts]


async def test_each_change_is_told_once_in_the_users_unit(tmp_path, free_port):
    with Webhook(free_port()) as hook:
        async with offering(notifying(tmp_path, hook), Link("out")) as offer:
            offer([alarm("a", None, -1, repeat=1)])
            await asyncio.sleep(0.05)
            offer([alarm("a", 0, 0), alarm("a", 1, 1), alarm("a", 1, 1, repeat=1)])
            offer([alarm("a", 2, 0), alarm("a", 3, -1)])
            await until(lambda: len(hook.posts) == 3)
    assert statuses(hook.texts) == ["raised", "cleared", "unknown"]
    said = r"high is raised at a: gusts up to 38.9 knots \(alarm above 30 knots\), 2\d\d\d-"
    assert re.match(said, hook.texts[0])


async def test_a_message_outlasts_an_outage_and_a_restart(tmp_path, free_port, caplog):
    late, link = Webhook(free_port()), Link("out")
    with Webhook(free_port()) as working:
        settings = notifying(tmp_path, late, working)
        async with offering(settings, link) as offer:
            offer([alarm("a", 0, 1), alarm("a", 1, 0)])
            await until(lambda: len(working.posts) == 2 and not link.connected)
        with late:
            async with offering(settings, Link("out")) as offer:
                offer([alarm("a", 1, 0, repeat=1)])
                await until(lambda: len(late.posts) == 2)
    assert statuses(late.texts) == statuses(working.texts) == ["raised", "cleared"]
    assert "can't notify URL 1" in caplog.text
    assert "S3CRET" not in caplog.text + (tmp_path / "state/sink-out.json").read_text()


async def test_a_slow_service_holds_up_no_other(tmp_path, free_port):
    with Webhook(free_port(), delay=30) as slow, Webhook(free_port()) as quick:
        async with offering(notifying(tmp_path, slow, quick), Link("out")) as offer:
            offer([alarm(f"mast {n}", 0, 1) for n in range(50)])
            await until(lambda: quick.posts)
    assert not slow.posts
    assert len(quick.posts) == 1 and quick.texts[0].startswith("50 changes of alarms, 50 of")


@pytest.mark.parametrize("seed", range(5))
def test_flapping_is_summed_up_and_never_leaves_a_false_all_clear(tmp_path, seed):
    rules, rng = rules_of(configured(tmp_path).stages), np.random.default_rng(seed)
    digest, told = Digest(600, {}, 10), []
    for second in range(3600):
        notice = Notice.of(alarm("a", second, rng.integers(-1, 2)), rules)
        if digest.is_news("a", notice.status):
            told += filter(None, [digest.take("a", notice, second, is_new=False)])
        told += digest.summaries(second)
        assert notice.status == "cleared" or told[-1].status in ("raised", notice.status)
        digest = Digest(600, json.loads(json.dumps(digest.save())), 10)
    told += digest.summaries(5000)
    assert len(told) <= 21 and told[-1].status == notice.status
    assert sum("It has changed" in message.text for message in told) == 6


def test_a_sensor_that_never_starts_is_told_after_a_while(tmp_path):
    digest, notice = Digest(600, {}, 10), Notice.of(alarm("a", None, -1), {})
    assert digest.take("a", notice, 1000, is_new=True) is None
    assert not list(digest.summaries(1599))
    assert [message.status for message in digest.summaries(1600)] == ["unknown"]


async def test_a_name_stays_text_in_mail_and_webhook(tmp_path, free_port):
    with Webhook(free_port()) as hook, MailServer(free_port()) as server:
        async with offering(notifying(tmp_path, hook, server), Link("out")) as offer:
            offer([alarm(AWKWARD, 0, 1)])
            await until(lambda: hook.posts and server.mails)
    (_, recipients, mail), title = (
        server.mails[0],
        "high is raised at " + AWKWARD.replace("\r\n", "  "),
    )
    assert hook.posts[0][1]["title"] == title
    assert mail["Subject"].split() == title.split()
    assert recipients == ["crew@example.org"] and mail["Bcc"] is None
    assert mail.get_content_type() == "text/plain" and title in mail.get_content()


def test_check_sends_a_test_and_shows_no_url(tmp_path, free_port, monkeypatch):
    (path := tmp_path / "q.toml").write_text(
        'sources.in = { type = "stdin", payload = "nmea" }\n'
        'stages.a = { task = "forecast", alarms.high.above = 9 }\n'
        'sinks.phones = { type = "notify", urls_env = "URLS" }\n'
    )
    with Webhook(free_port()) as hook:
        monkeypatch.setenv("URLS", f"{hook.url} {Webhook(free_port()).url}")
        assert call("check", path).status == 0 and not hook.posts
        status, out, err = call("check", path, "--notify")
    assert status == 1 and "sent a test to URL 1" in out and "URL 2" in err
    assert len(hook.posts) == 1 and "S3CRET" not in out + err
    monkeypatch.setenv("URLS", "nothing://S3CRET")
    status, _, err = call("check", path)
    assert status == 2 and "URL 1 is not one" in err and "S3CRET" not in err


RECORD = """
import json, os, pathlib, sys
path = pathlib.Path(sys.argv[1])
first = not path.exists()
with path.open("a") as file:
    print(json.dumps({k: v for k, v in os.environ.items() if "QSTREAM" in k}), file=file)
sys.exit(first)
"""


async def test_a_program_gets_the_values_and_another_try(tmp_path):
    path, link = tmp_path / "runs; $(id)", Link("out")
    settings = sink(tmp_path, type="command", command=[sys.executable, "-c", RECORD, str(path)])
    async with offering(settings, link) as offer:
        offer([alarm(AWKWARD, 0, 1)])
        await until(lambda: link.missed_events)
        offer([alarm(AWKWARD, 0, 1, repeat=1)])
        await until(lambda: link.messages)
        offer([alarm(AWKWARD, 0, 1, repeat=1), alarm(AWKWARD, 1, 0)])
        await until(lambda: link.messages == 2)
    runs = list(map(json.loads, path.read_text().splitlines()))
    assert [run["QSTREAM_STATUS"] for run in runs] == ["raised", "raised", "cleared"]
    said = [runs[0][f"QSTREAM_{key}"] for key in ("STREAM", "ALARM", "VALUE", "LIMIT", "UNIT")]
    assert said == [AWKWARD, "high", "38.8769", "30", "knots"]


async def test_a_program_that_hangs_is_ended(tmp_path):
    settings, link = (
        sink(tmp_path, type="command", command=["sleep", "600"], timeout=0.1),
        Link("o"),
    )
    async with offering(settings, link) as offer:
        offer([alarm("a", 0, 1)])
        await until(lambda: link.missed_events)
    with pytest.raises(InputError, match="write a list"):
        sink(tmp_path, type="command", command="sleep 1").check()


# From Home Assistant's pages on MQTT discovery, MQTT sensors and sensor entities.
TOPIC = re.compile(r"homeassistant/(sensor|binary_sensor)/[a-zA-Z0-9_-]+/config")
KEYS = {"name", "unique_id", "state_topic", "availability_topic", "device", "origin"}
KEYS |= {"device_class", "value_template", "expire_after"}
SENSOR_KEYS = {"unit_of_measurement", "state_class", "suggested_display_precision"}
CLASSES = {("wind_speed", "m/s", "measurement"), ("wind_direction", "°", "measurement_angle")}
CLASSES |= {("wind_speed", "m/s", None), (None, "%", None)}


async def test_home_assistant_finds_wind_forecast_and_alarm(tmp_path, mosquitto):
    mosquitto.start()
    settings = sink(tmp_path, type="mqtt", port=mosquitto.port, discovery=True, retain=True)
    row = {"speed": [5.0], "gust": [7.0], "direction": [np.nan], "upper": [[9.0, 11.0]]}
    row = {key: np.array(values) for key, values in (row | {"probability": [[0.25]]}).items()}
    async with offering(settings, link := Link("out")) as offer:
        offer([Frame(f"gusts/{AWKWARD}", row, 0, 1.7e9, 600.0), alarm(AWKWARD, 0, 1)])
        await until(lambda: link.messages >= 2 and not link.queued_bytes)
        lines = await asyncio.to_thread(mosquitto.read, "#", 10, "-F", "%t %x")
    retained = {topic: bytes.fromhex(payload).decode() for topic, payload in lines}
    entities = {topic: json.loads(text) for topic, text in retained.items() if "/config" in topic}

    def state(entity, message):
        return jinja2.Template(entity["value_template"]).render(value_json=message)

    states = {}
    for topic, entity in entities.items():
        is_sensor = TOPIC.fullmatch(topic)[1] == "sensor"
        assert entity.keys() <= KEYS | (SENSOR_KEYS if is_sensor else set())
        assert entity["device"]["name"] == AWKWARD
        assert retained[entity["availability_topic"]] == "online"
        states[entity["name"]] = state(entity, json.loads(retained[entity["state_topic"]]))
        if is_sensor:
            kind = (
                entity.get(key) for key in ("device_class", "unit_of_measurement", "state_class")
            )
            assert tuple(kind) in CLASSES and entity["expire_after"] == 1800
        else:
            assert [state(entity, {"status": s}) for s in ("cleared", "unknown")] == ["OFF", "None"]
    assert len({entity["unique_id"] for entity in entities.values()}) == 7
    assert states == {
        "gusts wind speed": "5.0",
        "gusts gust": "7.0",
        "gusts wind direction": "None",
        "gusts upper bound on gusts 1": "9.0",
        "gusts upper bound on gusts 2": "11.0",
        "gusts chance of 15 m/s": "25.0",
        "gusts high": "ON",
    }


@pytest.mark.parametrize("pattern", ["*/alarms/high_wind", "high", "gusts/mast", "wind/*"])
def test_a_sink_that_no_alarm_can_reach_is_refused(tmp_path, pattern):
    relay = {"type": "command", "command": "true", "streams": ["gusts/mast/*/high", pattern]}
    with pytest.raises(InputError, match=re.escape(f"{pattern!r} matches no alarm")):
        configured(tmp_path, sinks={"relay": relay})
