"""What a normalised rule does without a `delta`, so that the units of x and d don't matter.

It takes its regulariser from the input's mean power. That alone would let it fit the noise in d to
a faint x, with huge weights, and burst when the signal begins. So each node controls its
adaptation as an echo canceller does, by ratios that have no unit:

- Divergence detection. After a rise in level, weights that do worse than none are cleared. Until
  that is known, an unproven filter gives zero in place of an output beyond the recent range of d.
- A hold. When x and d have both fallen and the output is buried in noise, nothing is learned.
- Two paths. While x is faint, a background NLMS filter goes on learning. If it explains d better
  than the foreground does, then this is no pause, and the hold ends.
"""

from qstream.core.arrays import Floats
from qstream.core.compiler import compiled
from qstream.filters.limits import TINY, flush

RELATIVE_DELTA = 0.01
"""Without a delta, it is this share of the regressor's power."""
LEVELS = {"power": slice(0, 2), "onset": slice(2, 10), "trial": slice(10, 13)}
"""The places among a node's levels, under the names that they are saved by."""
LEVEL_FLOATS = 13
LEARN, HOLD, CLEAR = range(3)

_POWER, _SAMPLES = 0, 1  # The mean of |x|², and the samples in it.
_SEEN = 2  # The samples in the next two means.
_EXCESS = 3  # The mean of (|e|² − |d|²) / (|e|² + |d|²): −1 is a perfect fit, and 0 is none.
_SHARE = 4  # The mean of |y|² / (|e|² + |d|²).
_PEAK = 5  # The envelope of |d|².
_ONSET, _HANGOVER = 6, 7  # |x|² at its last rise, and the samples for which that is still recent.
_GOOD_POWER, _GOOD_PEAK = 8, 9  # The highest power and envelope at which the fit was good.
_PHASE, _FAINT_POWER, _BACKGROUND_EXCESS = 10, 11, 12  # Of the background filter.

_POWER_SAMPLES, _FIT_SAMPLES, _LEAST_EVIDENCE = 1000, 256, 32
_TRIAL_SAMPLES, _GOOD_SAMPLES = 4000, 1e6
_RISE, _FALL = 4.0, 1 / RELATIVE_DELTA
_GOOD = -0.6  # About 10 dB of d is explained.
_DECISIVE = 0.25  # About 4 dB.
_DIVERGED = 0.02  # Twice the scatter of the excess error of weights that are merely weak.
_LOW_SNR = 0.25  # The output is over 10 dB below the noise.


@compiled
def is_steady(levels: Floats, energy: float) -> bool:
    """Whether a sample of this |x|² is neither a rise nor faint, and so needs only `observe`."""
    power = levels[_POWER]
    ceiling = _RISE * max(min(levels[_ONSET], _RISE**2 * power), power)
    usual = energy <= ceiling and _FALL * energy >= max(levels[_GOOD_POWER], power)
    return (usual and levels[_HANGOVER] == 0) or energy <= TINY**2


@compiled
def observe(levels: Floats, energy: float, output: float, target: float, error: float) -> bool:
    """Take in a sample's |x|², |y|², |d|² and |e|². It gives False for silence."""
    if not (energy > TINY**2 and error + target > TINY**2):
        return False
    rate, unit = 1 / _FIT_SAMPLES, 1 / (error + target)
    if levels[_SEEN] < _FIT_SAMPLES:
        levels[_SEEN] += 1
        rate = 1 / levels[_SEEN]
    levels[_EXCESS] = flush(levels[_EXCESS] + rate * (unit * (error - target) - levels[_EXCESS]))
    levels[_SHARE] = flush(levels[_SHARE] + rate * (unit * output - levels[_SHARE]))
    levels[_PEAK] = max(target, levels[_PEAK] * (1 - 1 / _FIT_SAMPLES), TINY**2)
    levels[_ONSET] = min(levels[_ONSET], _RISE**2 * levels[_POWER])
    if levels[_BACKGROUND_EXCESS]:
        levels[_BACKGROUND_EXCESS] = flush(levels[_BACKGROUND_EXCESS] * (1 - 1 / _TRIAL_SAMPLES))
    if levels[_EXCESS] < _GOOD and levels[_SEEN] >= _LEAST_EVIDENCE:
        levels[_GOOD_POWER] = max(levels[_GOOD_POWER] * (1 - 1 / _GOOD_SAMPLES), levels[_POWER])
        levels[_GOOD_PEAK] = max(levels[_GOOD_PEAK] * (1 - 1 / _GOOD_SAMPLES), levels[_PEAK])
    return True


@compiled
def follow(levels: Floats, energy: float) -> float:
    """Take in the |x|² of a sample that is learned from, and give its running mean."""
    if energy > TINY**2:  # Silence says nothing of the scale.
        rate = 1 / _POWER_SAMPLES
        if levels[_SAMPLES] < _POWER_SAMPLES:
            levels[_SAMPLES] += 1
            rate = 1 / levels[_SAMPLES]
        levels[_POWER] += rate * (energy - levels[_POWER])
    return levels[_POWER]  # type: ignore[no-any-return]


@compiled
def is_bursting(levels: Floats, energy: float, output: float) -> bool:
    """Whether to withhold an output. This sample's d has no say."""
    rising = levels[_HANGOVER] > 0 or energy > _RISE * max(levels[_ONSET], levels[_POWER])
    unproven = levels[_SEEN] > 0 and levels[_EXCESS] > _GOOD
    return rising and unproven and output > 2 * levels[_PEAK]  # type: ignore[no-any-return]


@compiled
def judge(levels: Floats, energy: float, error: float) -> int:
    """What to do with a sample that was observed: LEARN, HOLD or CLEAR."""
    seen, excess, peak = levels[_SEEN], levels[_EXCESS], levels[_PEAK]
    if energy > _RISE * max(levels[_ONSET], levels[_POWER]) and seen > 1:
        levels[_ONSET], levels[_HANGOVER] = energy, _POWER_SAMPLES
    if levels[_HANGOVER] > 0:
        levels[_HANGOVER] -= 1
        if error > 100 * peak:  # Whatever the weights fitted before, it was not this signal.
            levels[_EXCESS] = max(excess, 0.0)
        if excess > _DIVERGED and seen >= _LEAST_EVIDENCE:
            return CLEAR
    fallen = _FALL * energy < levels[_GOOD_POWER] and 10 * peak < levels[_GOOD_PEAK]
    return HOLD if fallen and levels[_SHARE] < _LOW_SNR else LEARN


@compiled
def may_be_stalled(levels: Floats, energy: float) -> bool:
    """Whether the regulariser outweighs this |x|², or x has fallen and the fit is poor."""
    fallen = _FALL * energy < levels[_GOOD_POWER] and levels[_EXCESS] > _GOOD
    return fallen or _FALL * energy < levels[_POWER]  # type: ignore[no-any-return]


@compiled
def try_background(
    levels: Floats, w: Floats, x: Floats, d: Floats, energy: float, target: float, foreground: float
) -> bool:
    """Run the background filter on a faint sample, from its |x|², |d|² and the `foreground`'s |e|².

    Once it clearly beats both the foreground and no filter, the faint level becomes the normal one,
    and it gives True. It learns and is tested in turns, because a filter that is scored while it
    learns can track coloured noise or speech in d, and so seem to explain it.
    """
    levels[_PHASE] = phase = levels[_PHASE] + 1 if levels[_PHASE] < 2 * _FIT_SAMPLES else 1.0
    levels[_FAINT_POWER] += (energy - levels[_FAINT_POWER]) / phase
    testing, error, rival = phase > _FIT_SAMPLES, 0.0, foreground if levels[_EXCESS] < 0 else target
    for o in range(len(d)):
        difference = d[o]
        for i in range(len(x)):
            difference -= w[o, i] * x[i]
        error += difference * difference
        step = flush(difference) / (energy + levels[_FAINT_POWER])
        for i in range(0 if testing else len(x)):
            w[o, i] += step * x[i]
    if testing and error + rival > TINY**2:  # Half the samples are tested, so each counts twice.
        levels[_BACKGROUND_EXCESS] += 2 / _TRIAL_SAMPLES * (error - rival) / (error + rival)

    excess = levels[_BACKGROUND_EXCESS]
    if not abs(excess) < _DECISIVE:  # Win or lose, the next trial starts from zeros.
        w.fill(0.0)
        levels[_BACKGROUND_EXCESS] = levels[_PHASE] = 0.0
    if excess <= -_DECISIVE:
        levels[_POWER] = levels[_GOOD_POWER] = levels[_FAINT_POWER]
        levels[_GOOD_PEAK] = levels[_PEAK]
    return excess <= -_DECISIVE  # type: ignore[no-any-return]
