"""MQTT. The settings are light to import; paho loads when a source or sink opens."""

from contextlib import AbstractAsyncContextManager

from qstream.transports.link import Batches, Link
from qstream.transports.mqtt.settings import SinkKeys, SourceKeys
from qstream.transports.outbox import Outbox


class MqttSource(SourceKeys):
    def receiving(self, link: Link) -> AbstractAsyncContextManager[Batches]:
        from qstream.transports.mqtt.source import subscribing

        return subscribing(self, link)


class MqttSink(SinkKeys):
    def sending(self, outbox: Outbox) -> AbstractAsyncContextManager[None]:
        from qstream.transports.mqtt.sink import publishing

        return publishing(self, outbox)
