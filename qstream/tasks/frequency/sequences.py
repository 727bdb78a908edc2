"""Symmetrical components, phase order and wiring, from three phasors."""

import cmath
import math

from qstream.toolkit import Complexes, Floats, compiled

SEQUENCE_FIELDS = (
    "positive_sequence",
    "negative_sequence",
    "zero_sequence",
    "unbalance",
    "phase_order",
    "reversed_phase",
)
_THIRD_TURN = cmath.exp(2j * math.pi / 3)
_UNBALANCE_WITHOUT_ORDER = 0.9


@compiled
def describe(phasors: Complexes, fields: Floats, alive: bool) -> None:
    """Fill in `SEQUENCE_FIELDS`. The positive sequence is the one in the order found."""
    a, b, c = phasors[0], phasors[1], phasors[2]
    backwards = _find_reversed(phasors)
    positive, negative = _rotating(a, b, c)
    fields[0] = max(positive, negative)
    fields[1] = min(positive, negative)
    fields[2] = size(a + b + c) / 3
    fields[3] = math.nan if backwards else fields[1] / fields[0]
    # The order is that of the right wiring.
    forwards, reverse = _rotating(
        -a if backwards == 1 else a, -b if backwards == 2 else b, -c if backwards == 3 else c
    )
    ordered = min(forwards, reverse) < _UNBALANCE_WITHOUT_ORDER * max(forwards, reverse)
    fields[4] = math.copysign(1.0, forwards - reverse) if ordered else 0.0
    fields[5] = backwards
    if math.isnan(positive) or not alive:
        fields[3] = fields[4] = fields[5] = math.nan


@compiled
def size(phasor: complex) -> float:
    """Quicker than `abs`, which guards against an overflow that `LARGEST_SAMPLE` rules out."""
    return math.sqrt(phasor.real**2 + phasor.imag**2)


@compiled
def _rotating(a: complex, b: complex, c: complex) -> tuple[float, float]:
    """The sizes of the sequences that turn a-b-c and a-c-b."""
    ahead, behind = _THIRD_TURN, _THIRD_TURN.conjugate()
    return size(a + ahead * b + behind * c) / 3, size(a + behind * b + ahead * c) / 3


@compiled
def _find_reversed(phasors: Complexes) -> int:
    """The phase, from 1, without whose reversal the three would sum to nearly zero; or 0."""
    total = phasors[0] + phasors[1] + phasors[2]
    largest = max(size(phasors[0]), size(phasors[1]), size(phasors[2]))
    for p in range(3):
        if size(total) > largest and size(total - 2 * phasors[p]) < 0.25 * size(total):
            return p + 1
    return 0
