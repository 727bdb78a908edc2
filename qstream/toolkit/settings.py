"""The keys that every stage has, whatever its task."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from qstream.core.reader_options import ReaderOptions
from qstream.core.settings import LocalPath, Names, Seconds, Section, parse_duration
from qstream.core.units import size_in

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
    """The field of the results to watch; by default `speed`, `upper` for gusts, `frequency_hz`,
    `sources`, `output` or `error`. A complex field counts by its magnitude."""
    component: int | None = Field(default=None, ge=0)
    """Which of a field's values to watch, from 0; otherwise the worst of them."""
    above: float | str | None = None
    """The threshold: a number in the field's unit, or text such as `"40 knots"` or `"2%"`."""
    below: float | str | None = None
    """The threshold, for an alarm on low values."""
    clear: float | str | None = None
    """The level at which a raised alarm clears; otherwise the threshold."""
    hold: Seconds = 0.0
    """How long the threshold must stay crossed before the alarm is raised."""
    clear_hold: Seconds | None = None
    """How long it must stay back before the alarm clears; otherwise `hold`, and on a
    grid at least three cycles."""
    stale: Seconds | None = Field(default=None, gt=0)
    """The time without usable samples after which the alarm is unknown; by default 30 s, or three
    sampling intervals if longer."""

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
    """The recordings. `*` stands for any text."""
    stream: str | None = None
    """The live stream that they belong to, or a prefix for those of `by`; otherwise any."""


def _as_tables(value: object) -> object:
    listed = value if isinstance(value, list | tuple) else [value]
    return [{"files": each} if isinstance(each, str) else each for each in listed]


class StageSettings(Section):
    """Which streams a stage takes, and its alarms."""

    task: str = ""
    """A built-in task, or your own as `package:Class`."""
    streams: Names = ("*",)
    """The streams to take, by name or pattern. `"beam/*"` takes the results of the stage `beam`;
    `"*"` takes no results."""
    ring: Names = ()
    """In place of `streams`: the streams that form one network, in order. Its results are
    `<stage>/ring`."""
    align: Literal["time", "seq"] | None = None
    """Whether a ring matches samples by `time` or by `seq`. The default is time, unless frames lack
    `t` or `dt`. Time is safer when a node restarts."""
    wait: Seconds = 1.0
    """How long to wait for a late node or input. After that it is skipped until it sends again."""
    rate: Annotated[float, BeforeValidator(_as_rate), Field(gt=0)] | None = None
    """Samples a second, or an interval such as `"10min"`, for streams that send no `dt`. Otherwise
    it is measured from their times, which works up to 200 Hz."""
    history: Annotated[tuple[HistorySettings, ...], BeforeValidator(_as_tables)] = ()
    """Recordings to learn from at each start, for streams with no checkpoint: a path, or a list of
    tables. Their results are not published. Not in a cluster."""
    alarms: dict[str, AlarmSettings] = Field(default_factory=dict)
    """A table for each alarm."""

    @model_validator(mode="after")
    def _check_ring(self) -> Self:
        if self.ring and "streams" in self.model_fields_set:
            raise ValueError("give either streams or ring")
        if len(self.ring) == 1 or len(set(self.ring)) < len(self.ring) or "*" in "".join(self.ring):
            raise ValueError("a ring names two or more streams, in full and once each")
        return self
