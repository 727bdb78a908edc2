"""Where work goes in a cluster: streams to partitions, and shared feeds to one writer."""

import hashlib
import socket
import zlib
from collections.abc import Iterable
from urllib.parse import urlsplit

from qstream.errors import InputError
from qstream.stages.task import StageSettings
from qstream.transports.addresses import is_loopback
from qstream.transports.link import SourceSettings


class Partitioning:
    """A stream goes by the CRC-32 of its name, and a ring by that of its least name.

    >>> Partitioning([], 16).of("mast/north")
    6
    """

    def __init__(self, stages: Iterable[StageSettings], count: int) -> None:
        self.count = count
        self._anchors: dict[str, str] = {}
        rings: list[set[str]] = []
        for stage in stages:  # Rings that share a stream must share a partition too.
            joined = set(stage.ring).union(*(ring for ring in rings if ring & set(stage.ring)))
            rings = [ring for ring in rings if not ring & joined] + [joined]
        for ring in filter(None, rings):
            self._anchors |= dict.fromkeys(ring, min(ring))

    def of(self, stream: str) -> int:
        return zlib.crc32(self._anchors.get(stream, stream).encode()) % self.count


def shared_feed(source: SourceSettings) -> str | None:
    """The name of a feed that every worker receives in full; None if each gets its own messages."""
    keys = dict(source)
    divided = {topic.startswith("$share/") for topic in keys.get("topics", ())}
    if len(divided) > 1:
        raise InputError("in a cluster, $share/ topics need a source to themselves")
    if divided == {False}:
        host = keys["host"]
    elif keys.get("socket") == "sub" and keys.get("connect"):
        host = urlsplit(keys["connect"]).hostname if "tcp://" in keys["connect"] else None
    else:
        return None
    machine = socket.gethostname() if host is None or is_loopback(host) else ""
    reading = [keys.get(key) for key in ("stream", "fields")]
    return hashlib.sha256(repr((machine, source.describe(), reading)).encode()).hexdigest()[:16]
