"""How a recording's times are shown."""

import math
from datetime import datetime
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from qstream.core.arrays import Array, Floats
from qstream.core.errors import InputError
from qstream.decode.options import parse_zone
from qstream.formats.columns import iso_times

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_YEAR = 365 * 86400


class TimeFormat(Enum):
    DATES = "time (UTC)"
    SECONDS = "seconds"
    """The recording has a rate, but no date."""
    SAMPLES = "sample"
    """It has neither, so a sample's number stands for its time."""

    @classmethod
    def starting_at(cls, t: float) -> "TimeFormat":
        if np.isnan(t):
            return cls.SAMPLES
        return cls.DATES if abs(t) > _YEAR else cls.SECONDS

    def write(self, t: float) -> str:
        """One time as text.

        >>> [clock.write(90.0) for clock in TimeFormat]
        ['1970-01-01T00:01:30.000000Z', '90.000 s', 'sample 90']
        """
        if self is TimeFormat.DATES:
            return str(iso_times(np.array([t]))[0])
        return f"{t:.3f} s" if self is TimeFormat.SECONDS else f"sample {t:.0f}"

    def place(self, t: Floats) -> Array:
        """Times as positions on a plot's axis."""
        return (t * 1e6).astype("datetime64[us]") if self is TimeFormat.DATES else t

    def label(self, axes: "Axes") -> None:
        axes.set_xlabel(self.value)


class Since(NamedTuple):
    """A plot's axis in seconds from one instant of a dated recording."""

    origin: float
    name: str

    def place(self, t: Floats) -> Array:
        return t - self.origin

    def label(self, axes: "Axes") -> None:
        when = TimeFormat.DATES.write(self.origin)[:23].replace("T", " ")
        axes.set_xlabel(f"seconds from {self.name}, {when} UTC")


TimeAxis: TypeAlias = TimeFormat | Since


def read_time(option: str, text: str | None, clock: TimeFormat, zone: str | None) -> float:
    """A date in the zone of the recording's own stamps; or seconds or samples, if it has none."""
    if text is None:
        return -math.inf if option == "--from" else math.inf
    try:
        if clock is not TimeFormat.DATES:
            return float(text)
        moment = datetime.fromisoformat(text)
    except ValueError:
        is_date = clock is TimeFormat.DATES
        wanted = "a time like 2024-05-14 or 2024-05-14T09:30" if is_date else "a number"
        raise InputError(f"{option} takes {wanted} here, got {text!r}") from None
    moment = moment.replace(tzinfo=moment.tzinfo or parse_zone(zone or "UTC"))
    if moment.replace(fold=1).timestamp() > moment.timestamp():
        raise InputError(
            f"{option} {text} comes twice in {zone}; add its offset: {moment.isoformat()}"
        )
    return moment.timestamp()
