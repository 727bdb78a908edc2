"""From a filter's `update` method to the compiled loop round it."""

import collections
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numba import carray

from qstream.arrays import Floats
from qstream.compiler import callback, compiled
from qstream.filters import loop
from qstream.filters.level import LEVELS
from qstream.filters.native import SIGNATURE, advance

Shapes = Mapping[str, tuple[int, ...]]
GIVEN = ("d", "energy", "power", "weight")
"""What `update` may ask for by name, besides its own arrays."""


class Rule(NamedTuple):
    """All that decides a loop's machine code. Sizes and the parameters' values do not."""

    update: Callable[..., None]
    planes: int
    parameters: tuple[tuple[str, type], ...]
    memory: tuple[tuple[str, int], ...]
    """Each array's name and number of axes."""
    scratch: tuple[tuple[str, int], ...]

    @property
    def arguments(self) -> list[str]:
        """The names that `update` takes after self, w, x and e."""
        return list(inspect.signature(self.update).parameters)[4:]


def places(shapes: Shapes, start: int) -> tuple[dict[str, slice], int]:
    """Where arrays lie if they follow each other from `start`, and where they end."""
    found = {}
    for name, shape in shapes.items():
        found[name] = slice(start, start + math.prod(shape))
        start = found[name].stop
    return found, start


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that fewer vector loads straddle two."""
    size = math.prod(shape)
    block = np.zeros(size + 8)
    start = -block.ctypes.data % 64 // 8
    return block[start : start + size].reshape(shape)


def pack(
    header: dict[int, float], values: list[float], memory: Shapes, scratch: Shapes, planes: int
) -> Floats:
    """The array of numbers that `loop.adapt_block` and `_binding` read."""
    shapes = {**memory, **scratch}
    end = loop.HEADER + len(values) + sum(1 + len(shape) for shape in shapes.values())
    in_memory, memory_size = places(memory, len(LEVELS))
    in_scratch, end = places(scratch, -(-end // 8) * 8)
    starts = in_memory | in_scratch
    table = [each for name, shape in shapes.items() for each in (starts[name].start, *shape)]
    header = header | {loop.MEMORY: memory_size, loop.SCRATCH: end}
    head = [header.get(place, 0) for place in range(loop.HEADER)] + values + table
    numbers = aligned_zeros(end + int(2 * header[loop.ROWS] + planes * header[loop.COLUMNS]))
    numbers[: len(head)] = head
    return numbers


@functools.cache
def compile_rule(rule: Rule) -> Any:
    """The rule's loop as a C function, which lives as long as the process."""
    own = {
        "PLANES": rule.planes,
        "TAKES_WEIGHT": "weight" in rule.arguments,
        "regressor": compiled(loop.REGRESSORS[rule.planes]),
        "update": compiled(_binding(rule)),
    }
    # Numba takes globals for constants. A closure would do too, but its cache key is a pickle of
    # the closure's contents, which differs between processes.
    return callback(FunctionType(loop.adapt_block.__code__, vars(loop) | own), SIGNATURE)


def _binding(rule: Rule) -> Callable[..., None]:
    """A function that calls `update` with the arguments that it names.

    Numba can't build a call of varying form, so this one is written out, as `dataclasses` does.
    """
    place = iter(range(loop.HEADER, 2**31))
    values = [f"{kind.__name__}(numbers[{next(place)}])" for _, kind in rule.parameters]
    arguments = {name: name for name in GIVEN}
    for home, arrays in (("memory", rule.memory), ("numbers", rule.scratch)):
        for name, axes in arrays:
            start, *shape = (f"int(numbers[{next(place)}])" for _ in range(1 + axes))
            arguments[name] = f"carray(advance({home}, {start}), ({', '.join(shape)},))"
    named = ", ".join(arguments[name] for name in rule.arguments)
    source = (
        f"def bound(numbers, memory, w, x, e, {', '.join(GIVEN)}):\n"
        f"    update(Parameters({', '.join(values)}), w, x, e, {named})"
    )
    names: dict[str, Any] = {
        "__name__": __name__,
        "Parameters": collections.namedtuple("Parameters", dict(rule.parameters)),  # type: ignore[misc]
        "update": compiled(rule.update),
        "advance": advance,
        "carray": carray,
    }
    exec(source, names)
    return names["bound"]  # type: ignore[no-any-return]
