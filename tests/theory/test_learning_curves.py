"""Simulated curves against a loop over trials, and predicted curves against simulated ones."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import qstream
from qstream import InputError, theory
from tests.filters.plain import noise


def study(learner, trials, samples, pole=0.0, deviation=0.1):
    """Inputs, noisy responses and the true weights."""
    kind, rng, plant = type(learner), np.random.default_rng(0), learner.copy()
    shape = plant.weights.shape[learner.cooperation != "ring" :]
    truth = noise(kind, rng, *(shape[:-1] if kind.model.parts == 4 else shape))
    truth /= np.linalg.norm(truth)
    x, hiss = noise(kind, rng, 2, trials, samples + 50, *learner.node_axis)
    x, d = lfilter([np.sqrt(1 - pole**2)], [1, -pole], x, axis=1)[:, 50:], deviation * hiss[:, 50:]
    plant.frozen = True
    for inputs, targets in zip(x, d, strict=True):
        plant.reset()
        plant.weights = truth
        targets += plant.run(inputs, inputs).output
    return x, d, truth


@pytest.mark.parametrize(
    "learner",
    [
        qstream.NLMS(4, weights=[1, 0, 0, 1]),
        qstream.AQLMS(3, 0.02),
        qstream.WLCRLS(2),
        qstream.IncAAPA(3, 2),
        qstream.CNLMS(3, nodes=4, cooperation="atc", link_noise=1e-3, link_loss=0.2, seed=7),
    ],
    ids=repr,
)
def test_the_curves_are_means_over_separate_runs(learner):
    (x, d, truth), before, mse, msd = study(learner, 5, 300), learner.weights, 0, 0
    curves, shape = qstream.learning_curve(learner, x, d, truth=truth), (300, *learner.node_axis)
    for trial in range(5):
        alone = learner.copy()
        alone.seed += trial
        result = alone.run(x[trial], d[trial], history=True)
        weights = np.concatenate(
            [[np.broadcast_to(before, result.estimates[0].shape)], result.estimates[:-1]]
        )
        mse += np.sum(np.abs(result.error.reshape(*shape, -1)) ** 2, axis=-1) / 5
        msd += np.sum(np.abs((weights - truth).reshape(*shape, -1)) ** 2, axis=-1) / 5
    assert_allclose(curves.mse, mse, rtol=1e-9, strict=True)
    assert_allclose(curves.msd, msd, rtol=1e-9, strict=True)
    assert np.array_equal(learner.weights, before)
    assert np.isnan(qstream.learning_curve(learner, x, d).msd).all()


def test_its_memory_does_not_grow_with_taps_times_samples():
    nlms, (x, d) = qstream.NLMS(500), np.random.default_rng(0).normal(size=(2, 2, 10_000))
    qstream.learning_curve(nlms, x[:, :9], d[:, :9])
    tracemalloc.start()
    qstream.learning_curve(nlms, x, d, truth=np.ones(500))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 10_000 * 500 / 10


@pytest.mark.parametrize("pole", [0.0, 0.7])
@pytest.mark.parametrize(
    "learner",
    [
        qstream.LMS(16, 0.001),
        qstream.NLMS(16, 0.02),
        qstream.CLMS(8, 0.001),
        qstream.WLCNLMS(4, 0.01),
        qstream.QLMS(8, 0.002),
        qstream.QNLMS(6, 0.01, delta=1e-3),
        qstream.AQLMS(4, 0.002),
        qstream.WLQLMS(2, 0.002),
    ],
    ids=repr,
)
def test_the_predicted_curves_are_within_a_decibel_throughout(learner, pole):
    x, d, truth = study(learner, 60, 8000, pole)
    simulated = qstream.learning_curve(learner, x, d, truth=truth)
    predicted = theory.learning_curve(learner, x[0], 0.01, truth=truth)
    assert simulated.msd[-1] < 0.1 * simulated.msd[0]
    for ours, theirs in zip(predicted, simulated, strict=True):
        ratios = ours.reshape(-1, 40).mean(axis=1) / theirs.reshape(-1, 40).mean(axis=1)
        assert np.abs(10 * np.log10(ratios)).max() < 1


@pytest.mark.parametrize("learner", [qstream.NLMS(16, 0.05), qstream.AQLMS(8, 0.002)], ids=repr)
def test_the_prediction_follows_the_delay_line_as_it_fills(learner):
    x, d, truth = study(learner, 1500, 24, pole=0.5)
    simulated = qstream.learning_curve(learner, x, d, truth=truth)
    predicted = theory.learning_curve(
        learner, study(learner, 1, 5000, 0.5)[0][0], 0.01, truth=truth
    )
    assert simulated.mse[0] < simulated.mse[16] / 3
    assert_allclose(np.array(predicted)[:, :24], simulated, rtol=0.2)


def test_weights_that_the_input_never_excites_stay_wrong_and_too_large_a_step_diverges():
    x = np.random.default_rng(0).normal(size=(3000, 2)) * [1, 0]
    assert theory.learning_curve(qstream.LMS(2, 0.1), x, 0, truth=[1, 3]).msd[-1] == pytest.approx(
        9
    )
    assert theory.learning_curve(qstream.LMS(2, 2.0), x, 0.1, truth=[1, 3]).mse[-1] == np.inf


@pytest.mark.parametrize(
    ("x", "d", "truth", "named"),
    [
        (np.ones(9), np.ones(9), [1, 1], "axes of trials and samples"),
        (np.ones((3, 9)), np.ones((2, 9)), [1, 1], "as many trials, got 3 and 2"),
        (np.ones((3, 9)), np.ones((3, 8)), [1, 1], "in each trial, x and d must be equally long"),
        ([[1, 2], [1]], np.ones((2, 2)), [1, 1], "trials of x must be equally long"),
        (np.ones((3, 9)), np.ones((3, 9)), [1], r"truth must have the shape \(2,\)"),
    ],
)
def test_a_wrong_call_names_what_was_expected(x, d, truth, named):
    with pytest.raises(InputError, match=named):
        qstream.learning_curve(qstream.LMS(2), x, d, truth=truth)


def test_the_theory_refuses_what_it_does_not_cover():
    with pytest.raises(InputError, match="LMS or NLMS"):
        theory.learning_curve(qstream.APA(1), np.ones(9), 0.1, truth=[1])
    with pytest.raises(InputError, match="one node"):
        theory.learning_curve(qstream.LMS(1, nodes=2), np.ones((9, 2)), 0.1, truth=[1])
