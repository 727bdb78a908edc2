"""What a cluster keeps on its servers."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from nats.aio.client import Client
from nats.js.errors import BucketNotFoundError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue

from qstream.cluster.connection import REQUEST_SECONDS, retry_request
from qstream.cluster.log import JetStreamLog, declaring
from qstream.config.cluster import ClusterSettings
from qstream.core.errors import InputError


class PartitionLogs(NamedTuple):
    """One partition's. Each has a log to itself, so that a missing position means a loss."""

    frames: JetStreamLog
    results: JetStreamLog
    state: JetStreamLog


def logs_of(client: Client, settings: ClusterSettings) -> list[PartitionLogs]:
    return [
        PartitionLogs(
            *(
                JetStreamLog(client, f"{settings.name}.{kind}.{number}")
                for kind in PartitionLogs._fields
            )
        )
        for number in range(settings.partitions)
    ]


async def declare(client: Client, settings: ClusterSettings) -> KeyValue:
    """Create what is missing, and give the bucket of leases."""
    purpose = "set up JetStream (is it enabled?)"
    leases = await retry_request(purpose, lambda: _declare_leases(client, settings))
    share = settings.retention_bytes // (2 * settings.partitions)
    kept = {"max_age": settings.retention, "max_bytes": share}
    kept["duplicate_window"] = min(settings.retention, 120.0)

    async def declare_partition(logs: PartitionLogs) -> None:
        await retry_request(purpose, lambda: logs.frames.declare(settings.copies, **kept))
        await retry_request(purpose, lambda: logs.results.declare(settings.copies, **kept))
        await retry_request(purpose, lambda: logs.state.declare(settings.copies))

    async with asyncio.TaskGroup() as tasks:
        for logs in logs_of(client, settings):
            tasks.create_task(declare_partition(logs))
    return leases


async def _declare_leases(client: Client, settings: ClusterSettings) -> KeyValue:
    jetstream, bucket = client.jetstream(timeout=REQUEST_SECONDS), f"{settings.name}-leases"
    with declaring(bucket):
        try:
            leases = await jetstream.key_value(bucket)
        except BucketNotFoundError:
            leases = await jetstream.create_key_value(bucket=bucket, replicas=settings.copies)
        config = (await leases.status()).stream_info.config
        if config.num_replicas != settings.copies:
            await jetstream.update_stream(config, num_replicas=settings.copies)
    with suppress(KeyWrongLastSequenceError):
        await leases.create("partitions", str(settings.partitions).encode())
    if (count := int((await leases.get("partitions")).value or 0)) != settings.partitions:
        raise InputError(
            f"cluster.partitions is {settings.partitions}, but {settings.name!r} was made with "
            f"{count}; another number needs another cluster.name"
        )
    return leases
