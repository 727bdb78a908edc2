"""Home Assistant's MQTT discovery: a device for each stream, with its results and alarms."""

import hashlib
import json
import math
from collections import OrderedDict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from qstream.alarms.frames import AlarmFrame
from qstream.alarms.state import REMOVED, AlarmName
from qstream.core.frame import Frame
from qstream.formats.columns import columns, layout
from qstream.toolkit.outputs import Output

if TYPE_CHECKING:
    from qstream.sinks.mqtt import MqttSink

_CLASSES = {"m/s": "wind_speed", "°": "wind_direction", "Hz": "frequency", "V": "voltage"}
"""Home Assistant converts the units of a sensor that has a class."""
_DIGITS = {"m/s": 1, "°": 0, "Hz": 3, "V": 1, "ratio": 1}
_ALARM_SECONDS = 180
"""An alarm's state is repeated at least once a minute."""
_SENSOR_SECONDS, _UNRATED_SECONDS = 300, 3 * 3600


class Discovery:
    """What one connection has announced."""

    def __init__(self, settings: "MqttSink", status_topic: str, most: int) -> None:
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
        expiry = {"expire_after": math.ceil(max(patience, 3 * self._settings.every))}
        for name, output in self._settings._outputs.get(stage, {}).items():
            values = frame.fields.get(name)
            if output.label and values is not None and values.dtype.kind != "c":
                keys = [k for k in columns(Frame("", {name: values[:1]})) if k.startswith(name)]
                for key, (node, place) in zip(keys, output.places(values.shape[1:]), strict=True):
                    words = [axis.word(k) for axis, k in place.items() if axis.in_shape]
                    words += [] if node is None else [f"node {node}"]
                    title = {"name": f"{stage} {output.label} {', '.join(words[::-1])}".rstrip()}
                    entity = title | _sensor(output, key) | expiry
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


def _sensor(output: Output, key: str) -> dict[str, Any]:
    value, unit = f"value_json.{key}", output.unit
    if unit == "ratio":
        value, unit = f"100 * {value} if {value} is number else None", "%"
    # Home Assistant keeps statistics of what is measured, and not of a forecast.
    state_class = "measurement_angle" if unit == "°" else "measurement"
    is_other_angle = unit == "°" and output.range != (0, 360)
    return {
        "value_template": f"{{{{ {value} }}}}",
        "unit_of_measurement": unit or None,
        "device_class": None if is_other_angle else _CLASSES.get(unit),
        "state_class": state_class if output.is_measured else None,
        "suggested_display_precision": _DIGITS.get(output.unit),
    }


def _identity(*names: str) -> str:
    """Discovery's topics allow only ASCII letters, digits, `_` and `-`."""
    return f"qstream_{hashlib.sha256(json.dumps(names).encode()).hexdigest()[:16]}"
