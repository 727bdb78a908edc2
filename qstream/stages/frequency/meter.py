"""One meter's estimate at the end of a cycle, and whether it can be trusted.

The window grows from the end of the last trouble: the start, a gap or a disturbance. So a short
record has a short window, and no trusted estimate rests on a disturbed sample.
"""

import math
from typing import Any

import numpy as np

from qstream.arrays import Floats
from qstream.compiler import compiled
from qstream.stages.counters import Flag
from qstream.stages.frequency.bandpass import HIGHEST_HZ, LOWEST_HZ, gain
from qstream.stages.frequency.model import find_phasors, fit, hertz, misfit

METER = np.dtype(
    [
        ("flag", np.int64),
        ("clean", np.int64),  # Samples since one was missing.
        ("calm", np.int64),  # Hops since the last disturbance.
        ("flagged", np.int64),  # Hops since the last trusted estimate.
        ("span", np.int64),  # Hops in the last window; 0 if it held no sinusoid.
        ("fits", np.int64),
        ("level_only", np.int64),  # Whether the values stay far to one side of zero.
        ("h", np.float64),
        ("slope", np.float64),
        ("expected", np.float64),  # What the last fit foretells for the shortest window.
        ("noise", np.float64),  # The usual misfit, and the usual surprise.
        ("unrest", np.float64),
        ("error", np.float64),  # The squared error and signal at the last hop.
        ("signal", np.float64),
        ("usual", np.float64, 3),  # Each phase's RMS voltage, over the last several seconds.
        ("phasors", np.complex128, 3),
    ],
)

SHORTEST_SPAN = 9
"""Hops in about two cycles."""
WARMING_UP, TRANSIENT, NO_SIGNAL = int(Flag.WARMING_UP), int(Flag.TRANSIENT), int(Flag.NO_SIGNAL)

# A squared error in 2 cos ω is a disturbance above this floor (that of 30 mHz) plus a multiple of
# its usual size. That size is learned, up to what about 20 dB SNR gives.
_FLOOR, _NOISE_MULTIPLE, _LOUDEST_NOISE = 3e-6, 10.0, 1e-3
_NOISE_CYCLES, _USUAL_CYCLES = 50, 500
# Multiples of the usual voltage. No swell reaches the first, so that is a dead line coming alive.
_ENERGISED, _DEEP_SAG, _DEAD = 3.0, 0.7, 0.05
_LONGEST_SAG_SECONDS = 3.0
_LEAST_POWER_IN_BAND = 0.5


@compiled
def assess(meter: Any, raw: Floats, v: Floats, span: int, hop: int, dt: float) -> None:
    """Fit the last `span` filtered hops `v`, and set the flag. `raw` is the filter's input."""
    phasors, usual = meter["phasors"][: len(v)], meter["usual"]
    h, slope = fit(v, span)
    frequency = hertz(h, hop * dt)
    in_band = LOWEST_HZ <= frequency <= HIGHEST_HZ
    if not in_band:
        frequency = LOWEST_HZ
    to_rms = math.sqrt(0.5) / gain(frequency, (raw.shape[1] + 1) * dt)
    find_phasors(v, span, 2 * math.pi * frequency * hop * dt, to_rms, phasors)

    highest_usual = max(usual[0], usual[1], usual[2])
    power, dead, sagging = 0.0, True, False
    for p in range(len(v)):
        rms = abs(phasors[p])
        power += rms * rms
        dead &= rms <= _DEAD * highest_usual
        sagging |= rms < _DEEP_SAG * usual[p] and usual[p] > _DEAD * highest_usual
    offset, variance = _moments(raw)
    sinusoid = in_band and not dead and power > _LEAST_POWER_IN_BAND * variance
    meter["level_only"] = not sinusoid and offset > 25 * variance
    meter["h"], meter["slope"], meter["span"] = h, slope, span if sinusoid else 0

    overdue = meter["flagged"] * hop * dt > _LONGEST_SAG_SECONDS
    was_trusted = meter["flag"] in (0, TRANSIENT) and not overdue
    if sinusoid and overdue:  # It was no sag, but a new level.
        usual[0] = usual[1] = usual[2] = 0.0
    if not sinusoid:
        meter["calm"], meter["flag"] = 0, TRANSIENT if was_trusted and not dead else NO_SIGNAL
        meter["expected"] = math.nan
    elif _is_disturbed(meter, v) or sagging:
        meter["calm"], meter["flag"] = 0, TRANSIENT if was_trusted else WARMING_UP
    elif meter["calm"] < SHORTEST_SPAN:
        meter["flag"] = TRANSIENT if was_trusted else WARMING_UP
    else:
        meter["flag"] = meter["flagged"] = 0
        for p in range(len(v)):
            rms = abs(phasors[p])
            usual[p] += (rms - usual[p]) / (1 if rms > _ENERGISED * usual[p] else _USUAL_CYCLES)


@compiled
def _is_disturbed(meter: Any, v: Floats) -> bool:
    """Whether the newest hops stray from this fit, or their frequency from the last one.

    The first test is the quicker to notice. The second is the harder for harmonics to blunt.
    """
    span, h, slope = meter["span"], meter["h"], meter["slope"]
    unexplained = misfit(v, span, h, slope, SHORTEST_SPAN)
    surprise = (fit(v, SHORTEST_SPAN)[0] - meter["expected"]) ** 2
    meter["expected"] = h + slope * (span - SHORTEST_SPAN) / 2
    meter["fits"] += 1
    strays, meter["noise"] = _judge(unexplained, meter["noise"], meter["fits"])
    surprises, meter["unrest"] = _judge(surprise, meter["unrest"], meter["fits"])
    return strays or surprises


@compiled
def _judge(error: float, usual: float, fits: int) -> tuple[bool, float]:
    """Whether an error is unusual, and the new usual size: only what persists comes to be noise."""
    if math.isnan(error):
        return False, usual
    limit = _FLOOR + _NOISE_MULTIPLE * usual
    usual += (min(error, limit) - usual) / min(fits + 8, _NOISE_CYCLES)
    return error > limit, min(usual, _LOUDEST_NOISE)


@compiled
def _moments(raw: Floats) -> tuple[float, float]:
    """The squared mean and the variance, each summed over the phases."""
    offset = variance = 0.0
    phases, n = raw.shape
    for p in range(phases):
        mean = spread = 0.0
        for k in range(n):
            mean += raw[p, k]
        mean /= n
        for k in range(n):
            spread += (raw[p, k] - mean) ** 2
        offset += mean * mean
        variance += spread / n
    return offset, variance
