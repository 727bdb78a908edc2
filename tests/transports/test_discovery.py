import asyncio
import json
import re

import jinja2
import numpy as np

from qstream.frame import Frame
from qstream.transports.link import Link
from tests.transports.instruments import AWKWARD, configured
from tests.transports.waiting import alarm, offering, until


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
