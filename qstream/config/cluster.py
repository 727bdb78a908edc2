"""The `[cluster]` and `[node]` tables."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self, cast
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from qstream.config.placement import Partitioning, shared_feed
from qstream.core.errors import InputError
from qstream.core.settings import Limits, Names, Seconds
from qstream.net.credentials import Credentials
from qstream.net.link import SourceSettings
from qstream.toolkit.task import Task

if TYPE_CHECKING:
    from qstream.tasks.identify import Identify

_LONGEST_NAME = 1000
"""A subject holds 4 kB, and a byte of a name may take three."""


def _host(server: str) -> str:
    with suppress(ValueError):
        url = urlsplit(server)
        bare = "@" not in server and not (url.path or url.query or url.fragment)
        if url.scheme == "nats" and url.hostname and url.port != 0 and bare:
            return url.hostname
    # The address is not shown, since it may hold a password.
    raise ValueError(
        "servers are addresses such as nats://127.0.0.1:4222; for a password or TLS, "
        "set username and password_env, or tls = true"
    )


class NatsSettings(Credentials):
    """The keys that workers and nodes share."""

    servers: Names = Field(default=("nats://127.0.0.1:4222",), min_length=1)
    """The NATS servers, with JetStream on."""
    name: str = Field(default="qstream", pattern=r"^[A-Za-z0-9_]{1,32}$")
    """Begins every subject and stream, so that clusters can share servers."""
    replicas: int | None = Field(default=None, ge=1, le=5)
    """The copies that NATS keeps; by default 3 if that many servers are listed, else 1."""

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if find_spec("nats") is None:
            raise ValueError(
                "this table needs nats-py: install qstream with its extra, "
                "as in pip install '.[cluster]'"
            )
        self.check_credentials(list(map(_host, self.servers)))
        return self

    def check(
        self, sources: Mapping[str, SourceSettings] = {}, stages: Mapping[str, Task] = {}
    ) -> None:
        """Build what a start builds, short of the network, or raise an `InputError`."""
        super().check()

    @property
    def copies(self) -> int:
        return self.replicas or (3 if len(self.servers) >= 3 else 1)

    def describe(self) -> str:
        return f"{self.name!r} on {', '.join(self.servers)}{' with TLS' * self.tls}"


class ClusterSettings(NatsSettings):
    partitions: int = Field(default=16, ge=1, le=1024)
    """Fixed for the life of the cluster, and the most workers that it can use."""
    lease: Seconds = Field(default=2.0, ge=0.5)
    """The silence after which a worker loses its partitions."""
    retention: Seconds = Field(default=86400.0, ge=1)
    """How long NATS keeps frames and results."""
    retention_bytes: int = Field(default=2**32, le=2**60)
    """How much of them it keeps, shared evenly among the partitions."""

    @model_validator(mode="after")
    def _check_room(self) -> Self:
        if self.retention_bytes < (least := 2**22 * self.partitions):
            raise ValueError(f"retention_bytes must be at least {least} for these partitions")
        return self

    def check(
        self, sources: Mapping[str, SourceSettings] = {}, stages: Mapping[str, Task] = {}
    ) -> None:
        super().check()
        Partitioning(stages, self.partitions)
        for name, source in sources.items():
            try:
                shared_feed(source)
            except InputError as error:
                raise InputError(f"source {name}: {error}") from None

    def check_fit(self, checkpoint_interval: float, limits: Limits) -> None:
        if self.retention < 2 * checkpoint_interval:
            raise ValueError(
                "cluster.retention must be at least twice state.interval, "
                "or a new owner could not replay from the last checkpoint"
            )
        if limits.name_bytes > _LONGEST_NAME:
            raise ValueError(f"in a cluster, limits.name_bytes is at most {_LONGEST_NAME}")

    def describe(self) -> str:
        kept = f"replicas = {self.copies}, retention = {self.retention:g} s"
        return f"a worker of {super().describe()}; partitions = {self.partitions}, {kept}"


class NodeSettings(NatsSettings):
    stream: str
    """The one stream of the stage's ring that this process has."""

    def check_fit(self, stages: list[Task]) -> None:
        if len(stages) != 1 or stages[0].task != "identify" or not stages[0].ring:
            raise ValueError('a node has one stage, with task = "identify" and a ring')
        (stage,) = stages
        if self.stream not in stage.ring:
            raise ValueError(f"node.stream must be one of the ring: {', '.join(stage.ring)}")
        topology = cast("Identify", stage).filter.build(taps=1, nodes=len(stage.ring)).topology
        if topology.cooperation == "none":
            raise ValueError("this filter's nodes share no weights, so they need no [node]")
        if topology.is_linked:
            raise ValueError("a [node] is part of a ring: no diffusion, link_noise or link_loss")
        if not stage.wait:
            raise ValueError("a node needs a wait above 0, after which a silent one is passed over")

    def describe(self) -> str:
        return f"{self.stream} in the ring of {super().describe()}"
