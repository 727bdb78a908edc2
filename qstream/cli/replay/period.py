"""`--from` and `--to`: the part of a recording that a replay reports on."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime

import numpy as np

from qstream.cli.clock import Clock
from qstream.errors import InputError
from qstream.formats.zones import parse_zone
from qstream.frame import Frame


def read_time(option: str, text: str | None, clock: Clock, zone: str | None) -> float:
    """A date in the zone of the recording's own stamps; or seconds or samples, if it has none."""
    if text is None:
        return -math.inf if option == "--from" else math.inf
    with suppress(ValueError):
        if clock is not Clock.DATES:
            return float(text)
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or parse_zone(zone or "UTC")).timestamp()
    wanted = "a time like 2024-05-14 or 2024-05-14T09:30" if clock is Clock.DATES else "a number"
    raise InputError(f"{option} takes {wanted} for this recording, got {text!r}")


def between(frames: Iterable[Frame], start: float, stop: float, interval: float) -> Iterator[Frame]:
    """The samples from `start` up to `stop`. Those with no times are `interval` apart."""
    for frame in frames:
        if (start, stop) != (-math.inf, math.inf):
            positions = (frame.seq or 0) + np.arange(len(frame))
            t = positions * (frame.dt or interval) if frame.t is None else frame.times()
            frame = frame.cut(*np.searchsorted(t, [start - 1e-6, stop - 1e-6]).tolist())
        if len(frame):
            yield frame
