"""The range of numbers that a filter works with."""

from qstream.core.compiler import compiled

HUGE = 1e100
"""An error or an input beyond this could overflow a sum of squares, so it is not used."""
TINY = 1e-140
"""Anything smaller is taken for zero, before its square becomes a slow, denormal number."""


@compiled
def flush(value: float) -> float:
    """Zero in place of a negligible value."""
    return value if abs(value) > TINY else 0.0
