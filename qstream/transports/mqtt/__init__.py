"""MQTT. The settings are light to import; paho loads when a source or sink opens."""

from qstream.transports.mqtt.settings import MqttSink, MqttSource

__all__ = ["MqttSink", "MqttSource"]
