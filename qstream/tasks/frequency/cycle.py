"""RMS, phasor and harmonic distortion over one cycle, which need not be a whole number of samples.

The first and last samples share the fraction equally, which cancels the first-order error.
"""

import math
from typing import Any

import numpy as np

from qstream.toolkit import LARGEST_SAMPLE, Floats, compiled

_STILL_MEAN = 0.01  # As a share of the RMS value.
_SETTLING_VALUES = 3  # Two windows hold each half cycle, so a dip in one gives both the same mean.
# A change in half a cycle is a step beyond this share plus twice its usual size, which is learned
# from changes up to a limit. The shallowest sag makes one of 5%.
_STEP, _LARGEST_FLICKER, _FLICKER_VALUES = 0.04, 0.1, 100
_LIKE_CYCLE = 0.2  # A cycle that differs by more from the last has a step between them.
_MOST_DIRECT = 0.5  # As a share of the usual voltage, so that a frozen converter shows as a sag.


@compiled
def samples_in(period: float) -> int:
    return math.ceil(period - 0.1)


@compiled
def rms_window(hertz: float, highest: float, dt: float, room: int) -> tuple[float, int]:
    """The period in samples, and the count of them to take, if there is `room`.

    Far above the band's `highest`, it is several cycles. Far below the band, one does not fit.
    """
    period = math.ceil(hertz / (2 * highest)) / (hertz * dt)
    return period, min(samples_in(period), room)


@compiled
def push(line: Floats, at: int, values: Floats) -> bool:
    """Put samples into a raw line whose newest is `at`. Were they all usable?"""
    length, usable = len(line) // 2, True
    for n in range(len(values)):
        at = (at or length) - 1
        value = values[n] if abs(values[n]) <= LARGEST_SAMPLE else math.nan
        line[np.uint64(at)] = line[np.uint64(at + length)] = value
        usable &= not math.isnan(value)
    return usable


@compiled
def interpolate(
    line: Floats, newest: int, count: int, longest: int, period: float, offset: float
) -> int:
    """Fill each short loss that ends in a raw line's newest `count` samples. Return the length of
    one that is short so far, but has not ended."""
    x, after, unended, total = line[newest : newest + len(line) // 2], -1, 0, 0.0
    for k in range(count + 1):
        total += x[k]
    for k in range(count + longest + 1 if math.isnan(total) else 0):
        if math.isnan(x[k]):
            continue
        if after < 0:
            unended = k if k <= longest else 0
        elif 1 < k - after <= longest + 1:
            _fill(line, newest + after, k - after, x[after:], period, offset)
        after = k
    return unended


@compiled
def _fill(line: Floats, at: int, steps: int, x: Floats, period: float, offset: float) -> None:
    """Fill between x[0], which is the line's `at`, and x[steps]: with the last cycle, which has the
    harmonics, plus the sinusoid that meets both ends. If that cycle was unlike, `offset` serves."""
    lag, length, omega = int(period), len(line) // 2, 2 * math.pi / period
    last, share = x[lag : lag + steps + 2], period - lag
    newer, older, is_alike = x[0] - offset, x[steps] - offset, len(last) == steps + 2
    for k in range(len(last)):
        is_alike &= not math.isnan(last[k])
    if is_alike:
        ends = x[0] - _between(last, 0, share), x[steps] - _between(last, steps, share)
        is_alike = math.hypot(ends[0], ends[1]) < _LIKE_CYCLE * math.hypot(newer, older)
        newer, older = ends if is_alike else (newer, older)
    for k in range(1, steps):
        base = _between(last, k, share) if is_alike else offset
        change = older * math.sin(omega * k) + newer * math.sin(omega * (steps - k))
        place = (at + k) % length
        line[place] = line[place + length] = base + change / math.sin(omega * steps)


@compiled
def _between(x: Floats, k: int, share: float) -> float:
    return float(x[k] + share * (x[k + 1] - x[k]))


@compiled
def measure_rms(levels: Any, p: int, x: Floats, period: float, usual: float) -> None:
    """Phase `p`'s RMS value over the samples `x`, without a converter's standing offset."""
    excess, mean, variance = (len(x) - period) / 2, 0.0, 0.0
    for k in range(len(x)):
        mean += x[k]
    mean = (mean - excess * (x[0] + x[-1])) / period
    for k in range(len(x)):
        variance += (x[k] - mean) ** 2
    variance = (variance - excess * ((x[0] - mean) ** 2 + (x[-1] - mean) ** 2)) / period
    moved = (mean - levels["mean"][p]) ** 2 > _STILL_MEAN**2 * variance
    levels["unsettled"][p] = _SETTLING_VALUES if moved else max(levels["unsettled"][p] - 1, 0)
    if not levels["unsettled"][p] and not math.isnan(mean):
        levels["offset"][p] = mean
    direct = min((mean - levels["offset"][p]) ** 2, max(variance, (_MOST_DIRECT * usual) ** 2))
    rms = math.sqrt(variance + direct)
    change = abs(rms - levels["rms"][p]) / max(rms, levels["rms"][p])
    if change >= 0:
        levels["stepped"] |= change > _STEP + 2 * levels["flicker"]
        levels["flicker"] += (min(change, _LARGEST_FLICKER) - levels["flicker"]) / _FLICKER_VALUES
    levels["mean"][p], levels["rms"][p] = mean, rms


@compiled
def fill_basis(basis: Floats, count: int, omega: float) -> None:
    """A cosine and a sine about the middle of `count` samples; `omega` is in radians a sample."""
    value = complex(math.cos(omega * (count - 1) / 2), math.sin(omega * (count - 1) / 2))
    turn = complex(math.cos(omega), -math.sin(omega))
    for k in range((count + 1) // 2):
        basis[0, k] = basis[0, count - 1 - k] = value.real
        basis[1, k], basis[1, count - 1 - k] = value.imag, -value.imag
        value *= turn


@compiled
def fit_cycle(x: Floats, mean: float, period: float, basis: Floats) -> tuple[complex, float]:
    """The fundamental's RMS phasor by least squares, and the power of all else but the offset.

    By symmetry, the sine is orthogonal to the cosine and to the offset.
    """
    c = cc = ss = xc = xs = xx = 0.0
    for k in range(len(x)):
        value, cosine, sine = x[k] - mean, basis[0, k], basis[1, k]
        c += cosine
        cc += cosine * cosine
        ss += sine * sine
        xc += value * cosine
        xs += value * sine
        xx += value * value
    excess, first, last = (len(x) - period) / 2, x[0] - mean, x[-1] - mean
    cosine, sine = basis[0, 0], basis[1, 0]
    c -= excess * 2 * cosine
    cc -= excess * 2 * cosine * cosine + c * c / period
    ss -= excess * 2 * sine * sine
    xc -= excess * (first + last) * cosine
    xs -= excess * (first - last) * sine
    xx -= excess * (first * first + last * last)
    a, b = xc / cc, xs / ss
    return complex(a, -b) * math.sqrt(0.5), abs(xx - a * xc - b * xs) / period


@compiled
def measure_phasors(
    levels: Any, raw: Floats, first: int, period: float, basis: Floats, middle: float
) -> None:
    """Each phase's THD, and the phasors of this cycle or the last, whichever fits better.

    A step in the voltage, even a balanced one, looks like unbalance in the cycle that holds it.
    """
    misfit = 0.0
    for p in range(len(raw)):
        x = raw[p, first : first + samples_in(period)]
        phasor, rest = fit_cycle(x, levels["mean"][p], period, basis)
        levels["phasors"][p], levels["latest"][p] = levels["latest"][p], phasor
        levels["thd"][p] = math.sqrt(rest / (phasor.real**2 + phasor.imag**2))
        misfit += rest if rest > 0 else 0.0
    levels["middle"], levels["latest_middle"] = levels["latest_middle"], middle
    if not misfit > levels["misfit"]:
        levels["middle"] = middle
        for p in range(len(raw)):
            levels["phasors"][p] = levels["latest"][p]
    levels["misfit"] = misfit
