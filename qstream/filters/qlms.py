"""Quaternion LMS, four taps at a time: y = Σ w x, then w += gain e x*.

Weights and regressor are planar, with a row for each part. AQLMS is QLMS on [x; x*], so its rows
are twice as long.
"""

from typing import TypeAlias

from qstream.arrays import Floats
from qstream.compiler import compiled
from qstream.filters.core import Core
from qstream.filters.equations import flush_lanes, leak
from qstream.filters.lanes import LANES, Lanes, load, multiply_add, store, unpack
from qstream.filters.lms import step_size
from qstream.filters.rows import spread, total, totals, transpose

Quaternions: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes]
"""Four of them, part by part."""


@compiled
def evaluate_qlms(core: Core, x: Floats, y: Floats) -> float:
    """Write the regressor's planes, and its output into y. Gives |x|²."""
    planes, zero = core.equations, spread(0.0)
    width = planes.shape[1]
    given = (len(x) // 4 + LANES - 1) & -LANES
    r = i = j = k = squares = zero
    for tap in range(0, width, LANES):
        q = _take(x, tap) if tap < given else _conjugate(_load(planes, tap - given))
        _store(planes, tap, q)
        a, b, c, d = _times_plus(_load(core.weights, tap), q, (zero, zero, zero, zero))
        r, i, j, k = r + a, i + b, j + c, k + d
        a, b, c, d = q
        squares = squares + multiply_add(a, a, multiply_add(b, b, multiply_add(c, c, d * d)))
    store(y, 0, totals(r, i, j, k))
    return total(squares) / (1 if given == width else 2)


@compiled
def correct_qlms(core: Core, x: Floats, d: Floats, y: Floats, energy: float, weight: float) -> None:
    """Move along the planes as written."""
    gain = spread(step_size(core, energy, weight))
    r, i, j, k = unpack(gain * flush_lanes(load(d, 0) - load(y, 0)))
    e = spread(r), spread(i), spread(j), spread(k)
    leak(core)
    for tap in range(0, core.equations.shape[1], LANES):
        w = _times_plus(e, _conjugate(_load(core.equations, tap)), _load(core.weights, tap))
        _store(core.weights, tap, w)


@compiled
def _times_plus(p: Quaternions, q: Quaternions, s: Quaternions) -> Quaternions:
    """p q + s."""
    (a, b, c, d), (e, f, g, h), fused = p, q, multiply_add
    return (
        fused(-d, h, fused(-c, g, fused(-b, f, fused(a, e, s[0])))),
        fused(-d, g, fused(c, h, fused(b, e, fused(a, f, s[1])))),
        fused(d, f, fused(c, e, fused(-b, h, fused(a, g, s[2])))),
        fused(d, e, fused(-c, f, fused(b, g, fused(a, h, s[3])))),
    )


@compiled
def _conjugate(q: Quaternions) -> Quaternions:
    return q[0], -q[1], -q[2], -q[3]


@compiled
def _take(x: Floats, tap: int) -> Quaternions:
    """Four taps of a flat regressor, with zeros past its end."""
    at, zero = 4 * tap, spread(0.0)
    if at + 16 <= len(x):
        return transpose(load(x, at), load(x, at + 4), load(x, at + 8), load(x, at + 12))
    second = load(x, at + 4) if at + 4 < len(x) else zero
    return transpose(load(x, at), second, load(x, at + 8) if at + 8 < len(x) else zero, zero)


@compiled
def _load(planes: Floats, tap: int) -> Quaternions:
    a, b = load(planes, (0, tap)), load(planes, (1, tap))
    return a, b, load(planes, (2, tap)), load(planes, (3, tap))


@compiled
def _store(planes: Floats, tap: int, q: Quaternions) -> None:
    # A loop over the tuple would compile to a jump table.
    store(planes, (0, tap), q[0])
    store(planes, (1, tap), q[1])
    store(planes, (2, tap), q[2])
    store(planes, (3, tap), q[3])
