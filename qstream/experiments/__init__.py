"""The published experiments, run through the product's own filters and simulators."""

from collections.abc import Callable

from qstream.experiments import array, cooperation, gradient, steady_state, wind
from qstream.experiments.outcome import Outcome, Track

EXPERIMENTS: dict[str, Callable[[Track], Outcome]] = {
    "gradient": gradient.run,
    "wind": wind.run,
    "array": array.run,
    "cooperation": cooperation.run,
    "steady_state": steady_state.run,
}
