"""From a filter's `update` method to the compiled loop round it."""

import collections
import dis
import functools
import inspect
import itertools
import math
import re
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba.core.errors import NumbaError

from qstream.arrays import Floats
from qstream.compiler import callback, compiled, inlined, without_inlining
from qstream.filters import loop
from qstream.filters.level import LEVEL_FLOATS
from qstream.filters.native import SIGNATURE, advance, carray, plain_address

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]
GIVEN = ("d", "energy", "power", "weight")
"""What `update` may ask for by name, besides its own arrays."""
_LINE = 8
"""Floats in a cache line. Arrays start on one, so that fewer vector loads straddle two."""


class Fixed(int):
    """The length of a short axis, which is compiled into the loop so that it unrolls."""


class Rule(NamedTuple):
    """All that decides a loop's machine code. Sizes and the parameters' values do not."""

    update: Callable[..., Any]
    planes: int
    normalised: bool
    parameters: tuple[tuple[str, type], ...]
    memory: tuple[tuple[str, tuple[int, ...]], ...]
    """Each array's name, and its shape with 0 for any axis that is not `Fixed`."""
    scratch: tuple[tuple[str, tuple[int, ...]], ...]

    @property
    def takes(self) -> frozenset[str]:
        """Those of `GIVEN` that the update names."""
        return frozenset(arguments(self.update)).intersection(GIVEN)


def outline(shapes: Shapes) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """Shapes as a `Rule` has them."""
    return tuple(
        (name, tuple(int(n) if isinstance(n, Fixed) else 0 for n in shape))
        for name, shape in shapes.items()
    )


@functools.cache
def arguments(update: Callable[..., Any]) -> tuple[str, ...]:
    """The names that `update` takes after self, w, x and e."""
    return tuple(inspect.signature(update).parameters)[4:]


@functools.cache
def check_update(update: Callable[..., Any], memory: tuple[str, ...], *scratch: str) -> None:
    """Refuse an update that can't be called, or whose work would be lost."""
    names, known = list(inspect.signature(update).parameters), (*GIVEN, *memory, *scratch)
    if len(names) < 4 or not set(names[4:]) <= set(known):
        wanted = f"self, w, x, e, and then any of {', '.join(known)}"
        raise TypeError(f"{update.__qualname__} must take {wanted}; it takes {', '.join(names)}")
    for before, step in itertools.pairwise(dis.get_instructions(update)):
        in_place = before.opname == "BINARY_OP" and before.argrepr.endswith("=")
        if step.opname == "STORE_FAST" and step.argval in (names[1], *memory) and not in_place:
            advice = f"as in `{step.argval} += ...` or `{step.argval}[:] = ...`"
            raise TypeError(f"{update.__qualname__} must change {step.argval} in place, {advice}")


def places(shapes: Shapes, start: int = LEVEL_FLOATS) -> tuple[dict[str, slice], int]:
    """Where arrays lie if they follow each other from `start`, and where they end."""
    found, start = {}, start + -start % _LINE
    for name, shape in shapes.items():
        found[name] = slice(start, end := start + math.prod(shape))
        start = end + -end % _LINE
    return found, start


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line."""
    size = math.prod(shape)
    block = np.zeros(size + _LINE)
    start = -(block.ctypes.data // block.itemsize) % _LINE
    return block[start : start + size].reshape(shape)


def pack(
    header: dict[int, int], values: list[float], memory: Shapes, scratch: Shapes, planes: int
) -> Floats:
    """The array that describes a filter to the loop."""
    shapes, first = {**memory, **scratch}, loop.HEADER + len(values)
    last = first + sum(1 + len(shape) for shape in shapes.values())
    (in_memory, memory_size), (in_scratch, end) = places(memory), places(scratch, last)
    header = header | {loop.MEMORY_APART: memory_size, loop.SCRATCH: end}
    where = in_memory | in_scratch
    numbers = aligned_zeros(end + 2 * header[loop.ROWS] + planes * header[loop.COLUMNS])
    numbers[loop.HEADER : first] = values
    sizes = numbers.view(np.int64)
    sizes[list(header)] = list(header.values())
    sizes[first:last] = [n for name, shape in shapes.items() for n in (where[name].start, *shape)]
    return numbers


@functools.cache
def compile_rule(rule: Rule) -> Any:
    """The rule's loop as a C function, which lives as long as the process; or Numba's objection."""
    try:
        return compile_loop(inlined(_binding(rule)), rule.planes, rule.normalised, rule.takes)
    except Exception as error:  # Numba has no one class for all that it can't compile.
        return _objection(error)


def compile_loop(
    update: Callable[..., None], planes: int, normalised: bool, takes: frozenset[str]
) -> Any:
    """A copy of `loop.adapt_block` round this update, as a C function."""
    return callback(_copy_loop(update, planes, normalised, takes), SIGNATURE)


@functools.cache
def plain_rule(rule: Rule) -> int:
    """The address of the rule's loop as plain Python."""
    return plain_loop(inlined(_binding(rule)), rule.planes, rule.normalised, rule.takes)


def plain_loop(
    update: Callable[..., None], planes: int, normalised: bool, takes: frozenset[str]
) -> int:
    """The address of a copy of `loop.adapt_block` round this update, as plain Python."""
    return plain_address(without_inlining(_copy_loop(update, planes, normalised, takes)))


def _copy_loop(
    update: Callable[..., None], planes: int, normalised: bool, takes: frozenset[str]
) -> Callable[..., int]:
    own = {"PLANES": planes, "NORMALISED": normalised, "update": update}
    own |= {"TAKES_ENERGY": "energy" in takes, "TAKES_WEIGHT": "weight" in takes}
    own["regressor"] = inlined(loop.REGRESSORS[planes])
    # Numba takes globals for constants. A closure would do too, but its cache key is a pickle of
    # the closure's contents, which differs between processes.
    return FunctionType(loop.adapt_block.__code__, vars(loop) | own)


def _binding(rule: Rule) -> Callable[..., None]:
    """A function that calls `update` with the arguments that it names.

    Numba can't build a call of varying form, so this one is written out, as `dataclasses` does.
    """
    given, place = {name: name for name in GIVEN}, itertools.count(loop.HEADER)
    # A float stays NumPy's, since Python's own raises an exception when it is divided by zero.
    casts = ("" if kind is float else kind.__name__ for _, kind in rule.parameters)
    values = [f"{cast}(numbers[{next(place)}])" for cast in casts]
    for home, arrays in (("memory", rule.memory), ("numbers", rule.scratch)):
        for name, axes in arrays:
            start, *lengths = (f"sizes[{next(place)}]" for _ in range(1 + len(axes)))
            shape = "".join(f"{fixed or read}, " for fixed, read in zip(axes, lengths, strict=True))
            given[name] = f"carray(advance({home}, {start}), ({shape}))"
    named = ", ".join(given[name] for name in arguments(rule.update))
    source = (
        f"def bound(sizes, numbers, memory, w, x, e, {', '.join(GIVEN)}):\n"
        f"    update(Parameters({', '.join(values)}), w, x, e, {named})"
    )
    # Compiled alone, the update would not know the lengths that are fixed.
    unrolled = any(any(axes) for _, axes in rule.memory)
    names: dict[str, Any] = {
        "__name__": __name__,
        "Parameters": collections.namedtuple("Parameters", dict(rule.parameters)),
        "update": (inlined if unrolled else compiled)(rule.update),
        "advance": advance,
        "carray": carray,
    }
    exec(source, names)
    return names["bound"]  # type: ignore[no-any-return]


def _objection(error: Exception) -> str:
    """The innermost cause in Numba's long message, and the line of the rule that it names."""
    text = re.sub(r"\x1b\[\d+m", "", str(error)) if isinstance(error, NumbaError) else repr(error)
    inner = text.split("raised a specific error:", 1)[-1]
    lines = [line.strip() for line in inner.splitlines() if line.strip()]
    causes = [line for line in lines if "Failed in nopython mode" not in line]
    cause = " ".join(causes[:2]) if causes[0].endswith(":") else causes[0]
    place = re.search(r'File "[^"]+", line \d+', inner)
    return f"{cause} ({place[0]})" if place else cause
