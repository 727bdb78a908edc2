import asyncio
import json
import re

import jinja2
import numpy as np

from qstream.core.frame import Frame
from qstream.net.link import Link
from qstream.sinks.discovery import Discovery
from tests.net.waiting import alarm, offering, until
from tests.sources.instruments import AWKWARD, configured


def sink(folder, **table):
    return configured(folder, sinks={"out": table}).sinks["out"]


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
    row = {"speed": [5.0], "gust": [7.0], "direction": [np.nan], "upper": [9.0]}
    row = {key: np.array(values) for key, values in (row | {"probability": [[0.25]]}).items()}
    async with offering(settings, link := Link("out")) as offer:
        offer([Frame(f"gusts/{AWKWARD}", row, 0, 1.7e9, 600.0), alarm(AWKWARD, 0, 1)])
        await until(lambda: link.messages >= 2 and not link.queued_bytes)
        lines = await asyncio.to_thread(mosquitto.read, "#", 9, "-F", "%t %x")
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
    assert len({entity["unique_id"] for entity in entities.values()}) == 6
    assert states == {
        "gusts measured speed": "5.0",
        "gusts measured gust": "7.0",
        "gusts measured direction": "None",
        "gusts upper bound on gusts": "9.0",
        "gusts chance of passing 15 m/s": "25.0",
        "gusts high": "ON",
    }


def test_each_value_with_a_label_is_an_entity_that_names_its_place(tmp_path):
    stages = {
        "grid": {"task": "frequency"},
        "wind": {"task": "forecast", "horizon": [2, "1min"], "levels": ["40 knots"]},
    }
    table = {"type": "mqtt", "discovery": True}
    discovery = Discovery(
        configured(tmp_path, stages=stages, sinks={"out": table}).sinks["out"], "up", 9
    )
    frames = [
        Frame(
            "grid/a", {"rms": np.arange(6.0).reshape(1, 2, 3), "thd": np.ones((1, 2, 3))}, 0, 0.0
        ),
        Frame("wind/a", {"probability": np.ones((1, 2, 1)), "upper": np.ones((1, 2, 2))}, 0, 0.0),
    ]
    news = [json.loads(text) for each in frames for _, text in discovery.news(each, each.stream)]
    found = {each["name"]: (each["value_template"], each.get("device_class")) for each in news}
    assert len(found) == 8
    assert found["grid RMS voltage node 1, phase c"] == ("{{ value_json.rms_1_2 }}", "voltage")
    assert "probability_1_0" in found["wind chance of passing 40 knots, 1min ahead"][0]
