"""State for many streams: the arrays of one, stacked along a leading axis of slots."""

import math
import mmap
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from qstream.core import named
from qstream.core.arrays import Array
from qstream.core.compiler import compiled_as

_SMALL = 2**16


class Slots:
    """`arrays` has the form of `initial`. It is replaced as it grows, so keep no view of it."""

    def __init__(self, initial: Any) -> None:
        self._initial = initial
        self.arrays = named.transform(lambda one: np.zeros((0, *one.shape), one.dtype), initial)
        self._capacity = 0
        self._free: list[int] = []

    def __len__(self) -> int:
        return self._capacity - len(self._free)

    def add(self) -> int:
        """A slot in the initial state."""
        if not self._free:
            before, self._capacity = self._capacity, max(2 * self._capacity, 1)
            self.arrays = named.transform(self._grown, self.arrays)
            self._free = list(reversed(range(before, self._capacity)))
        self.reset(slot := self._free.pop())
        return slot

    def reset(self, slot: int) -> None:
        for stack, one in zip(named.leaves(self.arrays), named.leaves(self._initial), strict=True):
            stack[slot] = one

    def remove(self, slot: int) -> None:
        self._free.append(slot)

    def _grown(self, stack: Array) -> Array:
        # Mapped pages take no memory until a slot in them is used, and unlike the heap's they go
        # back to the system at the next growth.
        shape = self._capacity, *stack.shape[1:]
        size = math.prod(shape) * stack.itemsize
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE) if size > _SMALL else bytearray(size)
        grown: Array = np.ndarray(shape, stack.dtype, memory)
        grown[: len(stack)] = stack
        return grown


def select(arrays: Any, index: int | slice) -> Any:
    """The same tuple, with each of its arrays indexed. Compiled code can call it too."""
    return named.transform(lambda stack: stack[index], arrays)


def _select(arrays: Any, index: Any) -> Callable[..., Any]:
    # Numba can't build a tuple in a loop, so this writes the expression out.
    classes: dict[str, type] = {}

    def expression(kind: Any, name: str) -> str:
        if isinstance(kind, types.Array):
            return f"{name}[index]"
        parts = "".join(expression(part, f"{name}[{i}]") + "," for i, part in enumerate(kind))
        if not isinstance(kind, types.BaseNamedTuple):
            return f"({parts})"
        classes[label := f"class{len(classes)}"] = kind.instance_class
        return f"{label}({parts})"

    source = f"lambda arrays, index: {expression(arrays, 'arrays')}"
    function: Callable[..., Any] = eval(source, {"__name__": __name__, **classes})
    return function


compiled_as(select, _select)
