"""Many trials of one sensor network, and each node's MSD at each round, averaged over them."""

from typing import NamedTuple

import numpy as np

from qstream.arrays import Floats
from qstream.compiler import kernel
from qstream.experiments.outcome import decibels
from qstream.filters import IncAAPA
from qstream.filters.steps import FilterConstants, FilterState, adapt, push
from sensors.network import Network, Signal

NODES, TAPS, MU, DELTA = 10, 4, 0.2, 1e-3
SIGNALS: dict[str, Signal] = {"AR": "ar", "ARMA": "arma", "Ikeda": "ikeda"}


class Settling(NamedTuple):
    """A learning curve's level over its last quarter, and the rounds to come within 3 dB of it."""

    msd_db: float
    rounds: int
    """All of them, if the curve ends no lower than it began."""


def settling(curve: Floats) -> Settling:
    level = curve[-len(curve) // 4 :].mean()
    rounds = int(np.argmax(curve < 2 * level)) + 1 if level < curve[0] else len(curve)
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

    def msd(self, ring: IncAAPA) -> Floats:
        """The MSD after each node's update, as (rounds, nodes)."""
        truth, constants = ring.from_weights(self._weights), ring.constants()
        squares = np.zeros(self.x.shape[1:])
        for x, d in zip(self.x, self.d, strict=True):
            lines = np.zeros((ring.nodes, ring.inputs))
            samples = x[..., None].view(np.float64), d[..., None].view(np.float64)
            _add_deviations(constants, ring.start(), lines, *samples, truth, np.empty(2), squares)
        return squares / (len(self.x) * ring.model.redundancy)


@kernel
def _add_deviations(
    constants: FilterConstants,
    state: FilterState,
    lines: Floats,
    x: Floats,
    d: Floats,
    truth: Floats,
    y: Floats,
    squares: Floats,
) -> None:
    for n in range(len(x)):
        for k in range(len(lines)):
            push(lines[k], x[n, k])
            adapt(constants, state, k, lines[k], d[n, k], y, 1.0)
            w = state.weights[min(k, len(state.weights) - 1)]
            for row in range(truth.shape[0]):
                for i in range(truth.shape[1]):
                    squares[n, k] += (w[row, i] - truth[row, i]) ** 2
