"""What a normalised rule does without a `delta`, so that the units of x and d don't matter.

It takes its regulariser from the input's mean power. That alone would let it fit the noise in d to
a faint x, with huge weights, and burst when the signal begins. So each node also follows how its
weights are doing, by ratios that have no unit:

- After a rise in level, weights that do worse than none are cleared. Until that is known, an
  unproven filter gives zero in place of an output beyond the recent range of d.
- In a pause, when x and d have both fallen and the output is buried in noise, nothing is learned.
"""

from qstream.arrays import Floats
from qstream.compiler import compiled
from qstream.filters.limits import TINY, flush

RELATIVE_DELTA = 0.01
"""Without a delta, it is this share of the regressor's power."""
LEVELS = {"power": slice(0, 2), "onset": slice(2, 10)}
"""The places in a node's memory, under the names that they are saved by."""
LEVEL_FLOATS = 10
LEARN, HOLD, CLEAR = range(3)

_POWER, _SAMPLES = 0, 1  # The mean of |x|², and the samples in it.
_SEEN = 2  # The samples in the next two means.
_HARM = 3  # The mean of (|e|² − |d|²) / (|e|² + |d|²): −1 is a perfect fit, and 0 is none.
_SHARE = 4  # The mean of |y|² / (|e|² + |d|²).
_PEAK = 5  # The envelope of |d|².
_CHECKED, _WATCH = 6, 7  # |x|² at its last rise, and the samples for which that is still recent.
_GOOD_INPUT, _GOOD_PEAK = 8, 9  # The highest power and envelope at which the fit was good.

_POWER_SAMPLES, _FIT_SAMPLES, _LEAST_EVIDENCE = 1000, 256, 32
_RISE = 4.0
_GOOD = -0.6  # About 10 dB of d is explained.
_HARMFUL = 0.02  # Twice the scatter of the harm of weights that are merely weak.
_BURIED = 0.25  # The output is over 10 dB below the noise.
_LONGEST_PAUSE = 1e6  # Samples, for each factor of e by which the level fell.


@compiled
def follow(levels: Floats, energy: float) -> float:
    """Take in a sample's |x|², and give its running mean."""
    if energy > TINY**2:  # Silence says nothing of the scale.
        levels[_SAMPLES] = min(levels[_SAMPLES] + 1, _POWER_SAMPLES)
        levels[_POWER] += (energy - levels[_POWER]) / levels[_SAMPLES]
    return levels[_POWER]  # type: ignore[no-any-return]


@compiled
def bursting(levels: Floats, energy: float, output: float) -> bool:
    """Whether to withhold an output, from its |x|² and |y|². This sample's d has no say."""
    rising = levels[_WATCH] > 0 or energy > _RISE * max(levels[_CHECKED], levels[_POWER])
    unproven = levels[_SEEN] > 0 and levels[_HARM] > _GOOD
    return rising and unproven and output > 2 * levels[_PEAK]  # type: ignore[no-any-return]


@compiled
def judge(levels: Floats, energy: float, output: float, target: float, error: float) -> int:
    """Take in a sample's |x|², |y|², |d|² and |e|², and say what to do: LEARN, HOLD or CLEAR."""
    if not (energy > TINY**2 and error + target > TINY**2):
        return LEARN
    levels[_SEEN] = seen = min(levels[_SEEN] + 1, _FIT_SAMPLES)
    rate, unit = 1 / seen, 1 / (error + target)
    levels[_HARM] = harm = flush(levels[_HARM] + rate * (unit * (error - target) - levels[_HARM]))
    levels[_SHARE] = share = flush(levels[_SHARE] + rate * (unit * output - levels[_SHARE]))
    levels[_PEAK] = peak = max(target, levels[_PEAK] * (1 - 1 / _FIT_SAMPLES), TINY**2)

    power = levels[_POWER]
    levels[_CHECKED] = min(levels[_CHECKED], _RISE**2 * power)
    if energy > _RISE * max(levels[_CHECKED], power) and seen > 1:
        levels[_CHECKED], levels[_WATCH] = energy, _POWER_SAMPLES
    if levels[_WATCH] > 0:
        levels[_WATCH] -= 1
        if error > 100 * peak:  # Whatever the weights fitted before, it was not this signal.
            levels[_HARM] = max(harm, 0.0)
        if harm > _HARMFUL and seen >= _LEAST_EVIDENCE:
            return CLEAR

    if harm < _GOOD and seen >= _LEAST_EVIDENCE:
        levels[_GOOD_INPUT] = max(levels[_GOOD_INPUT], power)
        levels[_GOOD_PEAK] = max(levels[_GOOD_PEAK], peak)
    fallen = 100 * energy < levels[_GOOD_INPUT] and 10 * peak < levels[_GOOD_PEAK]
    # A faint output that still follows d is a change of gain, which must be learned.
    if fallen and share < _BURIED and harm * harm < share / 2:
        levels[_GOOD_INPUT] *= 1 - 1 / _LONGEST_PAUSE
        return HOLD
    return LEARN
