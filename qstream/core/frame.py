"""The one data type that crosses layers."""

from dataclasses import dataclass, replace

import numpy as np

from qstream.core.arrays import Array, Floats


@dataclass(slots=True, eq=False)
class Frame:
    """A run of consecutive samples of one stream. Several stages may read it, so none changes it.

    Every field has time on its first axis, and the same length. Samples are C-contiguous float64
    or complex128, with NaN where a value is missing; results also hold integers.
    """

    stream: str
    fields: dict[str, Array]
    seq: int | None = None
    """Index of the first sample."""
    t: float | Floats | None = None
    """Unix time of the first sample, or of each."""
    dt: float | None = None
    """Seconds between samples."""
    run: str | int | None = None
    """Changes when the producer restarts."""
    truth: dict[str, Array] | None = None
    """A simulator's true weights."""
    is_event: bool = False
    """Whether its rows are events, of which none may be thinned out."""
    is_alarm: bool = False
    """Whether those events are an alarm's states, so that the newest is the present one."""
    words: dict[str, tuple[str, ...]] | None = None
    """For a field of codes, the word that each stands for in JSON and CSV."""

    def __len__(self) -> int:
        for values in self.fields.values():
            return len(values)
        return 0

    def times(self) -> Floats:
        """The time of each sample; NaN if the frame has none."""
        if isinstance(self.t, np.ndarray):
            return self.t
        first = np.nan if self.t is None else self.t
        return first + np.arange(len(self), dtype=np.float64) * (self.dt or 0.0)

    @property
    def can_be_cut(self) -> bool:
        """Whether pieces of it would each know their place in the stream."""
        return self.seq is not None or self.dt is not None or not isinstance(self.t, float)

    def cut(self, start: int, stop: int | None = None) -> "Frame":
        """The samples from `start` (not negative) up to `stop`, without copying them."""
        t = self.t
        if isinstance(t, np.ndarray):
            t = t[start:stop]
        elif t is not None and self.dt is not None:
            t += start * self.dt
        fields = {name: values[start:stop] for name, values in self.fields.items()}
        seq = None if self.seq is None else self.seq + start
        return replace(self, fields=fields, seq=seq, t=t)


def joined(frames: list[Frame]) -> Frame:
    """Consecutive frames of one kind, as one."""
    first = frames[0]
    if len(frames) == 1:
        return first
    fields = {name: np.concatenate([each.fields[name] for each in frames]) for name in first.fields}
    return replace(first, fields=fields, t=np.concatenate([each.times() for each in frames]))
