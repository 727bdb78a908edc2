"""The first pass: judge each sample on arrival as sound, missing, a spike or a stuck reading.

Every pass takes a frame as rows of components, in the order (sample, node).
"""

from typing import Any

import numpy as np

from qstream.arrays import Array, Floats, Integers
from qstream.compiler import compiled, kernel
from qstream.stages.counters import Flag
from qstream.stages.task import LARGEST_SAMPLE

MOST_COMPONENTS = 4
FAR = 2**32
"""More positions than anything is remembered for."""

MISSING, SPIKE, STUCK = int(Flag.MISSING), int(Flag.SPIKE), int(Flag.STUCK)
WARMING_UP, RESET = int(Flag.WARMING_UP), int(Flag.RESET)
UNUSABLE = MISSING | SPIKE | STUCK

NOTE = np.dtype([("position", np.int64), ("clock", np.int64), ("scale", np.float64)])
"""What later passes know of a usable row. `scale` is the mean squared change between samples.
`clock` counts as `position` does, but leaps at a real step, so that nothing is learned across it.
"""

_WARM_UP = 8
"""The changes that set the first scale."""
_SPIKE_RATIO = 100.0
_LONG_MEMORY, _SHORT_MEMORY = 1000, 50
_SUSPECTS_IN_A_STEP = 4
_MOST_SUSPECTS = 32
_STUCK_RATIO = 20.0

_SCREEN = np.dtype(
    [
        (name, np.int64)
        for name in ("position", "leaps", "accepted_at", "changes", "suspects", "agreeing")
    ]
    + [(name, np.int64) for name in ("readings", "repeats")]
    + [(name, np.float64) for name in ("scale", "recent_scale", "mean_repeats", "calm_share")]
    + [(name, np.float64, MOST_COMPONENTS) for name in ("previous", "accepted")]
    + [("first_changes", np.float64, _WARM_UP)]
)


def new_screens(nodes: int) -> Array:
    screens = np.zeros(nodes, _SCREEN)
    screens["position"] = FAR  # So that a record of zeros refers to the distant past.
    return screens


@kernel
def screen(
    screens: Array, samples: Floats, strict: bool, tally: Array, flags: Integers, notes: Array
) -> None:
    """Flag and count each row. Unless `strict`, only a missing one is unusable."""
    for row in range(len(samples)):
        node = node_at(row, len(screens))
        state, x, counts = screens[node], samples[row], tally[node]
        state["position"] += 1
        flag = _judge(state, x, strict)
        if flag & MISSING:
            counts["missing"] += 1
        elif flag & SPIKE:
            counts["spike"] += 1
        elif flag & STUCK:
            counts["stuck"] += 1
        else:
            counts["used"] += 1
        flags[row] = flag | (WARMING_UP if state["changes"] < _WARM_UP else 0)
        note = notes[row]
        note["position"] = state["position"]
        note["clock"] = state["position"] + FAR * state["leaps"]
        note["scale"] = state["scale"]


@compiled
def node_at(row: int, nodes: int) -> int:
    return row % nodes if nodes > 1 else 0


@compiled
def components(x: Floats) -> range:
    """The indices of a sample, bounded so that the compiler unrolls the loop."""
    return range(min(len(x), MOST_COMPONENTS))


@compiled
def _judge(state: Any, x: Floats, strict: bool) -> int:
    size = movement = change = 0.0
    for c in components(x):
        size += abs(x[c])
        movement += (x[c] - state["previous"][c]) ** 2
        change += (x[c] - state["accepted"][c]) ** 2
    if not size <= LARGEST_SAMPLE:
        return MISSING
    for c in components(x):
        state["previous"][c] = x[c]
    if _is_stuck(state, movement, size == 0.0) and strict:
        return STUCK

    # Wind wanders while it is not seen, but not without limit.
    change /= min(state["position"] - state["accepted_at"], 100)
    limit = _SPIKE_RATIO * max(state["scale"], state["recent_scale"])
    flag = 0
    if state["changes"] >= _WARM_UP and change > limit and strict:
        if not _is_step(state, movement, limit):
            return SPIKE
        state["leaps"] += 1
    elif change > 0.0 and state["accepted_at"]:
        flag = _learn_scale(state, change, strict)
    state["accepted_at"], state["suspects"] = state["position"], 0
    for c in components(x):
        state["accepted"][c] = x[c]
    return flag


@compiled
def _is_stuck(state: Any, movement: float, calm: bool) -> bool:
    """Whether a reading has lasted far longer than this sensor's readings do."""
    longest = _STUCK_RATIO * (1.0 + state["mean_repeats"])
    if movement == 0.0 and state["readings"]:
        state["repeats"] += 1
        # Cups rest at zero for hours, and often. A sonic reads zero only when it has failed.
        return bool(state["repeats"] >= longest and not (calm and state["calm_share"] > 0.005))
    state["readings"] += 1
    rate = 1.0 / min(state["readings"], _LONG_MEMORY)
    state["mean_repeats"] += rate * (min(state["repeats"], longest) - state["mean_repeats"])
    state["calm_share"] += rate * (calm - state["calm_share"])
    # Floors keep the two means out of slow, denormal arithmetic.
    state["mean_repeats"] = max(state["mean_repeats"], 1e-20)
    state["calm_share"] = max(state["calm_share"], 1e-20)
    state["repeats"] = 0
    return False


@compiled
def _is_step(state: Any, movement: float, limit: float) -> bool:
    """Whether the suspects, with this one, are the wind itself."""
    state["agreeing"] = state["agreeing"] + 1 if state["suspects"] and movement <= limit else 1
    state["suspects"] += 1
    if state["suspects"] >= _MOST_SUSPECTS and movement > limit:
        # They disagree and persist, so it is the scale that is wrong.
        state["scale"] = state["recent_scale"] = movement
        return True
    return bool(state["agreeing"] >= _SUSPECTS_IN_A_STEP)


@compiled
def _learn_scale(state: Any, change: float, strict: bool) -> int:
    state["changes"] += 1
    count = state["changes"]
    state["recent_scale"] += (change - state["recent_scale"]) / min(count, _SHORT_MEMORY)
    state["scale"] += (change - state["scale"]) / min(count, _LONG_MEMORY)
    # A burst of nonsense that was followed must not blind the screen for long.
    state["scale"] = min(state["scale"], _SPIKE_RATIO * state["recent_scale"])
    if count <= _WARM_UP:
        state["first_changes"][count - 1] = change
    if count == _WARM_UP and strict and _holds_a_spike(state["first_changes"]):
        # It came before there was a scale to judge it by, so everything starts again.
        state["changes"], state["scale"], state["recent_scale"] = 0, 0.0, 0.0
        state["leaps"] += 1
        return RESET
    return 0


@compiled
def _holds_a_spike(changes: Floats) -> bool:
    """Whether the largest change dwarfs half of them."""
    largest, dwarfed = 0.0, 0
    for change in changes:
        largest = max(largest, change)
    for change in changes:
        dwarfed += 10 * _SPIKE_RATIO * change < largest
    return 2 * dwarfed >= len(changes)
