"""What a stage forecasts: a track for each series at each horizon."""

from enum import IntEnum
from typing import NamedTuple

from qstream.filters import Filter
from qstream.tasks.forecast.measure import PEAK, SPEED, VECTOR

_SERIES = {VECTOR: "vector", SPEED: "speed", PEAK: "peak"}


class Sizes(NamedTuple):
    """A forecast's layout. Lengths are in samples."""

    nodes: int
    ring: bool
    components: int
    horizons: tuple[int, ...]
    window: int
    """Room for three seconds."""
    mean_window: int
    slow: bool
    """Whether the samples are a logger's means, in which a jump is weather."""


class TrackModel(IntEnum):
    """Each but the last is a module of `predictors`."""

    MEAN = 0
    DELAY_LINE = 1
    INCREMENTS = 2
    ANCHORED = 3
    MIXTURE = 4
    REGRESSION = 5
    PERSISTENCE = 6


class Track(NamedTuple):
    """One series at one horizon."""

    series: int
    horizon: int
    size: int
    """The components of a sample. Those of `PEAK` are the last horizon's peak and the gust."""
    model: TrackModel
    filter: Filter | None
    place: int
    """Among the tracks of its model."""
    first: int
    """Where its slots begin, in buffers that hold a horizon of each track."""

    @property
    def name(self) -> str:
        return f"{_SERIES[self.series]}.{self.horizon}"

    @property
    def outputs(self) -> int:
        """The components that are forecast."""
        return self.size if self.series == VECTOR else 1

    @property
    def slots(self) -> slice:
        return slice(self.first, self.first + self.horizon)
