"""Home Assistant's MQTT discovery: a device for each stream, with wind, forecasts and alarms."""

import hashlib
import json
import math
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple

from qstream.alarms.frames import AlarmFrame
from qstream.alarms.state import REMOVED, AlarmName
from qstream.formats.columns import columns, layout
from qstream.frame import Frame
from qstream.transports.mqtt.settings import SinkKeys


class _Measure(NamedTuple):
    unit: str
    device_class: str | None
    digits: int
    state_class: str | None = None
    """Home Assistant keeps that for what is measured, and not for a forecast."""


_SPEED = _Measure("m/s", "wind_speed", 1)
_BEARING = _Measure("°", "wind_direction", 0)
_MEASURED_SPEED = _SPEED._replace(state_class="measurement")
_CHANCE = _Measure("%", None, 0)
_SENSORS = {
    "wind": {
        "speed": ("forecast speed", _SPEED),
        "speed_lower": ("lower bound on speed", _SPEED),
        "speed_upper": ("upper bound on speed", _SPEED),
        "direction": ("forecast direction", _BEARING),
        "probability": ("chance of", _CHANCE),
    },
    "gust": {
        "speed": ("wind speed", _MEASURED_SPEED),
        "gust": ("gust", _MEASURED_SPEED),
        "direction": ("wind direction", _BEARING._replace(state_class="measurement_angle")),
        "forecast": ("forecast gust", _SPEED),
        "upper": ("upper bound on gusts", _SPEED),
        "probability": ("chance of", _CHANCE),
    },
    "frequency": {"frequency_hz": ("frequency", _Measure("Hz", "frequency", 3, "measurement"))},
}
"""By a forecast's target, or else by task."""
_ALARM_SECONDS = 180
"""An alarm's state is repeated at least once a minute."""
_SENSOR_SECONDS, _UNRATED_SECONDS = 300, 3 * 3600


class Discovery:
    """What one connection has announced."""

    def __init__(self, settings: SinkKeys, status_topic: str, most: int) -> None:
        self._settings, self._status_topic, self._most = settings, status_topic, most
        self._known: OrderedDict[str, object] = OrderedDict()

    def forget(self) -> None:
        self._known.clear()

    def news(self, frame: Frame, topic: str) -> Iterator[tuple[str, str]]:
        """The topics and payloads to retain before `frame` goes out on `topic`."""
        state = frame.states[0] if isinstance(frame, AlarmFrame) else None
        shape = state.reason == REMOVED if state else (layout(frame), bool(frame.dt))
        if self._known.get(topic) == shape:
            return
        self._known[topic] = shape
        if len(self._known) > self._most:
            self._known.popitem(last=False)
        if state:
            place, payload = self._alarm(state.name, topic)
            yield place, "" if state.reason == REMOVED else payload
        elif not frame.is_event:
            yield from self._sensors(frame, topic)

    def _alarm(self, name: AlarmName, topic: str) -> tuple[str, str]:
        entity = {
            "name": f"{name.stage} {name.alarm}",
            "device_class": "safety",
            "value_template": "{{ {'raised': 'ON', 'cleared': 'OFF'}.get(value_json.status) }}",
            "expire_after": _ALARM_SECONDS,
        }
        return self._announce("binary_sensor", name.stream or name.stage, topic, "", entity)

    def _sensors(self, frame: Frame, topic: str) -> Iterator[tuple[str, str]]:
        stage, _, stream = frame.stream.partition("/")
        patience = max(_SENSOR_SECONDS, 3 * frame.dt) if frame.dt else _UNRATED_SECONDS
        for field, (words, measure) in _SENSORS.get(
            self._settings._kinds.get(stage, ""), {}
        ).items():
            if field not in frame.fields:
                continue
            alone = Frame(frame.stream, {field: frame.fields[field][:1]})
            keys = [key for key in columns(alone) if key.startswith(field)]
            for number, key in enumerate(keys, 1):
                value = f"value_json.{key}"
                name, shown = words, f" {number}" * (len(keys) > 1)
                if measure is _CHANCE:
                    levels = self._settings._levels[stage]
                    horizon, at = divmod(number - 1, len(levels))
                    level = levels[at]
                    name = (
                        f"{words} {level}" if isinstance(level, str) else f"{words} {level:g} m/s"
                    )
                    shown = f" {horizon + 1}" * (len(keys) > len(levels))
                    value = f"100 * {value} if {value} is number else None"
                entity = {
                    "name": f"{stage} {name}{shown}",
                    "value_template": f"{{{{ {value} }}}}",
                    "unit_of_measurement": measure.unit,
                    "device_class": measure.device_class,
                    "state_class": measure.state_class,
                    "suggested_display_precision": measure.digits,
                    "expire_after": math.ceil(max(patience, 3 * self._settings.every)),
                }
                yield self._announce("sensor", stream, topic, key, entity)

    def _announce(
        self, component: str, stream: str, topic: str, key: str, entity: dict[str, Any]
    ) -> tuple[str, str]:
        identity = _identity(topic, key)
        entity = {name: value for name, value in entity.items() if value is not None} | {
            "unique_id": identity,
            "state_topic": topic,
            "availability_topic": self._status_topic,
            "device": {"identifiers": [_identity(self._settings.prefix, stream)], "name": stream},
            "origin": {"name": "qstream"},
        }
        return f"{self._settings.discovery_prefix}{component}/{identity}/config", json.dumps(entity)


def _identity(*names: str) -> str:
    """Discovery's topics allow only ASCII letters, digits, `_` and `-`."""
    return f"qstream_{hashlib.sha256(json.dumps(names).encode()).hexdigest()[:16]}"
