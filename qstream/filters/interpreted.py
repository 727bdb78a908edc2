"""The loop for a rule that Numba can't compile: it calls back into Python for each update."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from numba import objmode

from qstream.arrays import Floats
from qstream.compiler import allocating
from qstream.filters.loop import MEMORY_APART, OWNER
from qstream.filters.native import Pointer, carray
from qstream.filters.rule import compile_loop, plain_loop

_RUNNING: weakref.WeakValueDictionary[int, "Interpreter"] = weakref.WeakValueDictionary()


class Interpreter:
    """One filter's update. An exception can't pass through the loop, so it is kept for later."""

    def __init__(self, update: Callable[..., None]) -> None:
        self._update = update
        self._error: BaseException | None = None
        _RUNNING[id(self)] = self

    def __call__(self, *arguments: Any) -> None:
        if self._error is None:
            try:
                self._update(*arguments)
            except BaseException as error:
                self._error = error

    def raise_error(self) -> None:
        """Raise what the update raised, if it did."""
        error, self._error = self._error, None
        if error is not None:
            raise error


@functools.cache
def interpreting_loop(planes: int, normalised: bool, takes: frozenset[str]) -> Any:
    """A C function that calls the `Interpreter` whose `id` is its `sizes[OWNER]`."""
    return compile_loop(_call_python, planes, normalised, takes)


@functools.cache
def plain_interpreting_loop(planes: int, normalised: bool, takes: frozenset[str]) -> int:
    """The same as plain Python."""
    return plain_loop(_call_python, planes, normalised, takes)


@allocating
def _call_python(
    sizes: Pointer,
    numbers: Pointer,
    memory: Pointer,
    w: Floats,
    x: Any,
    e: Floats,
    d: Floats,
    energy: float,
    power: float,
    weight: float,
) -> None:
    owner, row = sizes[OWNER], carray(memory, sizes[MEMORY_APART])
    with objmode():
        _dispatch(owner, row, w, x, e, d, energy, power, weight)


def _dispatch(owner: int, *arguments: Any) -> None:
    _RUNNING[owner](*arguments)
