"""An alarm's state in a person's terms: what, where, the value, the limit and the time."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import PrivateAttr

from qstream.frame import Frame
from qstream.pipeline.alarms import PAST, STATUS
from qstream.pipeline.results import Results
from qstream.pipeline.snapshot import RING
from qstream.settings import share_a_name
from qstream.stages.settings import read_level
from qstream.stages.task import Task
from qstream.transports.link import Context, SinkSettings

_UNIT = re.compile(r"[-+]?[\d.]+(?:e[-+]?\d+)?\s*(.*)", re.IGNORECASE)
# The value is the worse of the forecast and what was measured, so the words must fit both.
_GUST_FIELDS = {"upper": "gusts up to", "forecast": "peak gust"}
_WIND_FIELDS = {"speed_upper": "speed up to"}


class Rule(NamedTuple):
    """An alarm's level, in the unit that its user wrote."""

    watches: str = "value"
    side: str = ""
    limit: float = math.nan
    unit: str = ""
    scale: float = 1.0

    @classmethod
    def of(cls, task: Task, name: str) -> "Rule":
        alarm = task.alarms[name]
        own = task.evidence(alarm).unit
        written = _UNIT.fullmatch(alarm.level.strip()) if isinstance(alarm.level, str) else None
        unit = (written and written[1]) or own or ""
        scale, field = read_level(f"1 {unit}", own), alarm.field or task.alarm_field
        words = {"gust": _GUST_FIELDS, "wind": _WIND_FIELDS}.get(getattr(task, "target", ""), {})
        return cls(words.get(field, field), alarm.side, alarm.levels(own)[0] / scale, unit, scale)


Rules = dict[str, dict[str, Rule]]
"""By stage and alarm."""


def rules_of(stages: Mapping[str, Task]) -> Rules:
    return {
        stage: {name: Rule.of(task, name) for name in task.alarms} for stage, task in stages.items()
    }


def split_name(name: str, rules: Rules) -> tuple[str, str, str]:
    """The stage, stream and alarm in `<stage>/<stream>/alarms/<alarm>`."""
    stage, _, rest = name.partition("/")
    known = (alarm for alarm in rules.get(stage, ()) if rest.endswith(f"/alarms/{alarm}"))
    alarm = next(known, rest.rpartition("/alarms/")[2])
    return stage, rest.removesuffix(f"/alarms/{alarm}"), alarm


class Notice(NamedTuple):
    stage: str
    stream: str
    alarm: str
    status: str
    reason: str
    value: float
    """In the rule's unit."""
    t: float
    rule: Rule

    @classmethod
    def of(cls, event: Frame, rules: Rules) -> "Notice":
        stage, stream, alarm = split_name(event.stream, rules)
        rule = rules.get(stage, {}).get(alarm, Rule())
        state, value, reason = (event.fields[key][0] for key in ("state", "value", "reason"))
        said = STATUS[int(state)], (event.words or {})["reason"][int(reason)]
        t = float(event.times()[0])
        return cls(stage, stream, alarm, *said, float(value) / rule.scale, t, rule)

    @property
    def title(self) -> str:
        return _one_line(f"{self.alarm} is {self.status} at {self.stream}")

    @property
    def text(self) -> str:
        """Whole without the title, which some services leave out."""
        rule, unit = self.rule, f" {self.rule.unit}".rstrip()
        if self.status == "unknown":
            finding = f"{self.reason}, so it can't warn you"
        else:
            digits = next(
                (n for n in range(3, 9) if f"{self.value:.{n}g}" != f"{rule.limit:.{n}g}"), 3
            )
            finding = f"{rule.watches} {float(f'{self.value:.{digits}g}'):.10g}{unit}"
        limit = f" (alarm {rule.side} {rule.limit:g}{unit})" if rule.side else ""
        return _one_line(f"{self.title}: {finding}{limit}, {local_time(self.t)}.")


def local_time(t: float) -> str:
    return f"{datetime.fromtimestamp(max(t, 0), UTC).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _one_line(text: str) -> str:
    """A name can't start a line of its own, nor a header."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


class AlarmSink(SinkSettings):
    """A sink that takes only alarms."""

    _rules: Rules = PrivateAttr(default={})

    def attach(self, context: Context) -> None:
        if self.every:
            raise ValueError("every is for rows, and this sink takes only alarms")
        self._rules = rules_of(context.stages)
        if not any(self._rules.values()):
            raise ValueError("no stage has an alarm; add a table such as [stages.NAME.alarms.high]")
        names = [
            f"{stage}/{stream}/alarms/{alarm}"
            for stage, task in context.stages.items()
            for stream in ((RING,) if task.ring else task.streams)
            for alarm in task.alarms
        ]
        for pattern in self.streams:
            if not any(share_a_name(pattern, name) for name in names):
                raise ValueError(f"streams: {pattern!r} matches no alarm; one is {names[0]!r}")

    def select(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        if isinstance(frames, Results):  # Without making a frame of every row.
            frames = [event.frame for event in frames.events]
        return [frame for frame in frames if frame.is_alarm and not _is_past(frame)]


def _is_past(states: Frame) -> bool:
    """Whether these are from a backlog, and nobody should act on them."""
    return bool(len(states) and states.fields["expires"][-1] == PAST)
