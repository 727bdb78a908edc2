"""A beamformer as compiled code sees it. Delay lines are flat, newest first."""

from typing import NamedTuple

import numpy as np

from qstream.tasks.array.subbands import Analysis
from qstream.toolkit import Array, Complexes, FilterConstants, FilterState, Floats, Integers

NO_MAIN = -1
MOST_SOURCES = 8
"""Of a direction stage, the strongest that a beam considers."""

PROGRESS = np.dtype(
    [
        ("clean", np.int64),  # Samples since one was unusable.
        ("learned", np.int64),
        ("status", np.int64),  # The flag that the weights deserve.
        ("dither", np.uint64),
        ("target", np.float64),  # Recent powers.
        ("error", np.float64),
        ("probe", np.float64),  # That of the filter's response to the simulated leak.
        ("input_level", np.float64, 2),  # See `despike`.
        ("reference_level", np.float64, 2),
    ]
)
SCHEDULE = np.dtype(
    [
        ("pending", np.int64),  # Snapshots since the weights were solved for.
        ("interval", np.int64),
        ("weight", np.float64),  # The sum of the snapshots' weights, and of their squares.
        ("squares", np.float64),
        ("surge", np.float64),  # The output's power over a few samples.
    ]
)
AIM = np.dtype(
    [
        ("look", np.float64),  # NaN until a source is found.
        ("miss", np.float64),  # The degrees from `near` at which it was found.
        ("followed", np.int64),  # Its place in `heard`, or -1 if it is not there.
        ("heard", np.float64, 2 * MOST_SOURCES),  # The sources' angles, then their SNRs.
    ]
)


class Following(NamedTuple):
    """How a beam follows a direction stage. `positions` is empty if it does not."""

    positions: Floats
    """In wavelengths, scaled for the elevation: phases are 2π (y cos a − x sin a + z)."""
    near: float
    """NaN for the strongest source."""
    reach: float
    """The most degrees from `near` at which a source is taken up."""
    gains: Complexes
    aligned: Complexes
    """The beams before they are steered."""


class BeamConstants(NamedTuple):
    filter: FilterConstants
    """Empty if the weights are solved for, which spares compiling the rule."""
    block_filter: FilterConstants
    """The same, but it forgets as much for each of a block's rows as for all that it stands for."""
    main: int
    """The channel that is the target, or `NO_MAIN` for a reference."""
    min_coherence: float
    leak: float
    """The share of the wanted signal's power that channel errors may put past the blocking."""
    forgetting: float | None
    """Of the covariance, or 0 if frozen. None if the filter's own rule learns."""
    following: Following
    scratch: Floats
    """Rows for a regressor, a snapshot and a number."""


class Subbands(NamedTuple):
    """What a look direction on real samples needs besides. Compiled code never sees it."""

    analysis: Analysis
    output: Floats
    """Overlapping frames of the beam, or of the aligned sensors if a filter's rule learns."""
    covariance: Complexes
    """(bands, sensors, sensors). It is empty if a filter's rule learns, as the weights are."""
    weights: Complexes
    level: Floats
    """See `despike`."""
    clean: Integers
    """Samples since one was unusable."""


class Beam(NamedTuple):
    filter: FilterState
    channels: Floats
    """The filter's regressor."""
    targets: Floats
    """The target's delay line."""
    outputs: Floats
    """The last outputs, which stand for the wanted signal in a simulated leak."""
    beams: Complexes
    """Sensors to the target and the channels; empty where the sensors are taken as they are."""
    covariance: Complexes
    """Of the sensors, in the lower triangle; empty unless the weights are solved for."""
    means: Floats
    """Two rows of a snapshot's floats: their sum, weighted as the covariance is, and the DC offset
    that is taken off."""
    block: Complexes
    """The covariance of the reference and the sensors; empty unless block RLS can be used."""
    held: Floats
    """Snapshots that have yet to join either."""
    combiner: Floats
    """Solved weights, from a snapshot's floats to the output's, and then to the main beam's."""
    progress: Array
    schedule: Array
    aim: Array
    recent: Floats
    """A row holds the target, then the channels."""
    subbands: Subbands | tuple[()]
