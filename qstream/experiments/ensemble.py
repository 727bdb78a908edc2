"""Many trials of one sensor network, and each node's MSD at each round, averaged over them."""

from typing import NamedTuple

import numpy as np

from qstream.core.arrays import Floats
from qstream.experiments.outcome import decibels
from qstream.filters import IncAAPA, learning_curve
from sensors.network import Network, Signal

NODES, TAPS, DELTA = 10, 4, 1e-3
MU, SMALL_MU = 0.2, 0.02
"""The two readings of the step, which the paper prints as "02"."""
SIGNALS: dict[str, Signal] = {"AR": "ar", "ARMA": "arma", "Ikeda": "ikeda"}


class Settling(NamedTuple):
    """A learning curve's level over its last quarter, and the rounds to come within 3 dB of it."""

    msd_db: float
    rounds: int
    """All of them, if the curve ends no lower than it began."""


def settling(curve: Floats) -> Settling:
    level = curve[-len(curve) // 4 :].mean()
    rounds = int(np.argmax(curve < 2 * level)) if level < curve[0] else len(curve)
    return Settling(float(decibels(level)), rounds)


class Ensemble:
    """Independent trials with one profile of noise. `x` and `d` are (trials, rounds, nodes)."""

    def __init__(self, signal: Signal, trials: int, rounds: int) -> None:
        self.noise_variance = Network(NODES).noise_variance
        noise = np.tile(self.noise_variance, trials)
        network = Network(trials * NODES, taps=TAPS, signal=signal, noise_variance=noise)
        self.x, self.d = (
            values.reshape(rounds, trials, NODES).swapaxes(0, 1).copy()
            for values in network.read(rounds)
        )
        self._weights = [network.h, network.g]

    def msd(self, network: IncAAPA) -> Floats:
        """Each node's MSD before each round, as (rounds, nodes)."""
        return learning_curve(network, self.x, self.d, truth=self._weights).msd
