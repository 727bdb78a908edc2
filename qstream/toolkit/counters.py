"""What became of each sample: the flags on results, and the counts that outlive a filter."""

from enum import IntEnum
from typing import Any

import numpy as np

from qstream.core.compiler import compiled


class Flag(IntEnum):
    """The bits of a result's `flag`, which is 0 when all is well."""

    MISSING = 1
    SPIKE = 2
    STUCK = 4
    WARMING_UP = 8
    RESET = 16
    """The filter diverged here, and started again."""
    TRANSIENT = 32
    NO_SIGNAL = 64
    BAD_REFERENCE = 128
    BAD_VANE = 256
    """The direction is missing or stuck; the speed is not affected."""
    NO_GUST = 512
    """The row has a mean speed but no gust. It can raise a gust alarm, but not clear one."""
    MAYBE_CARRIER = 1024
    """An array's mean was removed as a DC offset, but may be a source at 0 Hz."""


DROP_REASONS = ("missing", "spike", "stuck")
NODE_COUNTERS = np.dtype(
    [(name, np.int64) for name in ("given", *DROP_REASONS, "resets", "scored", "held")]
    + [(name, np.float64) for name in ("error", "signal", "recent_error", "recent_signal")]
)
"""One record for each node. The pipeline counts the samples `given`; a task counts those that it
drops, each under one reason, and the rest were used. Of those, the filter learned nothing from the
ones that it `held`."""

RECENT_SAMPLES = 1000


@compiled
def score(counters: Any, squared_error: float, squared_signal: float, samples: int = 1) -> None:
    """Add some samples' mean squared error to a node's record, beside the signal's variance."""
    counters["scored"] += samples
    counters["error"] += samples * squared_error
    counters["signal"] += samples * squared_signal
    rate = min(samples / min(counters["scored"], RECENT_SAMPLES), 1.0)
    counters["recent_error"] = _decay(counters["recent_error"], squared_error, rate)
    counters["recent_signal"] = _decay(counters["recent_signal"], squared_signal, rate)


@compiled
def _decay(mean: float, value: float, rate: float) -> float:
    mean += rate * (value - mean)
    return mean if mean > 1e-290 else 0.0  # Long silence would end in slow, denormal arithmetic.
