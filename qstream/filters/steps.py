"""One sample's work for any filter, to be composed by kernels.

`x` is a flat regressor in the order (tap, part); `d` and `y` hold one float per real output.
"""

from collections.abc import Callable
from typing import Any

from qstream.arrays import Floats
from qstream.compiler import choice, compiled
from qstream.filters.core import Core, Lms, Projection, QuaternionLms, Rls
from qstream.filters.equations import HUGE, evaluate, usable
from qstream.filters.lms import correct_lms
from qstream.filters.projection import correct_projection
from qstream.filters.qlms import correct_qlms, evaluate_qlms
from qstream.filters.rls import correct_rls
from qstream.filters.rows import erase


def _by_method(steps: dict[type, Callable[..., Any]]) -> Callable[..., Any]:
    return choice(lambda core, *_: steps[core.types[-1].instance_class])


predict = _by_method(
    {Lms: evaluate, QuaternionLms: evaluate_qlms, Projection: evaluate, Rls: evaluate}
)
"""predict(core, x, y) writes the filter's output for x into y, and gives |x|²."""

_correct = _by_method(
    {
        Lms: correct_lms,
        QuaternionLms: correct_qlms,
        Projection: correct_projection,
        Rls: correct_rls,
    }
)


@compiled
def adapt(core: Core, x: Floats, d: Floats, y: Floats, weight: float) -> bool:
    """Write the output into `y`, then learn that x gives d, with this weight in the cost.

    It gives False, and changes nothing, if the sample is not finite or the filter has diverged.
    """
    energy = predict(core, x, y)
    fine: bool = energy < HUGE**2 and usable(d, y, weight)
    if fine and not core.settings.frozen:
        _correct(core, x, d, y, energy, weight)
    return fine


@compiled
def clear(core: Core) -> None:
    """Forget all that was learned."""
    erase(core.weights)
    erase(core.memory)
    for i in range(len(core.running)):
        core.running[i] = 0.0
