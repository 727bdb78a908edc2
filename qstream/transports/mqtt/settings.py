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
    prefix: Annotated[str, AfterValidator(check_prefix)] = ""
    retain: bool = False
    retain_alarms: bool = True
    status_topic: Annotated[str, AfterValidator(check_topic)] | None = None
    """Says `online` or `offline`. An empty one is none."""
    discovery: bool = False
    """Whether to announce the results to Home Assistant."""
    discovery_prefix: Annotated[str, AfterValidator(check_prefix)] = "homeassistant/"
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
