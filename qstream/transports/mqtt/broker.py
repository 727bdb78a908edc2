"""Where a broker is, and how to be admitted to it."""

from typing import Self

from pydantic import Field, model_validator

from qstream.transports.credentials import Credentials


class Broker(Credentials):
    """The keys that every MQTT source and sink has."""

    host: str = "127.0.0.1"
    """The broker's address."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """By default 1883, or 8883 with TLS."""
    qos: int = Field(default=1, ge=0, le=2)
    """The quality of service. Prefer 1: at 2, a lost connection can lose a message."""
    client_id: str | None = Field(default=None, min_length=1)
    """A unique name, under which the broker keeps a source's messages while it is away. It keeps
    subscriptions too, so change the name when you remove a topic."""

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if not self.host or set(self.host) & set("/@ ") or self.host.count(":") == 1:
            raise ValueError("host is a name or an address alone, such as broker.example.org")
        self.check_credentials([self.host])
        return self

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (8883 if self.tls else 1883)

    def describe(self) -> str:
        host, port = self.address
        return f"{host}:{port}{' with TLS' if self.tls else ''}"
