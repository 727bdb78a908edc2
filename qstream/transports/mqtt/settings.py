"""The MQTT sink, as the configuration states it."""

import socket
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, PrivateAttr, model_validator

from qstream.stages.outputs import Output
from qstream.stages.task import outputs_of
from qstream.transports.link import Context, SinkSettings
from qstream.transports.mqtt.broker import Broker
from qstream.transports.mqtt.topics import check_prefix, check_topic, topic_of


class SinkKeys(Broker, SinkSettings):
    type: Literal["mqtt"]
    format: Literal["msgpack", "json"] = "msgpack"
    """`msgpack` blocks, or a flat `json` object for each row."""
    prefix: Annotated[str, AfterValidator(check_prefix)] = ""
    """Levels to put before each topic."""
    retain: bool = False
    """Has the broker keep each topic's last result."""
    retain_alarms: bool = True
    """Has the broker keep each alarm's state."""
    status_topic: Annotated[str, AfterValidator(check_topic)] | None = None
    """Keeps `online` or `offline`; `""` turns it off. By default `<prefix>/qstream/<name>/status`,
    where the name is `client_id` or `<host>-<sink>`."""
    discovery: bool = False
    """Announces results and alarms to Home Assistant, 2025.4 or later, and sends JSON. Set `every`
    too, or it records each row."""
    discovery_prefix: Annotated[str, AfterValidator(check_prefix)] = "homeassistant/"
    """Where Home Assistant looks for announcements."""
    _outputs: dict[str, dict[str, Output]] = PrivateAttr(default={})
    """Those of each stage."""

    @model_validator(mode="before")
    @classmethod
    def _discovery_reads_json(cls, table: Any) -> Any:
        wanted = isinstance(table, dict) and table.get("discovery") is True
        return {"format": "json"} | table if wanted else table

    def attach(self, context: Context) -> None:
        if not self.discovery:
            return
        if self.format != "json" or self.status_topic == "":
            raise ValueError('discovery needs format = "json", and a status topic')
        self._outputs = {name: outputs_of(task) for name, task in context.stages.items()}

    def describe(self) -> str:
        return f"MQTT {self.prefix}# as {self.format} at {super().describe()}"

    def status_topic_of(self, sink: str) -> str:
        """By default each sink has its own, so that a live daemon never speaks for a dead one."""
        if self.status_topic is not None:
            return self.status_topic
        name = self.client_id or f"{socket.gethostname()}-{sink}"
        return f"{self.prefix}qstream/{topic_of(name).replace('/', '%2F')}/status"
