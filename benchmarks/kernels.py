"""The filters' speed beside their peers, and as they grow: `python -m benchmarks.kernels`.

A peer's outputs must agree with ours before it is timed. Times are per sample, from zero weights,
and include making the output arrays. A peer in Python gets only the start of the record.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import padasip

import qstream
from benchmarks import peers
from benchmarks.measure import Row, beside_limit, beside_peer, best_seconds, show
from qstream.core.arrays import Array
from qstream.filters import APA, NLMS, QLMS, RLS, Filter, IncAAPA
from testbed.load import gusty_wind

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
    return [*_qlms(), *_nlms(), *_rls(), *_incaapa(), *_step(), *_own_rule(), _forecaster()]


def _qlms() -> Iterator[Row]:
    x, d = _random.normal(size=(2, 5000, 4))
    loop = partial(peers.quaternion_loop_qlms, taps=16, mu=2.5e-4)
    ours, theirs = _race(_outputs(QLMS(16, mu=2.5e-4)), loop, x, d, 1000)
    yield beside_peer("QLMS, 16 taps", ours, "numpy-quaternion", theirs, "ns")
    for taps in (16, 64):
        in_c = partial(peers.c_qlms, taps=taps, mu=2.5e-4)
        ours, theirs = _race(_outputs(QLMS(taps, mu=2.5e-4)), in_c, x, d)
        yield beside_limit(f"QLMS, {taps} taps", ours, "C", theirs, "ns")


def _nlms() -> Iterator[Row]:
    """The peers lack the default regulariser, so outputs are compared without it."""
    x, d = _random.normal(size=5000), _random.normal(size=(5000, 3))
    d[:48] = 0  # liquid-dsp learns nothing until its delay line is full.
    singles, regressors = (x.astype(np.float32), d.astype(np.float32)), peers.delayed(x, 48)[:500]
    others = {
        "liquid-dsp": partial(peers.liquid_nlms, *singles, 48, 0.1),
        "padasip": partial(peers.padasip_nlms, regressors.copy(), d[:500], 0.1, 0.0),
    }
    plain = NLMS(taps=48, mu=0.1, delta=0.0, outputs=3).run(x, d).output
    default = partial(_outputs(NLMS(taps=48, outputs=3)), x, d)
    for name, other in others.items():
        count = len(outputs := other())
        np.testing.assert_allclose(outputs, plain[:count], rtol=0, atol=1e-4)
        ours, theirs = 1e9 * np.array(best_seconds(default, other, rounds=40)) / (len(x), count)
        yield beside_peer("NLMS, 48 taps, 3 outputs", ours, name, theirs, "ns")


def _rls() -> Iterator[Row]:
    def weights(x: Array, d: Array) -> Array:
        rls = RLS(taps=48, forgetting=0.999, delta=10.0, outputs=3)
        rls.run(x, d)
        return rls.weights

    x, d = _random.normal(size=5000), _random.normal(size=(5000, 3))
    peer = partial(peers.pyroomacoustics_rls, taps=48, forgetting=0.999, delta=10.0)
    ours, theirs = _race(weights, peer, x, d, 300)
    yield beside_peer("RLS, 48 taps, 3 outputs", ours, "pyroomacoustics", theirs, "ns")


def _incaapa() -> Iterator[Row]:
    work, (series, d) = "incAAPA, 10 nodes, 4 taps", _complex_noise(2, 4000, 10)
    x, keys = peers.delayed(series, 4).copy(), {"order": 4, "mu": 0.2, "delta": 1e-3}
    ring = _outputs(IncAAPA(nodes=10, taps=4, **keys))
    ours, theirs = _race(ring, partial(peers.padasip_incaapa, **keys), x, d, 50)
    yield beside_peer(work, ours, "padasip", theirs, "ns")
    ours, theirs = _race(ring, partial(peers.c_incaapa, **keys), x, d)
    yield beside_limit(work, ours, "C", theirs, "ns")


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

    our, their = 1e9 * np.array(best_seconds(step, adapt, rounds=40)) / len(d)
    np.testing.assert_allclose(ours.weights, theirs.w, rtol=0, atol=1e-9)
    yield beside_peer("One `step` of NLMS, 16 taps", our, "padasip", their, "ns")


def _own_rule() -> Iterator[Row]:
    x, d = _random.normal(size=(2, 5000))
    own, built_in = _race(_outputs(OwnNLMS(16)), _outputs(NLMS(16, delta=1e-3)), x, d)
    yield beside_limit("Your own NLMS, 16 taps", own, "the built-in one", built_in, "ns")


def _forecaster() -> Row:
    """The whole default forecaster beside the same RLS on ready-made regressors."""
    wind = gusty_wind(18_000)
    x, d = _random.normal(size=(len(wind), 18)), wind - wind.mean(axis=0)
    seconds = best_seconds(
        lambda: qstream.forecast(wind),
        lambda: RLS(18, 0.9999, delta=400.0, bounded=True, outputs=3).run(x, d),
    )
    whole, alone = 1e9 * np.array(seconds) / len(wind)
    return beside_limit("The default forecaster", whole, "its RLS alone", alone, "ns")


def _growth() -> Iterator[Row]:
    quaternions, reals = _random.normal(size=(2, 5000, 4)), _random.normal(size=(2, 2000))
    for name, small, large in [
        ("QLMS, 16 to 160 taps", *((QLMS(n, 1e-4), quaternions) for n in (16, 160))),
        ("NLMS, 48 to 480 taps", *((NLMS(n), reals) for n in (48, 480))),
        ("APA, 16 to 160 taps", *((APA(n, order=4), reals) for n in (16, 160))),
        ("RLS, 16 to 160 taps", *((RLS(n), reals) for n in (16, 160))),
        (
            "incAAPA, 10 to 100 nodes",
            *((IncAAPA(n, taps=4, order=4), _complex_noise(2, 1000, n)) for n in (10, 100)),
        ),
    ]:
        before, after = best_seconds(*(partial(f.run, *record) for f, record in (small, large)))
        memory = _bytes(large[0]) / _bytes(small[0])
        measured = f"{after / before:.1f} × the time, {memory:.1f} × the memory"
        yield Row(name, measured)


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
    yield Row("NLMS, APA and RLS after long silence", f"{worst:.2f} × their time on noise")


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


def _complex_noise(*shape: int) -> Array:
    return np.asarray(_random.normal(size=(*shape, 2)) @ [1, 1j])


def _bytes(learner: Filter) -> int:
    return sum(values.nbytes for values in learner.state.values())


if __name__ == "__main__":
    show([*rows(), *_growth(), *_silence()])
