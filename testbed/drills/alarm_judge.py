"""The alarm drill's own record of the weather and the faults, and its verdict on the readers.

All times are on the monotonic clock.
"""

import enum
import itertools
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from testbed.drills.alarm_listeners import Kind, Mqtt, Reader
from testbed.readers import INTERVAL

GROUP = "site"


class Weather(enum.Enum):
    """The value is the state that it calls for. The gravest is first."""

    STORM = "raised"
    DEAD = "unknown"
    CALM = "cleared"


class Cause(enum.Enum):
    STORM = "a storm"
    SILENCE = "a sensor's death"
    SIGTERM = "SIGTERM"
    CRASH = "a crash"
    FREEZE = "a freeze"
    BROKER = "the broker's death"
    NATS = "NATS's death"
    WORKER = "a worker's failure"


_CATCH_UP = {Cause.FREEZE: 0.5, Cause.NATS: 5.0}
"""The seconds from a fault's end until the samples that waited for it have been read."""


class Sensor(NamedTuple):
    hold: float
    stale: float

    def delay(self, cause: Cause, kind: Kind) -> float:
        """The table in docs/guarantees.md: how long a reader may still say `cleared`."""
        hold, stale = self
        silence = stale + 2, stale, stale + 5
        return {
            Cause.STORM: (hold + 2, hold + 1, hold + 5),
            Cause.SILENCE: silence,
            Cause.NATS: silence,
            Cause.WORKER: silence,
            Cause.SIGTERM: (2, 2, 2),
            Cause.CRASH: (2, stale, 2),
            Cause.FREEZE: (12, stale, 15),
            Cause.BROKER: silence,
        }[cause][kind]


class Fault(NamedTuple):
    cause: Cause
    began: float
    ended: float


class Ban(NamedTuple):
    """No reader of one kind may say `cleared` from `delay` after a cause began, until `ended`."""

    cause: Cause
    began: float
    delay: float
    ended: float


@dataclass
class Verdict:
    counts: Counter[str] = field(default_factory=Counter)
    wrong: list[str] = field(default_factory=list)
    longest: dict[tuple[str, str], float] = field(default_factory=dict)
    """By cause and reader, the largest share of its delay for which it still said `cleared`."""

    def __add__(self, other: "Verdict") -> "Verdict":
        longest = dict(sorted([*self.longest.items(), *other.longest.items()]))
        return Verdict(self.counts + other.counts, self.wrong + other.wrong, longest)

    def __str__(self) -> str:
        counts = ", ".join(f"{name}: {count}" for name, count in self.counts.items())
        lines = [counts, "The largest share of the manual's delay that a reader took, after"]
        for cause, rows in itertools.groupby(self.longest.items(), key=lambda row: row[0][0]):
            lines.append(f"  {cause}: " + ", ".join(f"{key[1]} {n:.2f}" for key, n in rows))
        return "\n".join([*lines, *self.wrong, f"{len(self.wrong)} wrong"])


class Record:
    def __init__(self, sensors: Mapping[str, Sensor], *, has_group: bool) -> None:
        self.has_group, self._sensors = has_group, sensors
        """Whether `GROUP` is an alarm, with every sensor for a member."""
        self.faults: list[Fault] = []
        self._weather = {name: [(time.monotonic(), Weather.CALM)] for name in sensors}

    def note_weather(self, sensor: str, weather: Weather) -> None:
        """It takes effect when the next sample is sent, or missed."""
        if weather is not self._weather[sensor][-1][1]:
            self._weather[sensor].append((time.monotonic(), weather))

    def truth(self) -> dict[str, str]:
        now = {name: changes[-1][1] for name, changes in self._weather.items()}
        if self.has_group:
            now[GROUP] = min(now.values(), key=list(Weather).index)
        return {name: weather.value for name, weather in now.items()}

    def judge(self, readers: Sequence[Reader]) -> Verdict:
        verdict, boot = Verdict(), time.time() - time.monotonic()
        for reader, name in itertools.product(readers, self.truth()):
            verdict.counts["states heard"] += len(reader.words[name])
            spans = list(reader.cleared_spans(name))
            for ban in self._bans(name, reader):
                said = [min(end, ban.ended) for at, end in spans if at < ban.ended]
                if (taken := max(said, default=-math.inf) - ban.began) > ban.delay:
                    since = time.strftime("%T", time.gmtime(ban.began + boot))
                    verdict.wrong.append(
                        f"{reader.name} says {name} is cleared {taken:.2f} s after "
                        f"{ban.cause.value} at {since} UTC, where {ban.delay:g} s are allowed"
                    )
                if ban.delay:
                    verdict += Verdict(longest={(ban.cause.value, reader.name): taken / ban.delay})
        verdict.wrong += [each for reader in readers for each in reader.contradictions]
        return verdict

    def _bans(self, name: str, reader: Reader) -> Iterator[Ban]:
        for member in self._sensors if name == GROUP else [name]:
            yield from self._bans_of_weather(member, reader)
            for cause, began, ended in self.faults:
                # In a calm too, since nothing can know of it.
                if cause in (Cause.SIGTERM, Cause.CRASH, Cause.FREEZE, Cause.NATS):
                    yield Ban(cause, began, self._sensors[member].delay(cause, reader.kind), ended)

    def _bans_of_weather(self, name: str, reader: Reader) -> Iterator[Ban]:
        sensor, changes = self._sensors[name], self._weather[name]
        for index, (changed, weather) in enumerate(changes):
            if weather is Weather.CALM:
                continue
            calms = (at for at, later in changes[index:] if later is Weather.CALM)
            began, ended = changed + INTERVAL, next(calms, time.monotonic())
            cause = Cause.STORM if weather is Weather.STORM else Cause.SILENCE
            ban = Ban(cause, began, sensor.delay(cause, reader.kind), ended)
            for fault in self.faults:
                if fault.cause is not Cause.BROKER or isinstance(reader, Mqtt):
                    ban = _extended(ban, fault, sensor.delay(fault.cause, reader.kind))
            yield ban


def _extended(ban: Ban, fault: Fault, delay: float) -> Ban:
    """A fault that came before the reader had to know has a delay of its own."""
    due = ban.began + ban.delay
    if ban.cause is Cause.SILENCE and fault.began < ban.began < fault.ended:
        # The sensor's last samples may have waited, and count from when they are read.
        return ban._replace(
            began=max(ban.began, fault.ended + _CATCH_UP.get(fault.cause, -math.inf))
        )
    if fault.began < due < fault.began + delay and ban.began < fault.ended + INTERVAL:
        return Ban(fault.cause, fault.began, delay, ban.ended)
    return ban
