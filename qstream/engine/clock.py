"""Each stream's clock: its rate, and whether a frame follows a gap, is late, or is a repeat.

A stream is followed by `seq` where it has one, and otherwise by its times.
"""

import math
from typing import Any

import numpy as np

from qstream.core.arrays import Array, Floats
from qstream.core.batch import EACH_TIME, FIRST_TIME, NO_TIMES, POSITIONS
from qstream.core.compiler import compiled, kernel
from qstream.engine.arrivals import BACKLOG, LAG, UPLOADS, count_arrival, detect_uploads, judge_age
from qstream.toolkit.task import RESTART

_STEPS = 9
RATE = [
    ("anchor_time", np.float64),
    ("anchor_position", np.int64),
    ("step_count", np.int64),
    ("recent_steps", np.float64, (_STEPS,)),
    ("dt_estimate", np.float64),
    ("dt_settled", np.float64),
    ("doubts", np.int64),
]
"""Fields of a stream's record. `dt_estimate` is the median, and `dt_settled` the value that it
settled on, which then stays put, since a task's layout may depend on it."""

_SHORTEST = 0.005
"""A waveform's frequency is only as good as its rate, so a fast stream must state it."""
_DOUBTS_TO_CHANGE = 64

PAGE, MOST_PAGES = 2**12, 64
"""A stream remembers a hash of the position and content of each recent sample, in pages."""
ORDER = np.dtype(
    [
        ("next_seq", np.int64),  # −1 before the first frame.
        ("run", np.int64),
        ("run_start", np.int64),
        ("last_time", np.float64),  # NaN if the last frame had none.
        # The steps between frames that have no `seq`: their count, mean and mean deviation.
        ("steps", np.int64),
        ("interval", np.float64),
        ("jitter", np.float64),
        ("hold_off", np.int64),  # Frames to go before a poor clock may reveal a gap again.
        ("unconfirmed", np.int64),  # Whether no frame has followed on from the last jump ahead.
        ("late_frames", np.int64),  # In a row.
        ("advanced", np.float64),  # When a frame last brought anything new.
        ("disorder", np.float64),  # The recent share of frames that were out of order.
        ("samples", np.int64),
        *RATE,
        *UPLOADS,
        *LAG,
        ("unsaved", np.int64),
        ("remembered", np.int64),
        ("pages", np.int32, (MOST_PAGES,)),
    ]
)

LATEST_TIME = 1e11
"""A time beyond the year 5000 is in another unit, or wrong."""
LONGEST_GAP = 10**9
"""A longer jump is a wrong number, not a loss."""
_LONGEST_INTERVAL = 1e9
WRONG_TIMES, ERRATIC = 2, 4
"""The bits of a segment's `flags`."""
FEW = 3
"""Fewer samples in a row than this give no median, and so no measured value, by themselves."""
_MOST_DISORDER = 0.35
"""Beyond this, a stream's positions can't be those of one sensor at its stated rate."""
_MISSED = 1
"""In place of the hash of a sample in a gap."""
_LATE_FRAMES = 8
"""So many in a row may show that it was the jump ahead that was wrong."""
_STEPS_TO_LEARN = 8


@compiled
def measure_rate(rate: Any, t: float, position: int) -> None:
    """Take a sample's time. Samples that share one, as under a coarse clock, share its step."""
    if t == rate.anchor_time:
        return
    elapsed, samples = t - rate.anchor_time, position - rate.anchor_position
    rate.anchor_time, rate.anchor_position = t, position
    if not (elapsed > 0 and samples > 0):
        return
    steps, step = rate.recent_steps, elapsed / samples
    regular = abs(step - steps[(rate.step_count - 1) % _STEPS]) <= 0.01 * step
    steps[rate.step_count % _STEPS] = step
    rate.step_count += 1
    rate.dt_estimate = _lower_median(steps, min(rate.step_count, _STEPS))

    if rate.dt_settled:
        differs = abs(rate.dt_estimate - rate.dt_settled) > 0.2 * rate.dt_settled
        rate.doubts = rate.doubts + 1 if differs else 0
        settled = rate.doubts >= _DOUBTS_TO_CHANGE
    else:
        settled = regular or rate.step_count >= _STEPS
    if settled and rate.dt_estimate >= _SHORTEST:
        rate.dt_settled, rate.doubts = _rounded(rate.dt_estimate), 0


@compiled
def _lower_median(values: Any, count: int) -> float:
    median = math.inf
    for i in range(count):
        at_most = 0
        for k in range(count):
            at_most += values[k] <= values[i]
        if 2 * at_most >= count:
            median = min(median, values[i])
    return median


@compiled
def _rounded(interval: float) -> float:
    """To one digit if that is within 2%, so that like sensors agree; otherwise to three."""
    unit = 10.0 ** math.floor(math.log10(interval))
    digits = round(100 * interval / unit)
    first = 100 * round(digits / 100)
    return float((first if abs(digits - first) <= 0.02 * first else digits) * unit / 100)


@kernel
def place(
    segments: Array,
    words: Array,
    t: Floats,
    orders: Array,
    counters: Array,
    hashes: Array,
    default_dt: float,
    live: bool,
) -> None:
    """Give each segment its times, `seq` and `gap`, and cut from it what is repeated or late.

    `words` are the bits of the main field. With none, the frames are only counted. A sample
    with no time takes that of its arrival if `live`, and otherwise its position.
    """
    for segment in segments:
        order, counts, now = orders[segment.member], counters[segment.member], segment.arrival
        if not 0.0 < segment.dt <= _LONGEST_INTERVAL:
            segment.dt = default_dt
        if segment.stamps == NO_TIMES and not live:
            segment.stamps = POSITIONS
        silence = count_arrival(counts, segment.count, segment.count * segment.dt, now)
        order.unsaved = 1
        wrong_times = _fill_times(segment, t, order.samples)
        if words.shape[1]:
            counts.events_clock_jump += wrong_times
            _place(segment, words, t, order, counts, hashes)
        is_erratic = order.disorder > _MOST_DISORDER
        segment["flags"] &= BACKLOG
        segment["flags"] |= (WRONG_TIMES if wrong_times else 0) | (ERRATIC if is_erratic else 0)
        if (
            live
            and segment.stamps > NO_TIMES
            and segment.run >= 0
            and segment.first + segment.count
        ):
            segment["flags"] |= judge_age(order, t[segment.first + segment.count - 1], now)
        segment.dt_estimate = segment.dt or order.dt_estimate
        segment.dt_settled = order.dt_settled if segment.stamps > NO_TIMES else 0.0
        span = segment.count * segment.dt_estimate
        segment.upload_interval = detect_uploads(order, silence, span, now)


@compiled
def _fill_times(segment: Any, t: Floats, samples: int) -> bool:
    """Write each row's time: its own, or else what stands in. Says if its own were wrong."""
    first, count, wrong = segment.first, segment.count, False
    if segment.stamps > NO_TIMES:
        for n in range(count):
            if segment.stamps == FIRST_TIME:
                t[first + n] = segment.t + n * segment.dt
            wrong |= not abs(t[first + n]) < LATEST_TIME
    if segment.stamps == POSITIONS:
        for n in range(count):
            t[first + n] = ((segment.seq if segment.seq >= 0 else samples) + n) * (
                segment.dt or 1.0
            )
    elif wrong or segment.stamps == NO_TIMES:
        segment.stamps = NO_TIMES
        start = segment.arrival - (count - 1) * segment.dt
        for n in range(count):
            t[first + n] = start + n * segment.dt
    return wrong


@compiled
def _place(segment: Any, words: Array, t: Floats, order: Any, counts: Any, hashes: Array) -> None:
    head, numbered = order.next_seq, segment.seq >= 0
    segment.numbered = numbered
    by_time = not numbered and segment.stamps > NO_TIMES
    gap = seen = 0
    if head < 0 or segment.run != order.run:
        gap, order.run, order.last_time = (0 if head < 0 else RESTART), segment.run, math.nan
    elif segment.seq < head if numbered else by_time and t[segment.first] <= order.last_time + 1e-6:
        seen, gap = _look_back(segment, words, t, order, counts, hashes)
        gap = RESTART if numbered and not seen else gap
    elif numbered:
        gap = segment.seq - head if segment.seq - head <= LONGEST_GAP else RESTART
    counts.events_restart += gap == RESTART
    segment.first += seen
    segment.count -= seen
    if segment.count:
        gap = _follow_clock(segment, t, order, counts, gap, numbered)
        segment.seq = segment.seq + seen if numbered else max(head, 0) + gap % RESTART
        segment.gap = gap
        _advance(segment, words, t, order, counts, hashes, numbered)
    elif numbered:
        segment.seq += seen
    back = segment.late > 0 or gap == RESTART
    scattered = gap > 0 and segment.count < FEW  # A logger that skips each night is in order.
    order.disorder += ((1.0 if back else 0.4 if scattered else 0.0) - order.disorder) / 8


@compiled
def _look_back(
    segment: Any, words: Array, t: Floats, order: Any, counts: Any, hashes: Array
) -> tuple[int, int]:
    """The count of first rows that are repeats or lie in a recent gap; or a new run's gap."""
    head, first, seq = order.next_seq, segment.first, segment.seq
    by_time = seq < 0
    if by_time:
        seq = _locate(segment, words, t, order, hashes)
        if seq < 0:
            return 0, 0
    oldest, seen, late = head - order.remembered, min(segment.count, head - seq), 0
    if seq + seen <= oldest:
        return 0, 0
    for n in range(max(oldest - seq, 0), seen):
        known = hashes[_cell(order, seq + n)]
        if known == _MISSED and seq + n >= order.run_start:
            late += 1
        elif known != _hash(words, first + n, t, seq + n, by_time):
            if not by_time:
                return 0, 0
            seen = n
            break
    if late:
        order.late_frames += 1
        stalled = segment.arrival - order.advanced > max(2.0, 3 * counts.interval)
        newer = segment.stamps > NO_TIMES and t[first] > order.last_time
        if newer or (order.late_frames > _LATE_FRAMES and (order.unconfirmed or stalled)):
            return 0, RESTART
        for n in range(max(oldest - seq, 0), seen):
            hashes[_cell(order, seq + n)] = _hash(words, first + n, t, seq + n, by_time)
        segment.late = seen
        counts.events_late += 1
        counts.dropped_late += late
    counts.dropped_repeat += seen - late
    if by_time and seen == segment.count:
        segment.seq = seq + seen
    return seen, 0


@compiled
def _locate(segment: Any, words: Array, t: Floats, order: Any, hashes: Array) -> int:
    """The position of a frame that is no newer than the last: by its hash, or else in a gap."""
    head, first = order.next_seq, segment.first
    wanted = _hash(words, first, t, 0, True)
    for seq in range(head - 1, max(head - order.remembered, 0) - 1, -1):
        if hashes[_cell(order, seq)] == wanted:
            return seq
    dt = segment.dt or order.interval
    back = (order.last_time - t[first]) / dt + 0.5 if dt > 0 else math.inf
    return int(head - 1 - int(back)) if back < order.remembered - 1 else -1


@compiled
def _follow_clock(
    segment: Any, t: Floats, order: Any, counts: Any, gap: int, numbered: bool
) -> int:
    """Count jumps of the clock. Only where there is no `seq` do they change the gap."""
    first, last = t[segment.first], t[segment.first + segment.count - 1]
    step = first - order.last_time
    order.last_time = math.nan if segment.stamps <= NO_TIMES else last
    if segment.stamps <= NO_TIMES or math.isnan(step) or gap == RESTART:
        return gap
    learned = order.steps >= _STEPS_TO_LEARN and (segment.count == 1 or last > first)
    dt = segment.dt or (max(order.interval, 0.0) if learned else 0.0)
    delay, tolerance = step - (gap + 1) * dt, max(1.0, 10 * dt)
    if numbered:
        counts.events_clock_jump += delay < -tolerance or (dt > 0 and delay > tolerance)
        return gap
    if step < -tolerance or (dt > 0 and delay > LONGEST_GAP * dt):
        counts.events_clock_jump += 1
        return RESTART

    # A clock that stands still is too coarse to show gaps, and will do so again.
    order.hold_off = max(order.hold_off - 1, 0 if step > 0 else 1000 if step == 0 else 32)
    if dt > 0 and not order.hold_off and delay > max(0.9 * dt, 8 * order.jitter):
        gap = round(delay / dt)
        step = 2 * dt  # Enough that a lasting change of rate is learned.
    order.steps += 1
    rate = 1 / min(order.steps, 64)
    order.interval += rate * (step - order.interval)
    order.jitter += rate * (abs(step - (segment.dt or order.interval)) - order.jitter)
    return gap


@compiled
def _advance(
    segment: Any, words: Array, t: Floats, order: Any, counts: Any, hashes: Array, numbered: bool
) -> None:
    """Move the stream's head past these rows, and remember them and the gap before them."""
    first, count, seq, gap = segment.first, segment.count, segment.seq, segment.gap
    if gap == RESTART or order.next_seq < 0:
        order.run_start, order.anchor_time = seq, math.nan
    elif gap:
        counts.events_gap += 1
        counts.lost += gap
        for missed in range(seq - min(gap, order.remembered), seq):
            hashes[_cell(order, missed)] = _MISSED
    by_time = not numbered and segment.stamps > NO_TIMES
    for n in range(max(count - order.remembered, 0), count):
        hashes[_cell(order, seq + n)] = _hash(words, first + n, t, seq + n, by_time)
    for n in range(0 if segment.dt else count if segment.stamps == EACH_TIME else 1):
        measure_rate(order, t[first + n], (seq if numbered else order.samples) + n)
    order.next_seq, order.unconfirmed, order.late_frames = seq + count, gap > 0, 0
    order.samples += count
    order.advanced = segment.arrival


@compiled
def _cell(order: Any, seq: int) -> tuple[int, int]:
    at = seq & (order.remembered - 1)
    return int(order.pages[at // PAGE]), at & (PAGE - 1)


@compiled
def _hash(words: Array, row: int, t: Floats, seq: int, by_time: bool) -> Any:
    """Fibonacci hashing of a sample with its time, or else with its `seq`."""
    golden, half = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
    position = np.int64(t[row] * 1e4 + 0.5) if by_time else np.int64(seq)
    mixed = np.uint64(position) * golden + golden
    for k in range(words.shape[1]):
        mixed = (mixed ^ (mixed >> half) ^ words[row, k]) * golden
    return np.uint32(((mixed ^ (mixed >> half)) * golden) >> half)
