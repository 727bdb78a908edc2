"""Positions and times for samples that bring neither, from when they arrive."""

import secrets
import statistics
from collections import deque

from qstream.frame import Frame

_STEPS = 9
_SHORTEST = 0.005
"""Samples that come faster than this are not in real time, or are too fast to judge."""
_SLACK = 0.25
"""Seconds by which a port or a network may delay a sample, and it is still no gap."""


class Pacer:
    """One stream's count. A silence is a gap, less the samples that come together to end it."""

    def __init__(self, seq: int = 0, *, is_live: bool = True) -> None:
        self.seq, self._is_live = seq, is_live
        self._run = secrets.randbits(31) if is_live else None
        self._last: float | None = None
        self._steps: deque[float] = deque(maxlen=_STEPS)

    def place(self, frames: list[Frame], arrival: float, t: float, *, follows: bool) -> None:
        """Number frames that came together: at `arrival` on a steady clock, and Unix time `t`.

        Unless they follow on from the last on one connection, a waveform starts a new run.
        """
        if self._is_live and frames[0].dt is None:
            step = self._skip_silence(len(frames), arrival)
            for ahead, frame in enumerate(reversed(frames)):
                frame.t = t - ahead * step if frame.t is None else frame.t
        elif self._run is not None and not follows:
            self._run += 1
        for frame in frames:
            frame.seq, frame.run = self.seq, self._run
            self.seq += len(frame)

    def _skip_silence(self, count: int, arrival: float) -> float:
        """Gives the time between these samples."""
        last, self._last = self._last, arrival
        if last is None:
            return 0.0
        step = (arrival - last) / count
        usual = statistics.median_low(self._steps) if len(self._steps) >= 3 else 0.0
        self._steps.append(step)
        if usual < _SHORTEST:
            return min(step, usual)
        if (silence := (step - usual) * count) > max(0.75 * usual, _SLACK):
            self.seq += round(silence / usual)
        return min(step, usual)
