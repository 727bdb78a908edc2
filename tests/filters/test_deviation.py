"""The MSD and the excess error where no true weights are known."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import qstream
from tests.filters.plain import delayed, noise


@pytest.mark.parametrize("kind", [qstream.LMS, qstream.CLMS, qstream.AQLMS, qstream.WLQLMS])
def test_on_white_input_they_are_the_true_ones(kind):
    rng, shape = np.random.default_rng(0), kind(3).weights.shape
    shape = shape[:-1] if kind.model.parts == 4 else shape
    true, x = noise(kind, rng, *shape), noise(kind, rng, 20_000, 3)
    d = kind(3, weights=true).predict(x) + noise(kind, rng, 20_000)
    learner = kind(3, weights=true + noise(kind, rng, *shape))
    ratio = np.sum(np.abs(d - learner.predict(x)) ** 2) / len(d)
    msd, excess = learner.deviation(x, d)
    assert excess == pytest.approx(ratio - 1, rel=0.05)
    assert msd == pytest.approx(learner.msd(true), rel=0.1)


@pytest.mark.parametrize("kind", [qstream.QLMS, qstream.AQLMS])
def test_on_smooth_wind_a_settled_filter_is_below_0_db_and_a_disturbed_one_is_higher(kind):
    rng = np.random.default_rng(0)
    wind = gaussian_filter1d(rng.normal(size=(6000, 4)), 20, axis=0) * [0, 1, 1, 1]
    wind /= wind[:, 1:].std()
    x, d, learner = delayed(wind, 16)[:-2], wind[2:], kind(16, mu=2.5e-4)
    learner.run(x, d)
    settled = learner.deviation(x[-2048:], d[-2048:])
    learner.weights = learner.weights + 0.5 * rng.normal(size=learner.weights.shape)
    disturbed = learner.deviation(x[-2048:], d[-2048:])
    assert settled.msd < 0.5
    assert disturbed.msd > 4 * settled.msd
    assert disturbed.excess > 4 * settled.excess


def test_samples_that_say_nothing_are_left_out():
    x, learner = np.random.default_rng(0).normal(size=(100, 2)), qstream.LMS(2, weights=[1, 2])
    d = x @ [1, 2]
    x[5], d[7] = np.nan, np.inf
    assert learner.deviation(x, d) == pytest.approx((0, 0), abs=1e-12)
    assert np.isnan(learner.deviation(0 * x, d)).all()
    assert np.isnan(learner.deviation(x[:0], d[:0])).all()
