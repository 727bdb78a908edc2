"""When Python collects garbage. By default that takes a seventh of a start, or of compiling."""

import gc

_RARE, _USUAL = 100_000, 700
"""Allocations between collections."""


def collect_rarely() -> None:
    gc.set_threshold(_RARE)


def freeze_heap() -> None:
    """Once a daemon is ready. Otherwise each collection would walk all of Numba, and stall it."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(_USUAL)
