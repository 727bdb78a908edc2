"""The filters' speed beside their peers, and as they grow: `python -m benchmarks.kernels`.

A peer's outputs must agree with ours before it is timed. Times are per sample, from zero weights,
and include making the output arrays. A peer in Python gets only the start of the record.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import padasip

from benchmarks import beside_released, peers
from benchmarks.measure import Row, at_least, at_most, best_seconds, show
from qstream.arrays import Array
from qstream.filters import APA, NLMS, QLMS, RLS, Filter, IncAAPA

Job = Callable[[Array, Array], Array]
"""From x and d to what is compared."""

_random = np.random.default_rng(0)


class OwnNLMS(Filter):
    """As the manual has it."""

    mu: float = 0.1
    epsilon: float = 1e-3

    def update(self, w: Array, x: Array, e: Array, energy: float) -> None:
        for o in range(len(e)):
            step = self.mu * e[o] / (energy + self.epsilon)
            for i in range(len(x)):
                w[o, i] += step * x[i]


def rows() -> list[Row]:
    peered = [*_qlms(), *_nlms(), *_rls(), *_incaapa(), *_step(), *_own_rule()]
    return [*peered, *beside_released.kernels(), *_growth(), *_silence()]


def _qlms() -> Iterator[Row]:
    x, d = _random.normal(size=(2, 5000, 4))
    for taps in (16, 64):
        work, ours = f"QLMS, {taps} taps", _outputs(QLMS(taps, mu=2.5e-4))
        if taps == 16:
            loop = partial(peers.quaternion_loop_qlms, taps=taps, mu=2.5e-4)
            yield _faster(work, "a numpy-quaternion loop", 80, *_race(ours, loop, x, d, 1000))
        yield _near_c(work, 1.1, *_race(ours, partial(peers.c_qlms, taps=taps, mu=2.5e-4), x, d))


def _nlms() -> Iterator[Row]:
    work, x = "NLMS, 48 inputs, 3 outputs", _random.normal(size=5000)
    d = _random.normal(size=(len(x), 3))
    d[:48] = 0  # liquid-dsp learns nothing until its delay line is full.
    ours = _outputs(NLMS(taps=48, mu=0.1, delta=0.0, outputs=3))
    singles = x.astype(np.float32), d.astype(np.float32)
    times = _race(ours, lambda *_: peers.liquid_nlms(*singles, 48, 0.1), x, d, tolerance=1e-4)
    yield _faster(work, "liquid-dsp", 9, *times)
    # liquid-dsp has no such regulariser, so these outputs can't be compared.
    jobs = (
        partial(_outputs(NLMS(taps=48, outputs=3)), x, d),
        partial(peers.liquid_nlms, *singles, 48, 0.1),
    )
    default, liquid = 1e9 * np.array(best_seconds(*jobs, rounds=40)) / len(x)
    yield _faster(f"{work}, default settings", "liquid-dsp", 7, default, liquid)
    regressors = peers.delayed(x, 48)[:500].copy()
    times = _race(ours, lambda _, d: peers.padasip_nlms(regressors, d, 0.1, 0.0), x, d, 500)
    yield _faster(work, "padasip", 300, *times)


def _rls() -> Iterator[Row]:
    def ours(x: Array, d: Array) -> Array:
        rls = RLS(taps=48, forgetting=0.999, delta=10.0, outputs=3)
        rls.run(x, d)
        return rls.weights

    x, d = _random.normal(size=5000), _random.normal(size=(5000, 3))
    theirs = partial(peers.pyroomacoustics_rls, taps=48, forgetting=0.999, delta=10.0)
    times = _race(ours, theirs, x, d, 300)
    yield _faster("RLS, 48 inputs, 3 outputs", "pyroomacoustics", 80, *times)


def _incaapa() -> Iterator[Row]:
    work, (series, d) = "incAAPA, 10 nodes, 4 taps, order 4", _complex_noise(2, 4000, 10)
    x = peers.delayed(series, 4).copy()
    ours = _outputs(IncAAPA(nodes=10, taps=4, order=4, mu=0.2, delta=1e-3))
    theirs = partial(peers.padasip_incaapa, order=4, mu=0.2, delta=1e-3)
    yield _faster(work, "padasip", 150, *_race(ours, theirs, x, d, 50))
    theirs = partial(peers.c_incaapa, order=4, mu=0.2, delta=1e-3)
    yield _near_c(work, 1.5, *_race(ours, theirs, x, d))


def _step() -> Iterator[Row]:
    x, d = _random.normal(size=(1000, 16)), _random.normal(size=1000)
    samples, ours = list(zip(x, d, strict=True)), NLMS(16, mu=0.1, delta=1e-3)
    theirs = padasip.filters.FilterNLMS(16, mu=0.1, eps=1e-3, w="zeros")

    def step() -> None:
        for x, d in samples:
            ours.step(x, d)

    def adapt() -> None:
        for x, d in samples:
            theirs.adapt(d, x)

    times = 1e9 * np.array(best_seconds(step, adapt, rounds=40)) / len(d)
    np.testing.assert_allclose(ours.weights, theirs.w, rtol=0, atol=1e-9)
    yield _faster("`step`, NLMS with 16 taps", "padasip's `adapt`", 3, *times)


def _own_rule() -> Iterator[Row]:
    for taps, outputs in ((16, 1), (48, 3)):
        x, d = _random.normal(size=5000), _random.normal(size=(5000, outputs))
        pair = OwnNLMS(taps, outputs=outputs), NLMS(taps, delta=1e-3, outputs=outputs)
        own, built_in = _race(*map(_outputs, pair), x, d)
        work, target = f"A user's own NLMS, {taps} → {outputs}", "within 1.5 × the built-in one"
        measured = f"{own / built_in:.2f} × ({own:,.0f} ns against {built_in:,.0f})"
        yield at_most(work, target, measured, own / built_in, 1.5)


def _growth() -> Iterator[Row]:
    quaternions, reals = _random.normal(size=(2, 5000, 4)), _random.normal(size=(2, 2000))
    for name, bound, small, large in [
        ("QLMS, 16 to 160 taps", 12, *((QLMS(n, 1e-4), quaternions) for n in (16, 160))),
        ("NLMS, 48 to 480 taps", 12, *((NLMS(n), reals) for n in (48, 480))),
        ("APA, 16 to 160 taps", 12, *((APA(n, order=4), reals) for n in (16, 160))),
        ("RLS, 16 to 160 taps", 120, *((RLS(n), reals) for n in (16, 160))),
        (
            "incAAPA, 10 to 100 nodes",
            12,
            *((IncAAPA(n, taps=4, order=4), _complex_noise(2, 1000, n)) for n in (10, 100)),
        ),
    ]:
        before, after = best_seconds(*(partial(f.run, *record) for f, record in (small, large)))
        memory = _bytes(large[0]) / _bytes(small[0])
        measured = f"{after / before:.1f} × the time, {memory:.1f} × the memory"
        yield at_most(name, f"at most {bound} × the time", measured, after / before, bound)


def _silence() -> Iterator[Row]:
    """Weights that decay for long enough would become denormal numbers, which can be slow."""
    x, d = _random.normal(size=(2, 20_000))
    quiet, worst = np.zeros_like(x), 0.0
    for new in (partial(NLMS, leakage=0.01), partial(APA, mu=1.0), partial(RLS, forgetting=0.9)):
        jobs = []
        for record in ((x, d), (quiet, quiet), (x, quiet)):
            learner = new(16)
            learner.run(x, d)
            jobs.append(partial(learner.run, *record))
        for _ in range(5):
            for job in jobs:
                job()
        busy, *silent = best_seconds(*jobs, rounds=7)
        worst = max(worst, max(silent) / busy)
    work, measured = "NLMS, APA and RLS after long silence", f"{worst:.2f} × at worst"
    yield at_most(work, "within 1.2 × their time on noise", measured, worst, 1.2)


def _outputs(learner: Filter) -> Job:
    def job(x: Array, d: Array) -> Array:
        learner.reset()
        return learner.run(x, d).output

    return job


def _race(
    ours: Job, theirs: Job, x: Array, d: Array, head: int | None = None, tolerance: float = 1e-8
) -> tuple[float, float]:
    """Our nanoseconds a sample, and theirs on the first `head` samples."""
    start = x[:head], d[:head]
    np.testing.assert_allclose(ours(*start), theirs(*start), rtol=0, atol=tolerance)
    our, their = best_seconds(partial(ours, x, d), partial(theirs, *start), rounds=40)
    return 1e9 * our / len(x), 1e9 * their / len(start[0])


def _faster(work: str, peer: str, times: float, ours: float, theirs: float) -> Row:
    measured = f"{theirs / ours:.1f} × ({ours:,.0f} ns against {theirs:,.0f})"
    return at_least(work, f"{times} × {peer}", measured, theirs / ours, times)


def _near_c(work: str, times: float, ours: float, theirs: float) -> Row:
    measured = f"{ours / theirs:.2f} × ({ours:,.0f} ns against {theirs:,.0f})"
    return at_most(work, f"within {times} × the time of C", measured, ours / theirs, times)


def _complex_noise(*shape: int) -> Array:
    return np.asarray(_random.normal(size=(*shape, 2)) @ [1, 1j])


def _bytes(learner: Filter) -> int:
    return sum(values.nbytes for values in learner.state.values())


if __name__ == "__main__":
    show(rows())
