"""Positions for samples that bring no time or number, from when they arrive."""

import secrets
from collections import deque

_STEPS = 9
_SHORTEST = 0.005
"""Samples that come faster than this are not in real time, or are too fast to judge."""
_SLACK = 0.25
"""Seconds by which a port or a network may delay a sample, and it is still no gap."""


class Pacer:
    """One stream's count. A silence is a gap, less the samples that come together to end it."""

    __slots__ = ("_last", "_steps", "run", "seq")

    def __init__(self, *, is_live: bool = True) -> None:
        self.seq, self.run = 0, 1 + secrets.randbits(31) if is_live else None
        self._last: float | None = None
        self._steps: deque[float] = deque(maxlen=_STEPS)

    def count(self, samples: int, follows: bool = True) -> tuple[int, int | None]:
        """The number of the first of these samples, and their run.

        Unless they follow on from the last on one connection, a waveform starts a new run.
        """
        if self.run is not None and not follows:
            self.run += 1
        self.seq += samples
        return self.seq - samples, self.run

    def skip_silence(self, samples: int, arrival: float) -> float:
        """Before samples that came together are counted. Gives the time between them."""
        last, self._last = self._last, arrival
        if last is None or arrival == last:
            return 0.0
        steps, step = self._steps, (arrival - last) / samples
        usual = sorted(steps)[(len(steps) - 1) // 2] if len(steps) >= 3 else 0.0
        steps.append(step)
        if usual >= _SHORTEST and (silence := (step - usual) * samples) > max(0.75 * usual, _SLACK):
            self.seq += round(silence / usual)
        return min(step, usual)
