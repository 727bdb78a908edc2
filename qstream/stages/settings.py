"""The keys that every stage has, whatever its task."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from qstream.reader_options import ReaderOptions
from qstream.settings import LocalPath, Names, Seconds, Section, parse_duration
from qstream.units import size_in

_LEVEL = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(\S*)\s*", re.IGNORECASE)


def read_level(level: float | str, unit: str) -> float:
    """A level in a field's own `unit`.

    >>> round(read_level("40 knots", "m/s"), 2), read_level("2%", "ratio")
    (20.58, 0.02)
    """
    if not isinstance(level, str):
        return level
    if not (match := _LEVEL.fullmatch(level)):
        raise ValueError(f'expected a level such as 15 or "40 knots", got {level!r}')
    return float(match[1]) * size_in(match[2], unit)


def _as_rate(value: object) -> object:
    """A duration is the interval between samples."""
    if isinstance(value, str) and not value.replace(".", "", 1).strip().isdecimal():
        return 1 / seconds if (seconds := parse_duration(value)) else 0.0
    return value


class AlarmSettings(Section):
    """A `[stages.STAGE.alarms.NAME]` table."""

    field: str | None = None
    component: int | None = Field(default=None, ge=0)
    """Which of a field's values to watch, from 0; otherwise the worst of them."""
    above: float | str | None = None
    below: float | str | None = None
    clear: float | str | None = None
    """The level at which a raised alarm clears; otherwise the threshold."""
    hold: Seconds = 0.0
    """How long the threshold must stay crossed before the alarm is raised."""
    clear_hold: Seconds | None = None
    """The same for clearing; otherwise `hold`."""
    stale: Seconds | None = Field(default=None, gt=0)
    """The time without usable evidence after which the state is unknown."""

    @model_validator(mode="after")
    def _check_side(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("an alarm needs either 'above' or 'below'")
        return self

    @property
    def sign(self) -> float:
        return 1.0 if self.below is None else -1.0

    @property
    def side(self) -> str:
        return "above" if self.below is None else "below"

    @property
    def level(self) -> float | str:
        """The threshold as it was written."""
        return next(level for level in (self.above, self.below) if level is not None)

    @property
    def written_unit(self) -> str:
        match = _LEVEL.fullmatch(self.level) if isinstance(self.level, str) else None
        return match[2] if match else ""

    def levels(self, unit: str) -> tuple[float, float]:
        """The threshold and the clearing level, in the field's own `unit`."""
        threshold = read_level(self.level, unit)
        clear = threshold if self.clear is None else read_level(self.clear, unit)
        if self.sign * (clear - threshold) > 0:
            side = "at most 'above'" if self.below is None else "at least 'below'"
            raise ValueError(f"'clear' must be {side} ({threshold:g}), got {clear:g}")
        return threshold, clear


class HistorySettings(ReaderOptions):
    """Recordings to learn from first."""

    files: LocalPath
    """A path, in which `*` stands for any text."""
    stream: str | None = None
    """The live stream that they are of, or a prefix for those of `by`; otherwise any."""


def _as_tables(value: object) -> object:
    listed = value if isinstance(value, list | tuple) else [value]
    return [{"files": each} if isinstance(each, str) else each for each in listed]


class StageSettings(Section):
    """Which streams a stage takes, and its alarms."""

    task: str = ""
    streams: Names = ("*",)
    ring: Names = ()
    """Streams that form one ring, in order. Their fields reach the task as (n, nodes, ...)."""
    align: Literal["time", "seq"] | None = None
    """By default `seq` where frames have one but lack `t` or `dt`, and otherwise time."""
    wait: Seconds = 1.0
    """How long a row waits for a late node of its ring, or for a side stream."""
    rate: Annotated[float, BeforeValidator(_as_rate), Field(gt=0)] | None = None
    """Samples a second, or their interval as a duration, for streams that state no `dt`."""
    history: Annotated[tuple[HistorySettings, ...], BeforeValidator(_as_tables)] = ()
    alarms: dict[str, AlarmSettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_ring(self) -> Self:
        if self.ring and "streams" in self.model_fields_set:
            raise ValueError("give either streams or ring")
        if len(self.ring) == 1 or len(set(self.ring)) < len(self.ring) or "*" in "".join(self.ring):
            raise ValueError("a ring names two or more streams, in full and once each")
        return self
