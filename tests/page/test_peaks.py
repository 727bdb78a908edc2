import itertools

import numpy as np
import pytest

from qstream.batch import SEGMENT
from qstream.monitoring.peaks import COARSE, FINE, SPANS, PeakStore


def write(store, slot, t, values, newest_only=False):
    segments = np.zeros(1, SEGMENT)
    segments["count"] = len(t)
    values = np.array(values, float, ndmin=2)
    rows = np.array(t, float), np.zeros((len(t), 1), int), values, np.full(len(values), newest_only)
    store.write(np.array([slot]), segments, *rows)


@pytest.mark.parametrize("seed", range(5))
def test_each_entry_has_the_extremes_of_its_interval_however_the_rows_are_cut(seed):
    random, store = np.random.default_rng(seed), PeakStore()
    t = 1.7e9 + np.cumsum(
        random.exponential(0.2, 20_000) * random.choice([1, 50], 20_000, p=[0.99, 0.01])
    )
    values = random.standard_cauchy((2, len(t)))
    values[random.random(values.shape) < 0.1] = np.nan
    neighbour, slot, other = store.add(3), store.add(2), store.add(1)
    for a, b in itertools.pairwise([0, *sorted(set(random.integers(1, len(t), 300))), len(t)]):
        write(store, slot, t[a:b], values[:, a:b])
    for span, seconds in enumerate(SPANS):
        _, firsts = np.unique(np.floor(t * (FINE / seconds)), return_index=True)
        times, pairs = store.read(slot, span)
        np.testing.assert_array_equal(times, t[firsts][-FINE:])
        for side, extreme in enumerate((np.fmin, np.fmax)):
            expected = extreme.reduceat(values, firsts, axis=1)[:, -FINE:].astype(np.float32)
            found = np.where(np.isfinite(pairs[:, side]), pairs[:, side], np.nan)
            np.testing.assert_array_equal(found, expected)
        assert not len(store.read(neighbour, span)[0]) + len(store.read(other, span)[0])


def test_angles_are_not_spread_across_north():
    store = PeakStore()
    write(store, slot := store.add(1), [0, 0.1, 0.2], [359, 1, 358], newest_only=True)
    assert store.read(slot, 0)[1].tolist() == [[[358], [358]]]


def test_a_wild_time_hides_nothing_that_comes_after_it():
    store = PeakStore()
    write(store, slot := store.add(1), [10, 9e9, 11, 12], [1, 2, 3, 4])
    assert store.read(slot, 0)[0].tolist() == [10, 11, 12]


def test_a_full_store_keeps_present_values_and_uses_freed_room_again():
    store = PeakStore(most_bytes=2**18)
    slots = [store.add(4) for _ in range(40)]
    sizes = [int(store.header(slot)["entries"]) for slot in slots]
    assert sizes == sorted(sizes, reverse=True)
    assert set(sizes) == {FINE, COARSE, 0}
    for slot in slots:
        write(store, slot, np.arange(1000), np.full((4, 1000), slot))
    for slot, size in zip(slots, sizes, strict=True):
        assert store.header(slot)["value"] == slot
        assert set(store.read(slot, 0)[1].ravel()) == ({slot} if size else set())
    store.remove(slots[0])
    slot = store.add(4)
    assert store.header(slot)["entries"] == FINE
    assert not len(store.read(slot, 0)[0])
