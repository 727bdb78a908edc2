"""What runs round every rule: the output, the error, the checks, a network's links, and the calls.

This is the one module that works with pointers. With them each rule is compiled once, to a C
function, and no task or size of filter needs it compiled again. `layout.py` says what lies where.
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from numba import objmode

from qstream.core.arrays import Floats, Integers
from qstream.core.compiler import allocating, always_compiled, compiled, inlined
from qstream.core.native import (
    LANES,
    Pointer,
    address_of,
    advance,
    at,
    call,
    carray,
    copy_lanes,
    integers,
    pointer,
    restrict,
)
from qstream.filters import layout, level, topology
from qstream.filters.algebra import product
from qstream.filters.interpreted import dispatch
from qstream.filters.layout import COLUMNS, ROWS, USED, FilterConstants, FilterState
from qstream.filters.limits import HUGE, TINY
from qstream.filters.rule import GIVEN, WINDOW, Rule, pick_arguments
from qstream.filters.window import slide

FAILED, UNUSABLE, USABLE = range(3)
"""What became of the last sample. A C function that raises an exception gives 0."""
PREDICT = -1.0
"""As a sample's weight: give the output, and learn nothing."""
BLOCK = 256
"""Samples that a delay line takes in at once, so that each regressor is a slice and none moves."""

_LOOP = "i* f* f* f* f* f* f* i i i i i i f"
_GUARD = "i* f* f* f* f* f* f* i i i f f f"

# Each rule's copy of `adapt_block` has its own values of these.
PLANES: int = 1
NORMALISED = TAKES_ENERGY = TAKES_WEIGHT = False
regressor: Any = None
update: Any = None


def rule_address(rule: Rule) -> int:
    """That of the rule's loop. It raises whatever Numba does if it can't compile the rule."""
    return address_of(_loop_round(_binding(rule), rule.planes, rule.normalised, rule.takes), _LOOP)


def interpreter_address(rule: Rule) -> int:
    """That of a loop which calls the `Interpreter` whose `id` is its `OWNER`."""
    return address_of(_loop_round(_call_python, rule.planes, rule.normalised, rule.takes), _LOOP)


def network_address() -> int:
    """That of the loop which goes round a rule's, for links or a step for each node."""
    return address_of(network_block, _LOOP)


def guard_address() -> int:
    """That of the control of adaptation, which all rules without a delta share."""
    return address_of(guard, _GUARD)


def adapt_block(
    sizes: Pointer,
    numbers: Pointer,
    weights: Pointer,
    memories: Pointer,
    xs: Pointer,
    ds: Pointer,
    ys: Pointer,
    count: int,
    first_node: int,
    nodes: int,
    per_sample: int,
    per_node: int,
    per_plane: int,
    weight: float,
) -> int:
    """Visit `nodes` nodes in turn, `count` times. `ds` and `ys` are in that order.

    The regressors in `xs` lie `per_sample` and `per_node` floats apart, and so may overlap as in a
    delay line. Their planes lie `per_plane` apart; with 0, each tap has its parts side by side.
    """
    restrict()
    rows, columns, used = sizes[ROWS] if PLANES == 1 else PLANES, sizes[COLUMNS], sizes[USED]
    weights_apart, memory_apart = sizes[layout.WEIGHTS_APART], sizes[layout.MEMORY_APART]
    copy = advance(numbers, sizes[layout.SCRATCH])
    e = carray(advance(copy, PLANES * columns), rows)
    weighted, guarded = 0 <= weight < HUGE**3, sizes[layout.GUARD] and sizes[layout.REDUNDANCY]
    weight *= sizes[layout.REDUNDANCY]

    status, n, k = UNUSABLE, 0, 0
    for visit in range(count * nodes):
        node = first_node + k
        w = carray(advance(weights, node * weights_apart), (rows, columns))
        memory = advance(memories, node * memory_apart)
        d, y = carray(advance(ds, visit * rows), rows), carray(advance(ys, visit * rows), rows)
        x, apart = advance(xs, n * per_sample + k * per_node), per_plane
        n, k = (n, k + 1) if k + 1 < nodes else (n + 1, 0)
        if PLANES > 1 and not apart:
            if sizes[layout.FORMS] == 1:
                for m in range(used):
                    for part in range(PLANES):
                        copy[part * columns + m] = x[m * PLANES + part]
            else:
                for m in range(used):
                    for part in range(PLANES):
                        value = x[(m >> 1) * PLANES + part]
                        copy[part * columns + m] = -value if part and m & 1 else value
            x, apart = copy, columns
        elif PLANES > 1 and used < columns:
            for m in range(0, used, LANES):
                for part in range(PLANES):
                    to, source = advance(copy, part * columns + m), advance(x, part * apart + m)
                    copy_lanes(to, source, used - m)
            x, apart = copy, columns

        energy = product(w, regressor(x, apart, columns), y)
        if not (NORMALISED or TAKES_ENERGY):
            # Left unused, |x|² costs nothing. A huge x shows in y, unless the weights are zero.
            energy = 0.0 if y[0] else product(w, regressor(x, apart, columns), y)
        status = USABLE if weighted and energy < HUGE**2 else UNUSABLE
        output = target = error = 0.0  # The squares of y, d and e.
        for row in range(rows):
            e[row] = difference = d[row] - y[row]
            output += y[row] * y[row]
            target, error = target + d[row] * d[row], error + difference * difference
            if not TINY < abs(difference) < HUGE:  # One test, off the path from y to the next w.
                e[row] = 0.0
                if not abs(difference) < HUGE:
                    status = UNUSABLE
                    break
        learning, power = status == USABLE and weight > 0, math.nan

        if NORMALISED and guarded:
            levels = carray(advance(memory, layout.LEVELS_START), level.LEVEL_FLOATS)
            if not level.is_steady(levels, energy):
                own = sizes, numbers, weights, memory, x, pointer(d), pointer(y)
                squares = energy, target, error
                learning = call(sizes[layout.GUARD], (*own, node, apart, learning, *squares)) != 0
            elif learning:
                level.observe(levels, energy, output, target, error)
            if learning:
                power = level.follow(levels, energy)
        if not learning:
            continue

        if not TAKES_WEIGHT and weight != 1:  # Weighting a squared error scales its equation.
            root, scaled = math.sqrt(weight), carray(advance(copy, PLANES * columns + rows), rows)
            for part in range(PLANES):
                for i in range(columns):
                    copy[part * columns + i] = root * x[part * apart + i]
            for row in range(rows):
                e[row], scaled[row] = root * e[row], root * d[row]
            x, apart, d, energy = copy, columns, scaled, weight * energy
        taps = regressor(x, apart, columns)
        update(sizes, numbers, memory, w, taps, e, d, energy, power, weight, node)
    return status


def guard(
    sizes: Pointer,
    numbers: Pointer,
    weights: Pointer,
    memory: Pointer,
    x: Pointer,
    ds: Pointer,
    ys: Pointer,
    node: int,
    apart: int,
    learning: int,
    energy: float,
    target: float,
    error: float,
) -> int:
    """Control adaptation on a sample that is a rise or faint. It gives 1 to learn from it."""
    rows, columns, inputs = sizes[ROWS], sizes[COLUMNS], sizes[layout.PLANES] * sizes[COLUMNS]
    levels = carray(advance(memory, layout.LEVELS_START), level.LEVEL_FLOATS)
    output = 0.0  # Of all of y, even where d is unusable.
    for row in range(rows):
        output += ys[row] * ys[row]
    _erase(ys, 0, rows if level.is_bursting(levels, energy, output) else 0)
    if not (learning and level.observe(levels, energy, output, target, error)):
        return learning

    verdict = level.judge(levels, energy, error)
    if verdict == level.CLEAR:
        _forget(sizes, weights, memory, node)
    elif verdict == level.HOLD or level.may_be_stalled(levels, energy):
        flat, d = carray(advance(numbers, sizes[layout.SCRATCH]), inputs), carray(ds, rows)
        for i in range(inputs):
            flat[i] = x[i // columns * apart + i % columns]
        background = carray(advance(memory, sizes[layout.BACKGROUND]), (rows, inputs))
        if level.try_background(levels, background, flat, d, energy, target, error):
            # What the rule remembers of the louder input, such as RLS's P, would hold it back.
            _erase(memory, layout.ARRAYS_START, sizes[layout.MEMORY_APART])
        memory[layout.HELD] += verdict == level.HOLD
    return int(verdict == level.LEARN)


def network_block(
    sizes: Pointer,
    numbers: Pointer,
    weights: Pointer,
    memories: Pointer,
    xs: Pointer,
    ds: Pointer,
    ys: Pointer,
    count: int,
    first_node: int,
    nodes: int,
    per_sample: int,
    per_node: int,
    per_plane: int,
    weight: float,
) -> int:
    """`adapt_block`, with each node's own step, and with the weights passing over the links."""
    own, apart = (sizes, numbers, weights, memories), (per_sample, per_node, per_plane)
    frozen = weight == PREDICT or not sizes[layout.REDUNDANCY]
    kind, steps = topology.NONE if frozen else sizes[layout.COOPERATION], sizes[layout.STEPS]
    together, status = 1 if steps or kind == topology.RING else nodes, UNUSABLE
    for n in range(count):
        if kind == topology.CTA and first_node == 0:
            _exchange(*own, 0, sizes[layout.LINK_COUNT])
        for k in range(0, nodes, together):
            node, visit = first_node + k, (n * nodes + k) * sizes[ROWS]
            if kind == topology.RING:
                _exchange(*own, node, node + 1)
            if steps:
                numbers[sizes[layout.MU]] = numbers[steps + node]
            x = advance(xs, n * per_sample + k * per_node)
            sample = x, advance(ds, visit), advance(ys, visit)
            status = call(sizes[layout.INNER], (*own, *sample, 1, node, together, *apart, weight))
            if status == FAILED:
                return FAILED
        if kind == topology.ATC and first_node + nodes == sizes[layout.NODES]:
            _exchange(*own, 0, sizes[layout.LINK_COUNT])
    return status


@compiled
def _exchange(
    sizes: Pointer, numbers: Pointer, weights: Pointer, memories: Pointer, first: int, stop: int
) -> None:
    """Pass the weights over these rows of the table of links."""
    shape, size = (sizes[ROWS], sizes[COLUMNS]), sizes[ROWS] * sizes[COLUMNS]
    noise, loss, key = numbers[layout.LINK_NOISE], numbers[layout.LINK_LOSS], sizes[layout.KEY]
    sent, nodes = advance(numbers, sizes[layout.SENT]), sizes[layout.NODES]
    draws = carray(advance(memories, layout.DRAWS), 1)
    if sizes[layout.COOPERATION] == topology.RING:  # Only this node and the one before take part.
        for node in (first, (first + nodes - 1) % nodes):
            _copy(advance(sent, node * size), 1, advance(weights, node * size), 1, size, 1.0)
    else:
        _copy(sent, 1, weights, 1, nodes * size, 1.0)
    for row in range(first, stop):
        start = advance(numbers, sizes[layout.LINKS] + row * topology.LINK_FLOATS)
        link, shares = carray(start, topology.LINK_FLOATS), carray(advance(start, 5), 4)
        w = advance(weights, int(link[0]) * size)
        if loss:
            shares = carray(advance(sent, nodes * size), 4)
            topology.lose(shares, link, loss, key, draws)
        topology.combine(carray(w, size), carray(sent, (nodes, size)), link, shares)
        if noise:
            topology.disturb(carray(w, shape), sizes[USED], shares, noise, key, draws)


@compiled
def adapt(
    constants: FilterConstants,
    state: FilterState,
    node: int,
    x: Floats,
    d: Floats,
    y: Floats,
    weight: float,
) -> bool:
    """Write the output into `y`, then learn that x gives d, with this weight in the cost.

    It gives False, and learns nothing, if the sample is not finite or the filter has diverged.
    """
    address, numbers = constants
    own = pointer(numbers), pointer(numbers), pointer(state.weights), pointer(state.memory)
    sample = pointer(x), pointer(d), pointer(y)
    return call(address, (*own, *sample, 1, node, 1, 0, 0, 0, weight)) == USABLE


@compiled
def clear(constants: FilterConstants, state: FilterState, node: int) -> None:
    """Forget all that a node has learned, with the weights of any that it cooperates with."""
    sizes = integers(pointer(constants[1]))
    memory = advance(pointer(state.memory), node * sizes[layout.MEMORY_APART])
    _forget(sizes, pointer(state.weights), memory, node)


@compiled
def take_holds(constants: FilterConstants, state: FilterState, node: int) -> int:
    """The samples that a node has held since this was last asked."""
    sizes, memories = integers(pointer(constants[1])), pointer(state.memory)
    place = node * sizes[layout.MEMORY_APART] + layout.HELD
    held, memories[place] = memories[place], 0.0
    return int(held)


@compiled
def _forget(sizes: Pointer, weights: Pointer, memory: Pointer, node: int) -> None:
    size, apart = sizes[ROWS] * sizes[COLUMNS], sizes[layout.WEIGHTS_APART]
    # Over a link, a neighbour would hand the bad weights straight back.
    first, last = (0, sizes[layout.NODES] - 1) if sizes[layout.LINK_COUNT] else (node, node)
    _erase(weights, first * apart, last * apart + size)
    _erase(memory, layout.LEVELS_START, sizes[layout.MEMORY_APART])


@always_compiled
def run_samples(
    address: int,
    numbers: Floats,
    weights: Floats,
    memory: Floats,
    lines: Floats,
    tape: Floats,
    x: Floats,
    d: Floats,
    y: Floats,
    e: Floats,
    weight: float,
    mus: Floats,
    trace: Floats,
    truth: Floats,
) -> bool:
    """Adapt on x and d (time, node, float), and write y and e. False means that the rule raised.

    An x with fewer floats than the `lines` (node, inputs) is a series, and passes through them.
    `tape` (node, plane, float) is scratch. Unless they are empty, `mus` has each sample's step, and
    `trace` (time, node, float) gets each node's weights after each round; or if there is a `truth`
    (node, float), it is added their squared distance from that.
    """
    own = pointer(numbers), pointer(numbers), pointer(weights), pointer(memory)
    (samples, nodes, width), (_, planes, length) = x.shape, tape.shape
    sizes, size, singly = integers(own[0]), nodes * d.shape[2], len(mus) > 0 or len(trace) > 0
    together = len(weights) if len(trace) else nodes  # Shared weights are read after each node.
    for first in range(0, samples, BLOCK):
        count = min(BLOCK, samples - first)
        if width < lines.shape[1]:
            stride = width // planes * sizes[layout.FORMS]
            _fill_tape(tape, x[first : first + count], lines, sizes[layout.FORMS])
            start = advance(pointer(tape), (count - 1) * stride)
            apart = -stride, planes * length, length
        else:
            start, apart = advance(pointer(x), first * nodes * width), (nodes * width, width, 0)
        for n in range(first, first + (count if singly else 1)):
            if len(mus):
                numbers[sizes[layout.MU]] = mus[n]
            for k in range(0, nodes, together):
                xs = advance(start, (n - first) * apart[0] + k * apart[1])
                visit = n * size + k * d.shape[2]
                block = xs, advance(pointer(d), visit), advance(pointer(y), visit)
                visits = 1 if singly else count, k, together
                if call(address, (*own, *block, *visits, *apart, weight)) == FAILED:
                    return False
                for j in range(together if len(trace) else 0):
                    _record(trace[n, k + j], pointer(weights[j]), truth, k + j)
        for i in range(np.uint64(first * size), np.uint64((first + count) * size)):
            e.flat[i] = d.flat[i] - y.flat[i]
    return True


@compiled
def _record(trace: Floats, w: Pointer, truth: Floats, node: int) -> None:
    if not len(truth):
        _copy(pointer(trace), 1, w, 1, len(trace), 1.0)
        return
    total = 0.0
    for i in range(np.uint64(truth.shape[1])):
        total += (w[i] - truth[node, i]) ** 2
    trace[0] += total


@compiled
def _fill_tape(tape: Floats, x: Floats, lines: Floats, forms: int) -> None:
    """Lay out a block, newest first, and then the line. The line becomes the newest regressor."""
    count, nodes, width = x.shape
    planes, taps = tape.shape[1], lines.shape[1] // width
    stride = width // planes * forms
    for k in range(nodes):
        for part in range(width):
            row = pointer(tape[k, part]) if planes > 1 else advance(pointer(tape[k]), part)
            newest, line = advance(pointer(x[count - 1, k]), part), advance(pointer(lines[k]), part)
            _copy(row, stride, newest, -nodes * width, count, 1.0)
            _copy(advance(row, count * stride), stride, line, width, taps, 1.0)
            _copy(line, width, row, stride, taps, 1.0)
            if forms == 2:  # Each value is followed by that of the conjugate.
                _copy(advance(row, 1), 2, row, 2, count + taps, -1.0 if part else 1.0)


@always_compiled
def step_sample(table: int, x: int, floats: int, sample: int, weight: float) -> bool:
    """`run_samples` for one time. An array costs time to pass, so this takes only addresses.

    The `table` has those of the loop, its numbers, the weights, the memory, the lines and a spare
    for them, and then the floats in a line. x has `floats` in all, and the `sample`
    has d, y and e.
    """
    places: Integers = integers(at(table))
    own = at(places[1]), at(places[1]), at(places[2]), at(places[3])
    regressors, inputs, sizes = at(x), places[6], integers(own[0])
    nodes, size = sizes[layout.NODES], sizes[layout.NODES] * sizes[ROWS]
    if floats < nodes * inputs:
        values, lines, width = regressors, at(places[4]), floats // nodes
        regressors = at(places[5]) if weight == PREDICT else lines
        for k in range(nodes):
            line, old = advance(regressors, k * inputs), advance(lines, k * inputs)
            for i in range(inputs - 1, width - 1, -1):
                line[i] = old[i - width]
            _copy(line, 1, advance(values, k * width), 1, width, 1.0)
    d, y, e = at(sample), advance(at(sample), size), advance(at(sample), 2 * size)
    status = call(places[0], (*own, regressors, d, y, 1, 0, nodes, 0, inputs, 0, weight))
    for i in range(size):
        e[i] = d[i] - y[i]
    return status != FAILED


@compiled
def _copy(to: Pointer, to_step: int, source: Pointer, step: int, count: int, sign: float) -> None:
    for n in range(count):
        to[n * to_step] = sign * source[n * step]


@compiled
def _erase(floats: Pointer, start: int, stop: int) -> None:
    for i in range(start, stop):
        floats[i] = 0.0


def _vector(start: Pointer, apart: int, size: int) -> Any:
    return carray(start, size)


def _pair(start: Pointer, apart: int, size: int) -> Any:
    return carray(start, size), carray(advance(start, apart), size)


def _four(start: Pointer, apart: int, size: int) -> Any:
    b, c, d = advance(start, apart), advance(start, 2 * apart), advance(start, 3 * apart)
    return carray(start, size), carray(b, size), carray(c, size), carray(d, size)


@functools.cache
def _loop_round(
    update: Callable[..., None], planes: int, normalised: bool, takes: frozenset[str]
) -> Callable[..., int]:
    """A copy of `adapt_block` round this update."""
    own = {"PLANES": planes, "NORMALISED": normalised, "update": update}
    own |= {"TAKES_ENERGY": "energy" in takes, "TAKES_WEIGHT": "weight" in takes}
    own["regressor"] = inlined({1: _vector, 2: _pair, 4: _four}[planes])
    # Numba takes globals for constants. A closure would do too, but its cache key is a pickle of
    # the closure's contents, which differs between processes.
    return FunctionType(adapt_block.__code__, globals() | own)


@functools.cache
def _binding(rule: Rule) -> Callable[..., None]:
    """A function that calls `update` with the arguments that it names.

    Numba can't build a call of varying form, so this one is written out, as `dataclasses` does.
    """
    given, place = {name: name for name in GIVEN}, itertools.count(layout.HEADER)
    # A float stays NumPy's, since Python's own raises an exception when it is divided by zero.
    casts = ("" if kind is float else kind.__name__ for _, kind in rule.parameters)
    values = [f"{cast}(numbers[{next(place)}])" for cast in casts]
    for home, arrays in (("memory", rule.memory), ("numbers", rule.scratch)):
        for name, axes in arrays:
            start, *lengths = (f"sizes[{next(place)}]" for _ in range(1 + len(axes)))
            shape = "".join(f"{fixed or read}, " for fixed, read in zip(axes, lengths, strict=True))
            given[name] = f"carray(advance({home}, {start}), ({shape}))"
    lines = [f"def bound(sizes, numbers, memory, w, x, e, {', '.join(GIVEN)}):"]
    if WINDOW[0] in given:
        lines.append(f"slide(w, x, d, {', '.join(given[name] for name in WINDOW)})")
    named = ", ".join(pick_arguments(rule.update, given))
    lines.append(f"update(Parameters({', '.join(values)}), w, x, e, {named})")
    # Compiled alone, the update would not know the lengths that are fixed.
    unrolled = any(any(axes) for _, axes in rule.memory)
    names: dict[str, Any] = {
        "__name__": __name__,
        "Parameters": collections.namedtuple("Parameters", dict(rule.parameters)),
        "update": (inlined if unrolled else compiled)(rule.update),
        "advance": advance,
        "carray": carray,
        "slide": slide,
    }
    exec("\n    ".join(lines), names)
    return inlined(names["bound"])  # type: ignore[no-any-return]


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
    node: int,
) -> None:
    owner, row = sizes[layout.OWNER], carray(memory, sizes[layout.MEMORY_APART])
    mu = numbers[sizes[layout.MU]]
    with objmode():
        dispatch(owner, mu, row, w, x, e, d, energy, power, weight, node)
