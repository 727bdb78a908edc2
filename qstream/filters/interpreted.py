"""A user's rule as Python: where Numba can't compile it, or before it has."""

import logging
import math
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from qstream.core.arrays import Floats
from qstream.filters.rule import GIVEN, WINDOW, pick_arguments
from qstream.filters.window import slide

if TYPE_CHECKING:
    from qstream.filters.filter import Filter

log = logging.getLogger(__name__)

_RUNNING: weakref.WeakValueDictionary[int, "Interpreter"] = weakref.WeakValueDictionary()


class Interpreter:
    """Calls a filter's update. An exception can't pass through the loop, so it is kept for later.

    One that is `shared` serves all of a stage's streams, and an exception costs only the one at
    hand: its weights become NaN, which to the task is divergence.
    """

    def __init__(self, filter: "Filter", *, shared: bool = False) -> None:
        self.filter, self._shared = filter, shared
        self._error: BaseException | None = None
        _RUNNING[id(self)] = self

    def __call__(self, mu: float, memory: Floats, w: Floats, *given: Any) -> None:
        if self._error is not None:
            return
        if "mu" in self.filter.declared:  # It may differ from sample to sample, or node to node.
            vars(self.filter)["mu"] = self.filter.declared["mu"].kind(mu)
        try:
            self.update(memory, w, *given)
        except BaseException as error:
            if not self._shared:
                self._error = error
                return
            name = type(self.filter).__name__
            log.exception("%s.update failed, and the filter starts again", name)
            w.fill(math.nan)

    def update(self, memory: Floats, w: Floats, x: Any, e: Floats, *given: Any) -> None:
        """One update, from a node's row of memory and the values of `GIVEN`."""
        layout, values = self.filter.layout, dict(zip(GIVEN, given, strict=True))
        known = values | layout.views(memory)
        known |= {name: np.zeros(shape) for name, shape in layout.scratch.items()}
        if WINDOW[0] in known:
            slide(w, x, values["d"], *(known[name] for name in WINDOW))
        update = layout.rule.update
        if update(self.filter, w, x, e, *pick_arguments(update, known)) is not None:
            raise TypeError(f"{update.__qualname__} must change w in place, and return nothing")

    def raise_error(self) -> None:
        """Raise what the update raised, if it did."""
        error, self._error = self._error, None
        if error is not None:
            raise error


def dispatch(owner: int, *arguments: Any) -> None:
    """Call the `Interpreter` with this `id`."""
    _RUNNING[owner](*arguments)
