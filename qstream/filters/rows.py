"""Arithmetic on the rows of matrices whose width is a multiple of four."""

from qstream.arrays import Floats
from qstream.compiler import compiled
from qstream.filters.lanes import (
    LANES,
    Lanes,
    evens,
    highs,
    load,
    lows,
    multiply_add,
    odds,
    pack,
    store,
    unpack,
    view,
)


@compiled
def spread(value: float) -> Lanes:
    """One float in every lane."""
    return pack(value, value, value, value)


@compiled
def total(lanes: Lanes) -> float:
    """The sum of the lanes."""
    a, b, c, d = unpack(lanes)
    return float(unpack(lanes + pack(c, d, a, b) + (pack(b, a, d, c) + pack(d, c, b, a)))[0])


@compiled
def totals(p: Lanes, q: Lanes, r: Lanes, s: Lanes) -> Lanes:
    """The sum of each, side by side."""
    pq, rs = evens(p, q) + odds(p, q), evens(r, s) + odds(r, s)
    return lows(pq, rs) + highs(pq, rs)


@compiled
def transpose(p: Lanes, q: Lanes, r: Lanes, s: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The first lane of each, then the second of each, and so on."""
    a, b, c, d = evens(p, q), odds(p, q), evens(r, s), odds(r, s)
    return lows(a, c), lows(b, d), highs(a, c), highs(b, d)


@compiled
def gather(x: Floats, first: int) -> Lanes:
    """The floats from `first` on, with zeros past the end."""
    left = len(x) - first
    if left >= LANES:
        return load(x, first)
    rest = view(x, first, left)
    return pack(rest[0], rest[1] if left > 1 else 0.0, rest[2] if left > 2 else 0.0, 0.0)


@compiled
def scatter(x: Floats, first: int, lanes: Lanes) -> None:
    """Write as many lanes from `first` on as there is room for."""
    left = len(x) - first
    if left >= LANES:
        store(x, first, lanes)
        return
    rest, (a, b, c, _) = view(x, first, left), unpack(lanes)
    rest[0] = a
    if left > 1:
        rest[1] = b
    if left > 2:
        rest[2] = c


@compiled
def dot(a: Floats, i: int, b: Floats, j: int) -> float:
    """Σ a[i] b[j], over the width of `a`."""
    sums = spread(0.0)
    for k in range(0, a.shape[1], LANES):
        sums = multiply_add(load(a, (i, k)), load(b, (j, k)), sums)
    return total(sums)


@compiled
def four_rows(a: Floats, first: int) -> tuple[int, int, int, int]:
    """Indices from `first` on. The last row stands in for any beyond it, which spares a test."""
    last = len(a) - 1
    return first, min(first + 1, last), min(first + 2, last), min(first + 3, last)


@compiled
def dots(a: Floats, first: int, b: Floats, j: int) -> Lanes:
    """Σ a[i] b[j] over the width of `b`, for each of `four_rows` of `a`."""
    i0, i1, i2, i3 = four_rows(a, first)
    s0 = s1 = s2 = s3 = spread(0.0)
    for k in range(0, b.shape[1], LANES):
        factor = load(b, (j, k))
        s0 = multiply_add(load(a, (i0, k)), factor, s0)
        s1 = multiply_add(load(a, (i1, k)), factor, s1)
        s2 = multiply_add(load(a, (i2, k)), factor, s2)
        s3 = multiply_add(load(a, (i3, k)), factor, s3)
    return totals(s0, s1, s2, s3)


@compiled
def add_outer(a: Floats, first: int, scales: Lanes, b: Floats, j: int) -> None:
    """a[i] += scale b[j], for the rows of `a` from `first` on: four at most, with a scale each."""
    rows, (s0, s1, s2, s3) = len(a) - first, unpack(scales)
    for k in range(0, a.shape[1], LANES):
        term = load(b, (j, k))
        store(a, (first, k), multiply_add(spread(s0), term, load(a, (first, k))))
        if rows > 1:
            store(a, (first + 1, k), multiply_add(spread(s1), term, load(a, (first + 1, k))))
        if rows > 2:
            store(a, (first + 2, k), multiply_add(spread(s2), term, load(a, (first + 2, k))))
        if rows > 3:
            store(a, (first + 3, k), multiply_add(spread(s3), term, load(a, (first + 3, k))))


@compiled
def add_scaled(a: Floats, i: int, scale: float, b: Floats, j: int) -> None:
    """a[i] += scale b[j], over the width of `a`."""
    for k in range(0, a.shape[1], LANES):
        store(a, (i, k), multiply_add(spread(scale), load(b, (j, k)), load(a, (i, k))))


@compiled
def erase(a: Floats) -> None:
    """a = 0."""
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            a[i, k] = 0.0
