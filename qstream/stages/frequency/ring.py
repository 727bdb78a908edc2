"""The compiled loop: each meter's samples in, one shared estimate a cycle out."""

import math
from typing import Any

import numpy as np

from qstream.arrays import Array, Floats
from qstream.compiler import compiled, kernel
from qstream.filters.lanes import LANES, multiply_add, view
from qstream.filters.rows import gather, spread, total
from qstream.stages.counters import Flag, score
from qstream.stages.frequency.meter import SHORTEST_SPAN, TRANSIENT, assess
from qstream.stages.frequency.model import hertz
from qstream.stages.frequency.sequences import describe
from qstream.stages.task import LARGEST_SAMPLE

CLOCK = np.dtype(
    [
        ("samples", np.int64),  # Since the last gap. It places the newest entry of each line.
        ("cycles", np.int64),
        ("phase", np.float64),  # The part of the present cycle that has passed.
        ("hertz", np.float64),  # The last trusted estimate, and its weight 2 cos ω.
        ("h", np.float64),
    ]
)
SAMPLE, DELAY, FLAG, FREQUENCY, ROCOF, METER_FIELDS = range(6)
"""The columns of a row. It was made at a frame's `SAMPLE`, and held `DELAY` seconds before it."""
_MISSING = int(Flag.MISSING)


@kernel
def track(
    voltage: Floats,
    signs: Floats,
    taps: Floats,
    raw: Floats,
    filtered: Floats,
    meters: Array,
    clocks: Array,
    hop: int,
    dt: float,
    longest_span: int,
    tally: Array,
    rows: Floats,
) -> int:
    """Take voltages (n, meters, phases), and return the number of `rows` written.

    The lines `raw` and `filtered` are written backwards and twice over, so that the latest values
    always lie side by side, newest first.
    """
    clock, count = clocks[0], 0
    length, history = len(taps), filtered.shape[2] // 2
    at = -clock["samples"] % length
    until_hop = hop - clock["samples"] % hop
    for n in range(len(voltage)):
        clock["samples"] += 1
        at = (at or length) - 1
        for m in range(len(meters)):
            _take(voltage[n, m], signs[m], raw[m], at, meters[m], tally[m])
        until_hop -= 1
        if until_hop:
            continue

        until_hop = hop
        newest = -(clock["samples"] // hop) % history
        for m in range(len(meters)):
            _filter(taps, raw[m], at, filtered[m], newest, meters[m], clock["h"])
        clock["phase"] += clock["hertz"] * hop * dt
        if clock["phase"] < 1:
            continue

        clock["phase"] -= 1
        clock["cycles"] += 1
        for m in range(len(meters)):
            meter = meters[m]
            clean_hops = (meter["clean"] - length) // hop - 1
            span = min(clean_hops, max(meter["calm"], SHORTEST_SPAN), longest_span)
            if span >= SHORTEST_SPAN:
                assess(meter, raw[m, :, at : at + length], filtered[m, :, newest:], span, hop, dt)
        rows[count, SAMPLE] = n
        _report(meters, voltage.shape[2], clock, length, hop, dt, rows[count])
        count += 1
    return count


@compiled
def _take(sample: Floats, signs: Floats, raw: Floats, at: int, meter: Any, tally: Any) -> None:
    usable = True
    for p in range(len(sample)):
        usable &= abs(sample[p]) <= LARGEST_SAMPLE
    for p in range(len(sample)):
        raw[p, at] = raw[p, at + raw.shape[1] // 2] = signs[p] * sample[p] if usable else math.nan
    if not usable:
        tally["missing"] += 1
        meter["flag"], meter["clean"], meter["span"], meter["error"] = _MISSING, 0, 0, math.nan
        return
    tally["used"] += 1
    meter["clean"] += 1
    if not math.isnan(meter["error"]):
        score(tally, meter["error"], meter["signal"])  # Each hop's error stands for its samples.


@compiled
def _filter(taps: Floats, raw: Floats, at: int, v: Floats, k: int, meter: Any, h: float) -> None:
    """Add the hop `k` to `v`, and note how well `h` predicted it. NaN marks a line not yet full."""
    error = signal = 0.0
    for p in range(len(v)):
        line, sums = view(raw, (p, at), len(taps)), spread(0.0)
        for i in range(0, len(taps), LANES):
            sums = multiply_add(gather(taps, i), gather(line, i), sums)
        value = total(sums)
        v[p, k] = v[p, k + v.shape[1] // 2] = value
        error += (value + v[p, k + 2] - h * v[p, k + 1]) ** 2
        signal += value * value
    meter["error"], meter["signal"] = error, signal
    meter["expected"] += meter["slope"] if signal >= 0 else math.nan
    meter["calm"] += 1
    meter["flagged"] += 1


@compiled
def _report(
    meters: Array, phases: int, clock: Any, length: int, hop: int, dt: float, row: Floats
) -> None:
    flag = _shared_flag(meters)
    span, h, slope = _pool(meters, flag)
    frequency = hertz(h, hop * dt)
    rocof = -slope / (2 * math.pi * (hop * dt) ** 2 * math.sqrt(4 - h * h))
    # The cycle ended a little before this hop. Going back to there spaces the rows evenly.
    late = clock["phase"] / clock["hertz"]
    reach = min(length + (span + 1) * hop, clock["samples"])
    row[DELAY] = min((reach - 1) / 2 * dt + late, (clock["samples"] - 1) * dt)
    row[FLAG], row[FREQUENCY], row[ROCOF] = flag, frequency - rocof * late, rocof
    if flag == 0:
        clock["hertz"], clock["h"] = frequency, h
    for i in range(METER_FIELDS, len(row)):
        row[i] = math.nan
    for m in range(len(meters)):
        meter = meters[m]
        if meter["span"] and meter["flag"] in (0, TRANSIENT):
            describe(meter["phasors"][:phases], row[METER_FIELDS + m :: len(meters)])
        if flag == TRANSIENT:  # It may have reached the others too faintly for them to notice.
            meter["calm"] = min(meter["calm"], SHORTEST_SPAN)


@compiled
def _shared_flag(meters: Array) -> int:
    """A disturbance anywhere counts. Otherwise one trusted meter is enough."""
    flags, trusted = 0, False
    for m in range(len(meters)):
        flags |= meters[m]["flag"]
        trusted |= meters[m]["flag"] == 0
    return TRANSIENT if flags & TRANSIENT else 0 if trusted else flags


@compiled
def _pool(meters: Array, flag: int) -> tuple[int, float, float]:
    """The span and joint fit of the meters with this flag and the longest window; NaN if none.

    Weighing each by its noise keeps a poor meter from spoiling the good ones.
    """
    span, weights, h, slope = SHORTEST_SPAN, 0.0, 0.0, 0.0
    for m in range(len(meters)):
        meter = meters[m]
        if meter["flag"] != flag or flag not in (0, TRANSIENT) or meter["span"] < span:
            continue
        if meter["span"] > span:
            span, weights, h, slope = meter["span"], 0.0, 0.0, 0.0
        weight = 1 / (meter["noise"] + 1e-18)
        weights += weight
        h += weight * meter["h"]
        slope += weight * meter["slope"]
    return span, h / weights, slope / weights
