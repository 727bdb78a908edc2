"""Where work goes in a cluster: streams to partitions, and shared feeds to one writer."""

import hashlib
import re
import socket
import zlib
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from qstream.core.errors import InputError
from qstream.core.settings import compile_patterns, share_a_name
from qstream.engine.graph import StageGraph
from qstream.net.addresses import is_loopback
from qstream.net.link import SourceSettings
from qstream.toolkit.task import Task

_ANY = "\0"
"""Stands for what a pattern's `*` matches."""


class Partitioning:
    """A stream goes by the CRC-32 of its name. Streams that meet in a stage, as a ring or as side
    streams, all go by the least name among them. Results stay in their input's partition.

    >>> Partitioning({}, 16).of("mast/north")
    6
    """

    def __init__(self, tasks: Mapping[str, Task], count: int) -> None:
        self._tasks, self._graph, self._count = tasks, StageGraph(tasks), count
        joined: list[set[str]] = []
        for names in (names for stage in tasks for names in self._meetings(stage)):
            touched = [other for other in joined if _overlap(names, other)]
            joined = [other for other in joined if other not in touched] + [names.union(*touched)]
        self._anchors: dict[str, str] = {}
        self._patterns: list[tuple[re.Pattern[str], str]] = []
        for names in joined:
            patterns = {name for name in names if "*" in name}
            self._anchors |= dict.fromkeys(names - patterns, anchor := min(names - patterns))
            if patterns:
                self._patterns.append((compile_patterns(tuple(patterns)), anchor))

    def of(self, stream: str) -> int:
        """The partition of a sensor's stream."""
        anchor = self._anchors.get(stream, stream)
        for pattern, name in self._patterns:
            anchor = name if pattern.fullmatch(stream) else anchor
        return zlib.crc32(anchor.encode()) % self._count

    def of_input(self, name: str) -> int:
        """The same for what a stage takes, which may be another stage's results."""
        return self.of(min(self._sensors(name, "")))

    def _sensors(self, name: str, reader: str) -> set[str]:
        """The sensors' streams, by name or pattern, that lie behind what a stage reads."""
        if (stage := self._graph.producer(name, reader)) is None:
            return {name}
        task, rest = self._tasks[stage], name.partition("/")[2]
        inputs = task.ring[:1] or (task.streams if rest.startswith("*") else (rest,))
        return {sensor for each in inputs for sensor in self._sensors(each, stage)}

    def _meetings(self, stage: str) -> Iterator[set[str]]:
        """Each set of sensors that a stage needs in one place."""
        task = self._tasks[stage]
        if task.ring:
            yield {sensor for name in task.ring for sensor in self._sensors(name, stage)}
        for pattern in () if task.ring else task.streams:
            stream = pattern.replace("*", _ANY)
            sides = (self._sensors(side, stage) for side in task.side_streams(stream))
            others = set[str]().union(*sides) - self._sensors(stream, stage)
            if unplaced := [name for name in others if _ANY in name or "*" in name]:
                raise InputError(
                    f"stage {stage}: a cluster can't keep each of {pattern!r} with its own "
                    f"{min(unplaced).replace(_ANY, '*')!r}; name the stage's streams in full"
                )
            if others:
                yield others | self._sensors(pattern, stage)


def _overlap(some: set[str], others: set[str]) -> bool:
    """Whether a stream could be among both sets of names and patterns."""
    pairs = [(a, b) for a in some if "*" in a for b in others]
    pairs += [(a, b) for a in others if "*" in a for b in some if "*" not in b]
    return bool(some & others) or any(share_a_name(*pair) for pair in pairs)


def digest_of(tasks: Mapping[str, Task]) -> str:
    """Tells whether two workers, or a worker and a checkpoint, have the same stages."""
    settings = [(name, task.model_dump_json()) for name, task in tasks.items()]
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]


def shared_feed(source: SourceSettings) -> str | None:
    """The name of a feed that every worker receives in full; None if each gets its own messages."""
    keys = dict(source)
    divided = {topic.startswith("$share/") for topic in keys.get("topics", ())}
    if len(divided) > 1:
        raise InputError("in a cluster, $share/ topics need a source to themselves")
    if divided == {False}:
        host = keys["host"]
    elif (address := keys.get("connect")) and keys.get("socket") != "pull":
        host = None if "ipc://" in address else urlsplit(f"//{address.split('//')[-1]}").hostname
    else:
        return None
    machine = socket.gethostname() if host is None or is_loopback(host) else ""
    reading = [keys.get(key) for key in ("stream", "fields")]
    return hashlib.sha256(repr((machine, source.describe(), reading)).encode()).hexdigest()[:16]
