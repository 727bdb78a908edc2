"""What every carrier shares. A source's class is made of a carrier's and a payload's."""

import builtins
import functools
import pkgutil
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Annotated, Any, ClassVar, Self, cast

from pydantic import AfterValidator, create_model, model_validator

from qstream.formats.payloads import PAYLOADS
from qstream.formats.payloads.payload import Payload
from qstream.settings import suggest
from qstream.transports.addresses import is_loopback, split_listen
from qstream.transports.carriers.inbox import Inbox
from qstream.transports.link import Batches, Link, SourceSettings

READ_BYTES = 2**16
QUIET_SECONDS = 0.7
"""No sender pauses this long within a line, and none has this interval between lines."""


def _check_address(address: str) -> str:
    split_listen(address)
    return address


Address = Annotated[str, AfterValidator(_check_address)]


def check_exposure(bind: str, guarded: bool, cure: str = "trusted_network = true") -> None:
    if not (guarded or is_loopback(split_listen(bind)[0])):
        raise ValueError(f"other machines could send to {bind}: bind to 127.0.0.1, or set {cure}")


class Carrier(SourceSettings):
    is_live: ClassVar[bool] = True
    """Whether bytes arrive when they were measured, so that a silence is a loss."""
    has_topics: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_join(self) -> Self:
        if self.model_fields_set & {"join", "join_within"} and not self.has_topics:
            raise ValueError("join is for MQTT's topics")
        return self

    @classmethod
    def for_table(cls, table: Mapping[str, Any]) -> builtins.type[SourceSettings]:
        return combined(cls, table.get("payload"))

    @property
    def reading(self) -> Payload:
        return cast(Payload, self)

    def named_streams(self, name: str) -> Iterable[str]:
        listens = bool(dict(self).get("bind"))  # Then a topic has the sender's address.
        stream = self.reading.stream if listens else self.reading.stream.replace("{topic}", name)
        return [] if "{" in stream or dict(self).get("by") else [stream]

    @abstractmethod
    def carrying(self, inbox: Inbox) -> AbstractAsyncContextManager[object]:
        """Fill `inbox`, until left."""

    def make_inbox(self, link: Link) -> Inbox:
        return Inbox(self.reading, link, is_live=self.is_live)

    @asynccontextmanager
    async def receiving(self, link: Link) -> AsyncIterator[Batches]:
        inbox = self.make_inbox(link)
        try:
            async with self.carrying(inbox):
                yield inbox.batches()
        finally:
            inbox.close()


def combined(carrier: type[Carrier], payload: object) -> type[SourceSettings]:
    """The class of a source with this carrier and this payload."""
    if not isinstance(payload, str):
        raise ValueError(f"expected 'payload', one of {', '.join(PAYLOADS)}")
    if payload not in PAYLOADS:
        raise ValueError(f"unknown payload {payload!r}; {suggest(payload, list(PAYLOADS))}")
    return _combined(carrier, PAYLOADS[payload])


@functools.cache
def _combined(carrier: type[Carrier], payload: str) -> type[SourceSettings]:
    bases = carrier, pkgutil.resolve_name(payload)
    return cast(type[SourceSettings], create_model(carrier.__name__, __base__=bases))
