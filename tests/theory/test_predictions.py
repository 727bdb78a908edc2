import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter

from qstream import filters, theory
from qstream.core.errors import InputError
from qstream.filters import IncAAPA
from sensors.network import Network


def decibels(ratio):
    return 10 * np.log10(ratio)


def draw(kind, random, *shape):
    """White input of power 1 for a filter's kind of number."""
    parts = kind.model.parts
    values = random.normal(0, parts**-0.5, (*shape, parts))
    return {1: values[..., 0], 2: values[..., 0] + 1j * values[..., -1], 4: values}[parts]


def plain_moments(x, taps, order, delta):
    """D and G of one node at each time, written as in the real form of the algorithm."""
    lines = np.stack([x[taps - 1 - tap : len(x) - tap] for tap in range(taps)])
    z = np.sqrt(2) * np.vstack([lines.real, lines.imag])
    Z = np.array([z[:, n : n + order][:, ::-1] for n in range(z.shape[1] - order + 1)])
    G = np.array([each @ np.linalg.inv(each.T @ each + delta * np.eye(order)) for each in Z])
    return G @ Z.swapaxes(1, 2), G


@pytest.mark.parametrize("published", [False, True])
def test_the_fixed_point_is_that_of_the_recursion_run_round_the_ring(published):
    x, noise, mu, order = Network(1, signal="arma").read(200).x, [0.01, 0.2, 0.05], 0.7, 3
    D, G = plain_moments(x[:, 0], 2, order, 0.1)
    mean = D.mean(axis=0)
    Q = np.mean(G @ G.swapaxes(1, 2), axis=0)
    for m in range(1, order):
        C = np.mean(G[m:, :, m:] @ G[:-m, :, :-m].swapaxes(1, 2), axis=0)
        C = C @ np.linalg.matrix_power(np.eye(4) - mu * mean, 3 * m)
        Q += C + C.T
    Q = np.mean(D @ D, axis=0) if published else Q
    K, traces = np.zeros((4, 4)), []
    for variance in noise * 100:
        second = mean @ K @ mean if published else np.mean(D @ K @ D, axis=0)
        K = K - mu * (mean @ K + K @ mean) + mu**2 * (second + variance * Q)
        traces.append(np.trace(K))

    ring = IncAAPA(nodes=3, taps=2, order=order, mu=mu, delta=0.1)
    found = theory.steady_state_msd(ring, np.tile(x, 3), noise, published=published)
    np.testing.assert_allclose(found, traces[-3:], rtol=1e-9)


@pytest.mark.parametrize(
    "chosen",
    [
        filters.NLMS(8, mu=0.3),
        filters.LMS(8, mu=0.01),
        filters.AQLMS(6, mu=0.005),
        filters.RLS(8, forgetting=0.98, delta=1),
        filters.WLCRLS(4, forgetting=0.99, delta=1),
        filters.QRLS(6, forgetting=0.99, delta=1),
        filters.CRLS(4, forgetting=0.99, delta=1, nodes=3),
        filters.APA(24, mu=0.5, order=3),
        filters.CAPA(4, order=2),
        filters.QAPA(3, order=2),
        filters.WLQAPA(2, order=2),
        filters.IncAPA(3, 4),
        filters.RealIncAPA(3, 6, order=3),
        filters.IncAAPA(3, 12),
        filters.NonCooperativeAAPA(3, 4),
    ],
    ids=repr,
)
def test_the_msd_is_that_of_a_run(chosen):
    random = np.random.default_rng(1)
    nodes = chosen.node_axis
    x = lfilter([1], [1, -0.5], draw(chosen, random, 30_000, *nodes), axis=0)
    noise = np.array([0.01, 0.03, 0.02]) if nodes else 0.01
    x *= [1, 2, 0.5] if chosen.networked else 1
    d = np.sqrt(noise) * draw(chosen, random, 30_000, *nodes)
    predicted = theory.steady_state_msd(chosen, x[:5000], noise)

    measured = []
    for start in range(0, len(x), 50):
        chosen.run(x[start : start + 50], d[start : start + 50])
        measured.append(chosen.msd(np.zeros_like(chosen.weights)))
    expected = predicted[-1] if chosen.cooperation == "ring" else predicted.mean()
    assert abs(decibels(expected / np.mean(measured[40:]))) < (0.5 if chosen.inputs <= 16 else 1)


def test_a_dead_node_is_left_out_of_the_ring_and_gaps_change_little():
    x = Network(3).read(3000).x
    expected = theory.steady_state_msd(IncAAPA(2, 4), x[:, ::2], [0.01, 0.03])
    x[:, 1] = np.nan
    x[::100] = np.inf
    found = theory.steady_state_msd(IncAAPA(3, 4), x, [0.01, 0.02, 0.03])
    assert np.isnan(found[1])
    np.testing.assert_allclose(found[::2], expected, rtol=0.03)


def test_a_node_of_unknown_noise_is_left_out_of_the_ring():
    x = Network(3).read(300).x
    first, last = theory.steady_state_msd(IncAAPA(2, 4), x[:, ::2], [0.01, 0.03])
    found = theory.steady_state_msd(IncAAPA(3, 4), x, [0.01, np.nan, 0.03])
    np.testing.assert_allclose(found, [first, np.nan, last])


def test_directions_that_are_never_excited_add_nothing():
    x = Network(2).read(2000).x.real
    real = theory.steady_state_msd(filters.RealIncAPA(2, 4), x, 0.01)
    # Each widely linear weight is half a real one, and there are two of them.
    np.testing.assert_allclose(theory.steady_state_msd(IncAAPA(2, 4), x, 0.01), real / 2)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_units_do_not_matter(scale):
    ring, x = IncAAPA(2, 4), Network(2).read(500).x
    scaled = theory.steady_state_msd(ring, scale * x, 0.01 * scale**2)
    np.testing.assert_allclose(scaled, theory.steady_state_msd(ring, x, 0.01))


@pytest.mark.parametrize("delta", [1e-3, 30.0])
def test_the_step_bound_meets_both_conditions_for_stability(delta):
    x = Network(1, signal="arma").read(300).x
    D, _ = plain_moments(x[:, 0], 2, 2, delta)
    M = np.kron(D.mean(axis=0), np.eye(4)) + np.kron(np.eye(4), D.mean(axis=0))
    N = np.mean([np.kron(each, each) for each in D], axis=0)
    second = np.linalg.eigvals(np.block([[M / 2, -N / 2], [np.eye(16), 0 * N]]))
    real = second[abs(second.imag) < 1e-9].real
    expected = 1 / max(np.linalg.eigvals(np.linalg.solve(M, N)).real.max(), *real, 0)
    assert theory.step_bound(IncAAPA(1, 2, delta=delta), x) == pytest.approx(expected)


def test_an_unstable_step_has_no_steady_state():
    x = Network(2).read(500).x
    assert theory.steady_state_msd(IncAAPA(2, 4, mu=2, delta=0), x, 0.01).min() > 1e6
    assert theory.misadjustment(filters.CLMS(4, mu=1.0), x[:, 0]) == np.inf


@pytest.mark.parametrize("name", ["LMS", "CLMS", "WLCLMS", "QLMS", "AQLMS", "WLQLMS"])
def test_lms_converges_at_its_safe_step(name):
    kind, random = getattr(filters, name), np.random.default_rng(2)
    x, d = draw(kind, random, 3000), draw(kind, random, 3000)
    assert np.abs(kind(8, mu=theory.safe_step(kind(8), x)).run(x, d).error).max() < 20


@pytest.mark.parametrize("taps", [8, 24])
@pytest.mark.parametrize("name", ["LMS", "CLMS", "WLCLMS", "QLMS", "AQLMS", "NLMS", "QNLMS"])
def test_the_step_bound_is_the_limit_of_stability_for_every_rule(name, taps):
    kind, random = getattr(filters, name), np.random.default_rng(2)
    x, d = draw(kind, random, 4000, taps), draw(kind, random, 4000)
    learner = kind(taps, **({"delta": 0.0} if "delta" in kind.keywords() else {}))
    bound = theory.step_bound(learner, x)
    assert np.abs(learner.like(mu=0.85 * bound).run(x, d).error).max() < 100
    assert np.nanmax(np.abs(learner.like(mu=1.25 * bound).run(x, d).error)) > 1e6


def test_a_long_filter_is_predicted_from_a_part_of_its_record():
    random, nlms = np.random.default_rng(0), filters.NLMS(400, mu=0.5)
    x = lfilter([1], [1, -0.5], random.normal(size=60_000))
    tracemalloc.start()
    (predicted,) = theory.steady_state_msd(nlms, x, 0.01)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(x) * nlms.taps
    nlms.run(x, 0.1 * random.normal(size=len(x)))
    assert abs(decibels(predicted / nlms.msd(np.zeros(400)))) < 1


@pytest.mark.parametrize(
    "chosen",
    [
        filters.LMS(8, mu=0.02),
        filters.WLCLMS(8, mu=0.01),
        filters.QLMS(8, mu=0.02),
        filters.AQLMS(8, mu=0.01),
        filters.WLQLMS(8, mu=0.005),
        filters.NLMS(8, mu=0.3),
        filters.WLCNLMS(8, mu=0.5, delta=10.0),
        filters.RLS(8, forgetting=0.98, delta=1),
        filters.QRLS(4, forgetting=0.98, delta=1),
        filters.WLCRLS(4, forgetting=0.98, delta=1),
    ],
    ids=repr,
)
def test_the_misadjustment_is_that_of_a_run(chosen):
    random = np.random.default_rng(3)
    x, noise = draw(chosen, random, 60_000), draw(chosen, random, 60_000)
    excess = np.mean(np.abs(chosen.run(x, noise).output) ** 2) / np.mean(np.abs(noise) ** 2)
    assert theory.misadjustment(chosen, x) == pytest.approx(excess, rel=0.08)


@pytest.mark.parametrize(
    ("chosen", "x", "noise", "named"),
    [
        (filters.GNGD(2), np.ones(50), 0.1, "affine projection or RLS"),
        (IncAAPA(3, 2, cooperation="atc"), np.ones((50, 3)), 0.1, "perfect links or lone"),
        (IncAAPA(2, 2, mu=[0.1, 0.2]), np.ones((50, 2)), 0.1, "one step for all"),
        (filters.NLMS(2, leakage=0.1), np.ones(50), 0.1, "leakage"),
        (filters.NLMS(2), np.ones(50, complex), 0.1, "real numbers"),
        (filters.NLMS(2), np.zeros(50), 0.1, "not all zero"),
        (filters.NLMS(8), np.ones(5), 0.1, "at least 9 samples"),
        (IncAAPA(3, 2), np.ones((50, 4)), 0.1, r"\(3,\) or \(3, 2\)"),
        (IncAAPA(3, 2), np.ones((50, 3)), [0.1, 0.2], "noise_variance"),
        (IncAAPA(3, 2), np.ones((50, 3)), -1, "noise_variance"),
        (IncAAPA(3, 2), np.ones((50, 3)), np.nan, "noise_variance"),
    ],
)
def test_a_wrong_call_names_what_was_expected(chosen, x, noise, named):
    with pytest.raises(InputError, match=named):
        theory.steady_state_msd(chosen, x, noise)
