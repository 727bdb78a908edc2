"""`--from` and `--to`: the part of a recording that a replay reports on."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from qstream.frame import Frame


def between(frames: Iterable[Frame], start: float, stop: float, interval: float) -> Iterator[Frame]:
    """The samples from `start` up to `stop`. Those with no times are `interval` apart."""
    for frame in frames:
        if (start, stop) != (-math.inf, math.inf):
            positions = (frame.seq or 0) + np.arange(len(frame))
            t = positions * (frame.dt or interval) if frame.t is None else frame.times()
            frame = frame.cut(*np.searchsorted(t, [start - 1e-6, stop - 1e-6]).tolist())
        if len(frame):
            yield frame
