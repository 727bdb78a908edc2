"""When a stream was last heard, and how often it is due, by the driver's clock."""

from typing import Any

import numpy as np

from qstream.core.compiler import compiled

UPLOADS = [
    (name, np.float64)
    for name in (
        "upload_began",  # When the first frame of this upload arrived,
        "pause",  # and the silence before that.
        "covered",  # The part of that silence which this upload's samples cover,
        "covered_before",  # and the same for the upload before.
    )
]
"""Fields of a stream's record."""
LAG = [
    ("clock_lag", np.float64),  # By how much its clock is known to be behind.
    ("old_since", np.float64),  # When an old row arrived, or 0,
    ("old_lag", np.float64),  # and by how much that was behind.
]
"""Likewise."""
OLD, SLOW_CLOCK, BACKLOG = 8, 16, 32
"""Bits of a segment's `flags`. The driver sets the last, on what a file held at a start."""
AGE = OLD | BACKLOG
_SHORTEST_PAUSE, _LEAST_UPLOAD_SECONDS = 10.0, 5.0
_DAY = 86400.0
"""More than any wrong time zone."""
EARLIEST_DATE = 1e8
"""Smaller times count from a start, and are no dates."""
_SECONDS_TO_SHOW_PACE = 3.0


@compiled
def count_arrival(counters: Any, samples: int, span: float, now: float) -> float:
    """Count a frame that covers `span` seconds. Gives the time since the last, or 0."""
    silence = step = now - counters.last_seen if counters.received else 0.0
    if counters.interval:
        # One outage must not pass for the usual interval.
        step = 0.75 * counters.interval + 0.25 * min(step, 4 * counters.interval + 1.0)
    counters.interval = max(step, span)
    counters.received += samples
    counters.last_seen = now
    return float(silence)


@compiled
def detect_uploads(clock: Any, silence: float, span: float, now: float) -> float:
    """The interval of a logger that uploads in batches, or 0.

    Its pauses differ from outages in that the samples which follow cover them, twice in a row.
    """
    if silence > _SHORTEST_PAUSE:
        clock.covered_before, clock.covered = clock.covered, 0.0
        clock.pause, clock.upload_began = silence, now
    steady = now - clock.upload_began > clock.pause / 2
    clock.covered = 0.0 if steady else min(clock.covered + span, clock.pause)
    if clock.covered == clock.pause:
        # An upload ends soon after it has caught up. A sensor that goes on had a backlog.
        ends = now + max(_LEAST_UPLOAD_SECONDS, now - clock.upload_began)
        clock.upload_began = min(clock.upload_began, ends - clock.pause / 2)
    return float(min(clock.covered, clock.covered_before))


@compiled
def judge_age(clock: Any, t: float, now: float) -> int:
    """`OLD` for a row that is stamped over a day behind, until such rows come at their own pace.

    That shows a wrong clock, where a backlog would catch up. It gives `SLOW_CLOCK`, once.
    """
    lag = now - t
    if t < EARLIEST_DATE or lag <= _DAY + clock.clock_lag:
        clock.old_since, clock.clock_lag = 0.0, clock.clock_lag * (lag > _DAY)
        return 0
    elapsed = now - clock.old_since
    if clock.old_since and 0 <= elapsed < _SECONDS_TO_SHOW_PACE:
        return OLD
    if clock.old_since and abs(lag - clock.old_lag) <= 0.2 * elapsed:
        clock.old_since, clock.clock_lag = 0.0, lag
        return SLOW_CLOCK
    clock.old_since, clock.old_lag = now, lag
    return OLD
