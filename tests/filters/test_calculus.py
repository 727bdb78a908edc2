"""The published derivatives, and each filter's update as a step down its cost."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from qstream import InputError, quaternion_gradient, quaternion_product
from tests.filters.plain import KINDS, augmented, conjugate, noise, times

ONE = np.array([1.0, 0, 0, 0])


@pytest.mark.parametrize("seed", range(5))
def test_the_published_derivatives(seed):
    rng = np.random.default_rng(seed)
    q, d = rng.normal(size=(2, 4))
    w, x = rng.normal(size=(2, 3, 4))
    assert_allclose(quaternion_product(w, x), times(w, x))
    assert_allclose(quaternion_gradient(lambda q: q, q), ONE, atol=1e-9)
    assert_allclose(quaternion_gradient(lambda q: q, q, conjugate=True), -ONE / 2, atol=1e-9)

    def error(w):
        return d - times(w, x).sum(axis=0)

    gradient = quaternion_gradient(lambda w: np.sum(error(w) ** 2), w, conjugate=True)
    assert_allclose(gradient, -times(error(w), conjugate(x)) / 2, atol=1e-8)


def as_quaternions(values, parts):
    """Real and complex numbers are quaternions with fewer parts."""
    floats = np.ascontiguousarray(values).view(float).reshape(-1, parts)
    return np.pad(floats, ((0, 0), (0, 4 - parts)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_first_update_goes_straight_down_the_gradient(kind):
    """With one sample, every rule differs from the gradient by a positive factor alone."""
    rng, parts = np.random.default_rng(0), kind.model.parts
    x, d = noise(kind, rng, 3), noise(kind, rng, 1)
    learner = kind(nodes=1, taps=3) if kind.networked else kind(taps=3)
    shape = learner.weights.shape
    learner.weights = noise(kind, rng, *shape[: len(shape) - (parts == 4)])
    before = as_quaternions(learner.weights, parts)
    learner.run(*((x[None, None], d[None]) if kind.networked else (x[None], d)))
    change = as_quaternions(learner.weights, parts) - before

    def cost(w):
        output = times(w, as_quaternions(augmented(kind, x), parts)).sum(axis=0)
        return np.sum((as_quaternions(d, parts) - output) ** 2)

    descent = -quaternion_gradient(cost, before, conjugate=True)
    assert_allclose(change / np.linalg.norm(change), descent / np.linalg.norm(descent), atol=1e-8)


def test_wrong_arguments_are_named():
    with pytest.raises(InputError, match="last axis of 4"):
        quaternion_gradient(np.sum, [1, 2])
    with pytest.raises(InputError, match="a number or one quaternion"):
        quaternion_gradient(lambda q: q[:2], ONE)
