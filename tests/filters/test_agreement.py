"""The kernels against independent implementations."""

import numpy as np
import padasip
import pytest
from numpy.testing import assert_allclose

from qstream import filters
from tests.filters.plain import KINDS, conjugate, delayed, noise, run_plain, times

CHOICES = {"mu": 0.05, "delta": 0.02, "order": 5, "forgetting": 0.98, "rho": 1e-3}


@pytest.mark.parametrize(("taps", "leakage"), [(1, 0.0), (6, 0.01), (7, 0.0), (45, 0.0)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_kernel_follows_the_textbook(kind, taps, leakage):
    rng = np.random.default_rng(taps)
    chosen = CHOICES | {"leakage": leakage}
    chosen = {name: value for name, value in chosen.items() if name in kind.keywords()}
    nodes = 3 if kind.networked else 1
    x, d = noise(kind, rng, 100, nodes), noise(kind, rng, 100, nodes)
    errors, weights = run_plain(kind, delayed(x, taps, axis=2), d, **chosen)

    if kind.networked:
        compiled = kind(nodes=nodes, taps=taps, **chosen)
    else:
        compiled, x, d, errors = kind(taps=taps, **chosen), x[:, 0], d[:, 0], errors[:, 0]
    result = compiled.run(x, d)

    assert_allclose(result.error, errors, rtol=0, atol=1e-9)
    assert_allclose(result.output, d - errors, rtol=0, atol=1e-9)
    found = compiled.weights if kind.cooperation == "ring" else compiled.weights[-1]
    assert_allclose(found.ravel(), weights.ravel(), rtol=0, atol=1e-9)


def test_qlms_is_the_published_update():
    x, d = np.random.default_rng(0).normal(size=(2, 500, 4))
    w, outputs = np.zeros((16, 4)), []
    for regressor, target in zip(delayed(x, 16), d, strict=True):
        outputs.append(times(w, regressor).sum(axis=0))
        w += 2.5e-3 * times(target - outputs[-1], conjugate(regressor))
    qlms = filters.QLMS(taps=16, mu=2.5e-3)
    assert_allclose(qlms.run(x, d).output, outputs, rtol=0, atol=1e-12)
    assert_allclose(qlms.weights, w, rtol=0, atol=1e-12)


def test_on_pure_input_aqlms_is_qlms_with_twice_the_step():
    x, d = np.random.default_rng(0).normal(size=(2, 500, 4)) * [0, 1, 1, 1]
    doubled = filters.QLMS(4, mu=0.02).run(x, d).output
    assert_allclose(filters.AQLMS(4, mu=0.01).run(x, d).output, doubled, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "ours", "peer", "theirs"),
    [
        (filters.LMS, {"mu": 0.01}, "LMS", {"mu": 0.01}),
        (filters.NLMS, {"mu": 0.5, "delta": 1e-3}, "NLMS", {"mu": 0.5, "eps": 1e-3}),
        (filters.APA, {"mu": 0.5, "order": 5, "delta": 1e-3}, "AP", {"mu": 0.5, "ifc": 1e-3}),
        (filters.APA, {"mu": 0.5, "order": 2, "delta": 1e-3}, "AP", {"mu": 0.5, "ifc": 1e-3}),
        (filters.RLS, {"forgetting": 0.99, "delta": 1e-3}, "RLS", {"mu": 0.99, "eps": 1e-3}),
        (filters.RLS, {"forgetting": 0.9, "delta": 1e3}, "RLS", {"mu": 0.9, "eps": 1e3}),
    ],
)
def test_real_filters_match_padasip(kind, ours, peer, theirs):
    rng = np.random.default_rng(1)
    x = delayed(rng.normal(size=2000), 9)
    d = x @ rng.normal(size=(9, 3)) + 0.1 * rng.normal(size=(2000, 3))
    output = kind(taps=9, outputs=3, **ours).run(x, d).output
    theirs = theirs | {"order": ours["order"]} if "order" in ours else theirs
    for column in range(3):
        reference = getattr(padasip.filters, f"Filter{peer}")(9, w="zeros", **theirs)
        assert_allclose(output[:, column], reference.run(d[:, column], x)[0], rtol=0, atol=1e-8)


def test_gngd_matches_padasip_in_its_history_too():
    rng = np.random.default_rng(1)
    x = delayed(rng.normal(size=2000), 9)
    d = x @ rng.normal(size=9) + 0.1 * rng.normal(size=2000)
    result = filters.GNGD(9).run(x, d, history=True)
    output, _, weights = padasip.filters.FilterGNGD(9, w="zeros").run(d, x)
    assert_allclose(result.output, output, rtol=0, atol=1e-9)
    assert_allclose(result.weights, weights, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kind", [filters.RLS, filters.QRLS])
def test_rls_keeps_its_matrix_exactly_symmetric(kind):
    rls, rng = kind(taps=39 // kind.model.parts, forgetting=0.98), np.random.default_rng(0)
    rls.run(noise(kind, rng, 3000), noise(kind, rng, 3000))
    (matrix,) = rls.save()["rls.P"]
    assert (matrix == matrix.T).all()
