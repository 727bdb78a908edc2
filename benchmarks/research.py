"""What a researcher's calls cost, and how soon a hold ends: `python -m benchmarks.research`."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import padasip
from scipy.signal import lfilter

import qstream
from benchmarks.measure import Row, beside_limit, beside_peer, best_seconds, show
from qstream.core.arrays import Array
from qstream.filters import APA, CNLMS, LMS, NLMS, QLMS, QNLMS, RLS, IncAAPA
from testbed.filters import CHANGES, EVENTS, numbers, samples_to_follow

_random = np.random.default_rng(0)


def rows() -> list[Row]:
    return [*_holds(), *_single_samples(), *_short_filters(), *_diffusion(), *_trials(), *_theory()]


def _holds() -> Iterator[Row]:
    worst = max(
        samples_to_follow(kind, None, *event, *change)
        - samples_to_follow(kind, 1e-12, *event, *change)
        for kind, event, change in itertools.product((NLMS, APA, RLS, IncAAPA), EVENTS, CHANGES)
    )
    work = "A changed system after a fall or a click"
    yield Row(work, f"{worst:,.0f} samples later than with a tiny `delta`, at worst")


def _single_samples() -> Iterator[Row]:
    def repeat(call: Callable[..., Any], *columns: Array) -> Callable[[], object]:
        samples = list(zip(*columns, strict=True))
        return lambda: [None for sample in samples if call(*sample) is None]

    reals, quaternions = _random.normal(size=(2, 1000)), _random.normal(size=(2, 1000, 4))
    calls = {
        "`predict`, one sample": repeat(NLMS(16).predict, reals[0]),
        "Complex `step`": repeat(CNLMS(16).step, *numbers(CNLMS, _random, 2, 1000)),
        "Quaternion `step`": repeat(QNLMS(16).step, *quaternions),
        "3-vector `step`": repeat(QNLMS(16).step, *quaternions[..., 1:].copy()),
    }
    real, *times = best_seconds(repeat(NLMS(16).step, *reals), *calls.values(), rounds=40)
    for work, time in zip(calls, times, strict=True):
        yield beside_limit(work, 1e6 * time, "a real `step`", 1e6 * real, "ns")


def _short_filters() -> Iterator[Row]:
    for kind in (QLMS, QNLMS, CNLMS, LMS, NLMS, APA, RLS):
        x, d = numbers(kind, _random, 2, 4000)
        times = best_seconds(*(partial(kind(taps).run, x, d) for taps in range(1, 17)), rounds=40)
        ratio, short, long = max(
            (times[a] / times[b], a + 1, b + 1) for a, b in itertools.combinations(range(16), 2)
        )
        measured = f"{short} taps take {ratio:.2f} × as long as {long}"
        yield Row(f"{kind.__name__}, 1 to 16 taps", measured)


def _diffusion() -> Iterator[Row]:
    for kind, taps in ((LMS, 16), (IncAAPA, 4)):
        x, d = numbers(kind, _random, 2, 2000, 10)
        graphs = itertools.product(("atc", "cta"), (None, np.ones((10, 10))))
        keys = [{}, *({"cooperation": each, "graph": graph} for each, graph in graphs)]
        jobs = [partial(kind(nodes=10, taps=taps, **each).run, x, d) for each in keys]
        ring, *others = best_seconds(*jobs, rounds=30)
        ratio = max(others) / ring
        measured = f"{min(others) / ring:.2f} to {ratio:.2f} × the ring (two neighbours to nine)"
        work = f"Diffusion of {kind.__name__}, 10 nodes, {taps} taps"
        yield Row(work, measured)


def _trials() -> Iterator[Row]:
    truth, x = _random.normal(size=16), _random.normal(size=(200, 2000, 16))
    d = x @ truth + 0.1 * _random.normal(size=x.shape[:2])

    def ours(trials: int) -> Array:
        return qstream.learning_curve(NLMS(16, 0.1, 1e-3), x[:trials], d[:trials], truth=truth).msd

    def theirs(trials: int) -> Array:
        total = np.zeros(x.shape[1])
        for inputs, targets in zip(x[:trials], d[:trials], strict=True):
            peer = padasip.filters.FilterNLMS(16, mu=0.1, eps=1e-3, w="zeros")
            total += np.sum((peer.run(targets, inputs)[2] - truth) ** 2, axis=1)
        return total / trials

    np.testing.assert_allclose(ours(3), theirs(3), rtol=1e-9)
    our, their = best_seconds(partial(ours, 200), partial(theirs, 200), rounds=3)
    yield beside_peer("200 trials of NLMS with their MSD", 1e3 * our, "padasip", 1e3 * their, "ms")


def _theory() -> Iterator[Row]:
    x = lfilter([1], [1, -0.8], _random.normal(size=20_000))
    (time,) = best_seconds(partial(qstream.theory.steady_state_msd, NLMS(1000), x, 0.01), rounds=3)
    yield Row("The predicted MSD of 1,000 taps", f"{time:.2f} s of CPU")


if __name__ == "__main__":
    show(rows())
