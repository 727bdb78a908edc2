"""What a daemon and its notifier say to each other, over a socket that only they hold."""

import asyncio
import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from qstream.alarms.state import AlarmName, AlarmState

LAST_WORD_SECONDS = 10.0
"""The notifier exits within this time of the daemon's end."""
_LENGTH_BYTES = 4


class CommandSetup(NamedTuple):
    alarms: re.Pattern[str]
    command: tuple[str, ...]
    timeout: float
    repeat: float | None


class NotifySetup(NamedTuple):
    alarms: re.Pattern[str]
    urls: tuple[str, ...]
    summary: float


class Setup(NamedTuple):
    """From the daemon: first of all, and after a reload."""

    sinks: dict[str, CommandSetup | NotifySetup]
    folder: Path | None
    identity: str
    """The same for a daemon and for one that replaces it."""
    patience: float
    """The seconds without a `StatusReport` after which the daemon has stopped answering."""
    log_format: str
    log_level: str


class StatusReport(NamedTuple):
    """From the daemon: at each change, and several times a second."""

    changes: list[AlarmState | AlarmName]
    """A bare name is that of an alarm which is no longer this daemon's."""
    is_working: bool
    faults: dict[str, str]
    """What is wrong with the daemon itself, by subject."""
    takeovers: int
    """How often a worker has taken streams whose last owner could not hand them over."""


@dataclass(slots=True)
class Counts:
    """The notifier's answer to a `StatusReport`, for each sink: the counts since its last."""

    connected: bool = True
    messages: int = 0
    missed: int = 0


def send(writer: asyncio.StreamWriter, message: Setup | StatusReport | dict[str, Counts]) -> None:
    if not writer.is_closing():
        data = pickle.dumps(message)
        writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)


async def receive(reader: asyncio.StreamReader) -> Any:
    """The next message, or None once the other side has gone."""
    try:
        length = int.from_bytes(await reader.readexactly(_LENGTH_BYTES))
        return pickle.loads(await reader.readexactly(length))
    except (EOFError, ConnectionError):
        return None
