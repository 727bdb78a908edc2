"""JSON and form encoding, with MQTT's keys: a document on each line, or in each message."""

from functools import partial
from typing import Literal, Self

from pydantic import model_validator

from qstream.errors import RefusalError
from qstream.formats.device_feed import DeviceFeed
from qstream.formats.device_mapping import DeviceMapping
from qstream.formats.payloads.payload import Parser, Payload
from qstream.settings import Limits


class Document(DeviceMapping, Payload):
    payload: Literal["json", "form"] = "json"

    @model_validator(mode="after")
    def _check_join(self) -> Self:
        if self.model_fields_set & {"join", "join_within"}:
            raise ValueError("join is for MQTT's topics")
        return self

    def parser(self, topic: str, limits: Limits) -> Parser:
        return partial(DeviceFeed(self, limits).read, topic)

    def messages_in(self, data: bytes) -> list[bytes | RefusalError]:
        # One document can't have an object on each of several lines.
        lines = list(filter(None, map(bytes.strip, data.splitlines())))
        if lines[1:] and all(line.startswith(b"{") and line.endswith(b"}") for line in lines):
            return super().messages_in(data)
        return [data.strip()]

    def shows_its_start(self, message: bytes) -> bool:
        return message.startswith(b"{")
