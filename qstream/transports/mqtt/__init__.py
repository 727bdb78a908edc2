"""MQTT. The settings are light to import; paho loads when a source or sink opens."""

import builtins
from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from qstream.formats.payloads.device import DeviceMapping
from qstream.formats.payloads.document import Document
from qstream.settings import Names
from qstream.transports.carriers.carrier import Carrier, combined
from qstream.transports.carriers.inbox import Inbox
from qstream.transports.link import Context, Link, SourceSettings
from qstream.transports.mqtt.broker import Broker
from qstream.transports.mqtt.settings import SinkKeys
from qstream.transports.mqtt.topics import check_filters
from qstream.transports.outbox import Outbox


class MqttCarrier(Broker, Carrier):
    type: Literal["mqtt"]
    topics: Annotated[Names, Field(min_length=1), AfterValidator(check_filters)]
    """The topics, with `+` and `#` as wildcards. One that is named in full has its alarms from the
    start."""
    has_topics: ClassVar[bool] = True
    _is_shared: bool = False

    def attach(self, context: Context) -> None:
        self._is_shared = context.peers == "cluster"

    def describe(self) -> str:
        return f"MQTT {', '.join(self.topics)} at {super().describe()}"

    def named_streams(self, name: str) -> Iterator[str]:
        join = dict(self).get("join")
        for topic in self.topics:
            topic = topic.split("/", 2)[-1] if topic.startswith("$share/") else topic
            if join:
                endings = (f"/{ending}" for ending in join.values())
                topic = next((topic.removesuffix(e) for e in endings if topic.endswith(e)), "#")
            stream = self.reading.stream.replace("{topic}", topic)
            if not set(stream) & set("+#{") and not dict(self).get("by"):
                yield stream

    def make_inbox(self, link: Link) -> Inbox:
        # Workers know a message that another has written by its bytes, so none may add to them.
        return Inbox(self.reading, link, is_paced=not self._is_shared)

    def carrying(self, inbox: Inbox) -> AbstractAsyncContextManager[None]:
        from qstream.transports.mqtt.source import subscribing

        given = self.model_fields_set & {"payload", "fields"}
        return subscribing(self, self.topics, inbox, reads_payloads=bool(given))


class MqttSource(MqttCarrier, Document):
    """Subscribes by MQTT 3.1.1. Without `payload` or `fields`, it takes qstream's own messages."""

    @classmethod
    def for_table(cls, table: Mapping[str, Any]) -> builtins.type[SourceSettings]:
        is_document = table.get("payload", "json") in ("json", "form")
        return cls if is_document else combined(MqttCarrier, table["payload"])

    @model_validator(mode="after")
    def _check_idle_keys(self) -> Self:
        given = self.model_fields_set & DeviceMapping.model_fields.keys()
        if "payload" not in given and not self.fields and (idle := given - {"fields"}):
            raise ValueError(f'{min(idle)} needs fields, such as {{ wind = ["u", "v", "w"] }}')
        return self


class MqttSink(SinkKeys):
    """Publishes each result on the topic `<stage>/<stream>`."""

    def sending(self, outbox: Outbox) -> AbstractAsyncContextManager[None]:
        from qstream.transports.mqtt.sink import publishing

        return publishing(self, outbox)
