"""Despiking: judge each sample of a series as sound, missing, a spike or a stuck reading."""

from typing import Any, NamedTuple

import numpy as np

from qstream.toolkit import LARGEST_SAMPLE, Flag, Floats, compiled

MOST_COMPONENTS = 4
FAR = 2**32
"""More positions than anything is remembered for."""

MISSING, SPIKE, STUCK = int(Flag.MISSING), int(Flag.SPIKE), int(Flag.STUCK)
WARMING_UP, RESET = int(Flag.WARMING_UP), int(Flag.RESET)
UNUSABLE = MISSING | SPIKE | STUCK
STEP = 32
"""In a verdict, never in a flag: the wind really jumped here, so nothing is learned across it.
With `RESET` it is a false start: one of the first samples was a spike."""

WARM_UP = 8
"""The changes that set the first scale."""
_SPIKE_RATIO = 100.0
_LONG_MEMORY, _SHORT_MEMORY = 1000, 50
_SUSPECTS_IN_A_STEP = 4
_MOST_SUSPECTS = 32
_STUCK_RATIO = 20.0
_TWITCH_RATIO = 2.0
"""Seized cups may twitch, and read up to this many times their calm."""

SCREEN = np.dtype(
    [(name, np.int64) for name in ("accepted_at", "changes", "suspects", "agreeing")]
    + [(name, np.int64) for name in ("readings", "repeats", "strong_for", "seized_for")]
    + [(name, np.float64) for name in ("scale", "recent_scale", "mean_repeats", "calm_share")]
    + [(name, np.float64, MOST_COMPONENTS) for name in ("previous", "accepted")]
    + [("first_changes", np.float64, WARM_UP)]
)
"""`scale` is the mean squared change between samples. A calm within the next
`strong_for` samples is a seized sensor's, which must then turn for `seized_for` samples."""


class ScreenLimits(NamedTuple):
    """What real wind can do, as one kind of sensor reads it."""

    strict: bool
    """If not, only missing samples are bad."""
    calm: float
    """The most that the sensor reads when it is at rest."""
    strong: float
    run_down: int
    """`strong` wind takes more than this many samples to die away."""
    jump: float
    """A smaller change is never a spike."""


@compiled
def judge(screen: Any, x: Floats, size: int, position: int, limits: ScreenLimits) -> int:
    """The verdict on the first `size` values of x."""
    verdict = _find_fault(screen, x, size, position, limits)
    if not verdict & UNUSABLE:
        left = max(screen["strong_for"] - 1, 0)
        screen["strong_for"] = limits.run_down if _is_strong(x, limits) else left
    return verdict | (WARMING_UP if screen["changes"] < WARM_UP else 0)


@compiled
def is_stuck(screen: Any, movement: float, calm: bool) -> bool:
    """Whether a reading has lasted far longer than this sensor's readings do."""
    longest = _STUCK_RATIO * (1.0 + screen["mean_repeats"])
    if movement == 0.0 and screen["readings"]:
        screen["repeats"] += 1
        # Cups rest for hours, and often. A sonic reads zero only when it has failed.
        return bool(screen["repeats"] >= longest and not (calm and screen["calm_share"] > 0.005))
    screen["readings"] += 1
    rate = 1.0 / min(screen["readings"], _LONG_MEMORY)
    screen["mean_repeats"] += rate * (min(screen["repeats"], longest) - screen["mean_repeats"])
    screen["calm_share"] += rate * (calm - screen["calm_share"])
    # Floors keep the two means out of slow, denormal arithmetic.
    screen["mean_repeats"] = max(screen["mean_repeats"], 1e-20)
    screen["calm_share"] = max(screen["calm_share"], 1e-20)
    screen["repeats"] = 0
    return False


@compiled
def _find_fault(screen: Any, x: Floats, size: int, position: int, limits: ScreenLimits) -> int:
    strict = limits.strict
    length = movement = change = 0.0
    for c in range(min(size, MOST_COMPONENTS)):
        length += abs(x[c])
        movement += (x[c] - screen["previous"][c]) ** 2
        change += (x[c] - screen["accepted"][c]) ** 2
    if not length <= LARGEST_SAMPLE:
        return MISSING
    for c in range(MOST_COMPONENTS):
        screen["previous"][c] = x[c]
    seized = _is_seized(screen, x, length, limits)
    if (is_stuck(screen, movement, length <= limits.calm) or seized) and strict:
        return STUCK

    # Wind wanders while it is not seen, but not without limit.
    change /= min(position - screen["accepted_at"], 100)
    limit = max(_SPIKE_RATIO * max(screen["scale"], screen["recent_scale"]), limits.jump**2)
    verdict = 0
    if screen["changes"] >= WARM_UP and change > limit and strict:
        if not _is_step(screen, movement, limit):
            return SPIKE
        verdict = STEP
    elif change > 0.0 and screen["accepted_at"]:
        verdict = _learn_scale(screen, change, strict)
    screen["accepted_at"], screen["suspects"] = position, 0
    for c in range(MOST_COMPONENTS):
        screen["accepted"][c] = x[c]
    return verdict


@compiled
def _is_seized(screen: Any, x: Floats, length: float, limits: ScreenLimits) -> bool:
    """Whether strong wind fell to next to nothing, and the sensor has not yet turned for long."""
    if length <= _TWITCH_RATIO * limits.calm:
        if screen["strong_for"] or screen["seized_for"]:
            screen["seized_for"] = min(screen["seized_for"] + 1, limits.run_down + 1)
    else:
        screen["seized_for"] = 0 if _is_strong(x, limits) else max(screen["seized_for"] - 1, 0)
    return bool(screen["seized_for"])


@compiled
def _is_strong(x: Floats, limits: ScreenLimits) -> bool:
    return bool(x[0] ** 2 + x[1] ** 2 >= limits.strong**2)


@compiled
def _is_step(screen: Any, movement: float, limit: float) -> bool:
    """Whether the suspects, with this one, are the wind itself."""
    screen["agreeing"] = screen["agreeing"] + 1 if screen["suspects"] and movement <= limit else 1
    screen["suspects"] += 1
    if screen["suspects"] >= _MOST_SUSPECTS and movement > limit:
        # They disagree and persist, so it is the scale that is wrong.
        screen["scale"] = screen["recent_scale"] = movement
        return True
    return bool(screen["agreeing"] >= _SUSPECTS_IN_A_STEP)


@compiled
def _learn_scale(screen: Any, change: float, strict: bool) -> int:
    screen["changes"] += 1
    count = screen["changes"]
    screen["recent_scale"] += (change - screen["recent_scale"]) / min(count, _SHORT_MEMORY)
    screen["scale"] += (change - screen["scale"]) / min(count, _LONG_MEMORY)
    # A burst of nonsense that was followed must not blind the screen for long.
    screen["scale"] = min(screen["scale"], _SPIKE_RATIO * screen["recent_scale"])
    if count <= WARM_UP:
        screen["first_changes"][count - 1] = change
    if count == WARM_UP and strict and _holds_a_spike(screen["first_changes"]):
        # It came before there was a scale to judge it by, so everything starts again.
        screen["changes"], screen["scale"], screen["recent_scale"] = 0, 0.0, 0.0
        return RESET | STEP
    return 0


@compiled
def _holds_a_spike(changes: Floats) -> bool:
    """Whether the largest change dwarfs half of them."""
    largest, dwarfed = 0.0, 0
    for k in range(WARM_UP):
        largest = max(largest, changes[k])
    for k in range(WARM_UP):
        dwarfed += 10 * _SPIKE_RATIO * changes[k] < largest
    return 2 * dwarfed >= WARM_UP
