"""One meter's estimate at the end of a cycle, and whether it can be trusted.

The window grows from the end of the last trouble: the start, a loss or a disturbance. So a short
record has a short window, and no trusted estimate rests on a disturbed sample.
A phase whose samples were lost is left out of the fit, and has NaN for its phasor.
"""

import math
from typing import Any

from qstream.tasks.frequency.bandpass import response
from qstream.tasks.frequency.model import (
    SHORTEST_SPAN,
    find_phasor,
    fit,
    hertz,
    misfit,
    sharpest_bend,
)
from qstream.tasks.frequency.sequences import size
from qstream.tasks.frequency.state import GridConstants, GridState
from qstream.toolkit import Flag, Floats, compiled

MISSING, WARMING_UP = int(Flag.MISSING), int(Flag.WARMING_UP)
TRANSIENT, NO_SIGNAL = int(Flag.TRANSIENT), int(Flag.NO_SIGNAL)

# A squared error in 2 cos ω is a disturbance above this floor (that of 30 mHz) plus a multiple of
# its usual size. That size is learned, up to what about 20 dB SNR gives.
_FLOOR, _NOISE_MULTIPLE, _LOUDEST_NOISE = 3e-6, 10.0, 1e-3
_NOISE_CYCLES, _USUAL_CYCLES = 50, 500
# Multiples of the usual voltage. No swell reaches the first, so that is a dead line coming alive.
ENERGISED, _DEEP_SAG, DEAD = 3.0, 0.7, 0.05
_LONGEST_SAG_SECONDS = 3.0
_LEAST_POWER_IN_BAND = 0.5
_WEAK = 0.5
# For a ROCOF, two cycles' frequency must stay within about 50 mHz of the line over the default
# window, or leave it more smoothly than at a phase jump of 1°, as in a power swing.
_DEFAULT_SPAN, _MOST_UNREST, _SHARPEST_BEND = 44, 6e-6, 1.3e-3
_ONE_STEP = _FLOOR / 2  # What a lone disturbance adds to the usual errors.
_NOT_NOISE = 0.6  # White noise moves the frequency by about 0.2 of its misfit, and jumps by all.


@compiled
def assess(c: GridConstants, state: GridState, m: int, newest: int, newest_hop: int) -> None:
    """Fit meter `m`'s newest filtered hops, and set its flag."""
    meter, v, hop_seconds = state.meters[m], state.filtered[m], c.hop * c.dt
    phasors, usual = meter["phasors"], meter["usual"]
    longest = min(max(meter["calm"], SHORTEST_SPAN), c.longest_span)
    strong, span = _choose_phases(v, state.levels[m]["rms"], newest_hop, longest)
    if span < SHORTEST_SPAN:
        if state.clock[0]["samples"] >= len(c.taps) + (SHORTEST_SPAN + 2) * c.hop:
            lose_fit(meter)
        return
    h, slope = fit(v, strong, newest_hop, span)
    frequency = hertz(h, hop_seconds)
    in_band = c.band.lowest <= frequency <= c.band.highest
    if not in_band:
        frequency = c.band.centre
    gain = response(frequency, c.band.centre, (len(c.taps) + 1) * c.dt)
    to_rms = gain.conjugate() * (math.sqrt(0.5) / (gain.real**2 + gain.imag**2))

    highest_usual = max(usual[0], usual[1], usual[2])
    power, offset, variance, dead, sagging = 0.0, 0.0, 0.0, True, False
    for p in range(len(v)):
        omega, own_span = 2 * math.pi * frequency * hop_seconds, _span(v[p, newest_hop:], span)
        if own_span < SHORTEST_SPAN:
            phasors[p] = math.nan
            continue
        phasors[p] = to_rms * find_phasor(v[p, newest_hop:], own_span, omega)
        rms = size(phasors[p])
        dead &= rms <= DEAD * highest_usual
        sagging |= rms < _DEEP_SAG * usual[p] and usual[p] > DEAD * highest_usual
        mean, spread = moments(state.raw[m, p, newest : newest + len(c.taps)])
        power, offset, variance = power + rms * rms, offset + mean * mean, variance + spread
    sinusoid = in_band and not dead and power > _LEAST_POWER_IN_BAND * variance
    meter["level_only"], meter["dead"] = not sinusoid and offset > 25 * variance, dead
    meter["h"], meter["slope"], meter["span"] = h, slope, span if sinusoid else 0

    overdue = meter["flagged"] * hop_seconds > _LONGEST_SAG_SECONDS
    resumed = meter["flag"] == MISSING and state.clock[0]["locked"]
    was_trusted = (meter["flag"] in (0, TRANSIENT) or resumed) and not overdue
    if sinusoid and overdue:  # It was no sag, but a new level.
        usual[0] = usual[1] = usual[2] = 0.0
        sagging = False
    if not sinusoid or _is_disturbed(meter, v, strong, newest_hop):
        meter["calm"] = 0
    meter["steady"] = meter["calm"] >= SHORTEST_SPAN
    if not sinusoid:
        meter["flag"] = TRANSIENT if was_trusted and not dead else NO_SIGNAL
        meter["expected"] = math.nan
    elif sagging or not meter["steady"]:
        meter["flag"] = TRANSIENT if was_trusted or meter["steady"] else WARMING_UP
    else:
        meter["flag"] = meter["flagged"] = 0
        for p in range(len(v)):
            rms = size(phasors[p])
            if not math.isnan(rms):
                usual[p] += (rms - usual[p]) / (1 if rms > ENERGISED * usual[p] else _USUAL_CYCLES)
    if meter["steady"]:
        _judge_slope(meter, v, strong, newest_hop, c.longest_span)


@compiled
def _judge_slope(meter: Any, v: Floats, phases: int, newest: int, longest: int) -> None:
    """Whether the fit supports a ROCOF. Steps that keep coming are learned as noise, and then pass
    for no disturbance, but they still bend the slope.

    Its variance goes as the errors over the fifth power of the span, so a window that has just
    started again needs a far cleaner wave. A short `window` is noisier by the user's choice.
    """
    span, is_full = meter["span"], meter["span"] == longest
    share = span / min(longest, _DEFAULT_SPAN)
    noise, unrest = meter["noise"] - _ONE_STEP, meter["unrest"] - _ONE_STEP
    # A short fit also takes up much of its own error, hence the higher power.
    left = max(misfit(v, phases, newest, span, meter["h"], meter["slope"]) / share, noise)
    is_even = unrest < _MOST_UNREST * share**5 or (
        is_full and sharpest_bend(v, phases, newest, span) < _SHARPEST_BEND
    )
    # A short window relies on the usual errors, which don't hold at a start, a loss or a deep sag.
    is_usual = meter["fits"] >= _NOISE_CYCLES and meter["calm"] <= span and not meter["flag"]
    is_long = is_full or is_usual or span >= 3 * SHORTEST_SPAN
    meter["has_rocof"] = is_long and is_even and left < _LOUDEST_NOISE * share**5
    meter["erratic"] = is_full and not is_even and meter["unrest"] > _NOT_NOISE * meter["noise"]


@compiled
def lose_fit(meter: Any) -> None:
    meter["flag"], meter["span"], meter["expected"] = MISSING, 0, math.nan
    meter["steady"] = meter["dead"] = False


@compiled
def _choose_phases(v: Floats, rms: Floats, newest: int, longest: int) -> tuple[int, int]:
    """A bit for each phase to fit, and their span: the longest that any has without a loss.

    One far below another is left out, since an open pole rings at its own frequency.
    """
    highest, chosen, span = 0.0, 0, 0
    for p in range(len(v)):
        highest = rms[p] if rms[p] > highest else highest
    for p in range(len(v)):
        own = -1 if rms[p] < _WEAK * highest else _span(v[p, newest:], longest)
        if own > span:
            chosen, span = 0, own
        chosen |= (own == span) << p
    return chosen, span


@compiled
def _span(x: Floats, longest: int) -> int:
    """That of the longest window with no lost hop."""
    for k in range(longest + 2):
        if math.isnan(x[k]):
            return k - 2
    return longest


@compiled
def _is_disturbed(meter: Any, v: Floats, phases: int, newest: int) -> bool:
    """Whether the newest hops stray from this fit, or their frequency from the last one.

    The first test is the quicker to notice. The second is the harder for harmonics to blunt.
    """
    span, h, slope = meter["span"], meter["h"], meter["slope"]
    innovation = (fit(v, phases, newest, SHORTEST_SPAN)[0] - meter["expected"]) ** 2
    meter["expected"] = h + slope * (span - SHORTEST_SPAN) / 2
    unexplained = misfit(v, phases, newest, SHORTEST_SPAN, meter["expected"], slope)
    meter["fits"] += 1
    is_misfit, meter["noise"] = _test_outlier(unexplained, meter["noise"], meter["fits"])
    is_shifted, meter["unrest"] = _test_outlier(innovation, meter["unrest"], meter["fits"])
    return is_misfit or is_shifted


@compiled
def _test_outlier(error: float, usual: float, fits: int) -> tuple[bool, float]:
    """Whether an error is unusual, and the new usual size: only what persists comes to be noise."""
    if math.isnan(error):
        return False, usual
    limit = _FLOOR + _NOISE_MULTIPLE * usual
    usual += (min(error, limit) - usual) / min(fits + 8, _NOISE_CYCLES)
    return error > limit, min(usual, _LOUDEST_NOISE)


@compiled
def moments(x: Floats) -> tuple[float, float]:
    """The mean and the variance."""
    mean = spread = 0.0
    for k in range(len(x)):
        mean += x[k]
    mean /= len(x)
    for k in range(len(x)):
        spread += (x[k] - mean) ** 2
    return mean, spread / len(x)
