"""What every filter of the family must do."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qstream
from qstream import InputError
from tests.filters.plain import KINDS, delayed, noise

TAPS = 3
every_filter = pytest.mark.parametrize("kind", KINDS)


def new(kind, **changes):
    choices = {"nodes": 2, "mu": 0.5 if "delta" in kind.keywords() else 0.05, "forgetting": 0.98}
    chosen = {name: value for name, value in choices.items() if name in kind.keywords()}
    return kind(taps=TAPS, **chosen | changes)


def tolerance(kind, usual):
    """Sign-error LMS never settles closer than its step."""
    return 0.05 if issubclass(kind, qstream.SignLMS) else usual


def signal(kind, samples, seed=0):
    return noise(kind, np.random.default_rng(seed), samples, *(2,) * kind.networked)


def plant(kind, seed=1):
    """A frozen filter with random weights, the same at each node."""
    system = new(kind)
    shape = system.weights.shape[kind.cooperation != "ring" :]
    shape = shape[:-1] if kind.model.parts == 4 else shape
    system.weights, system.frozen = noise(kind, np.random.default_rng(seed), *shape), True
    return system


def learn(learner, system, samples=2000):
    x = signal(type(learner), samples, seed=2)
    learner.run(x, system.run(x, 0 * x).output)
    return learner.msd(system.weights)


@every_filter
def test_it_finds_a_planted_system(kind):
    assert new(kind).msd(plant(kind).weights) > 0.1
    assert learn(new(kind), plant(kind)) < tolerance(kind, 1e-12)


@every_filter
def test_any_cutting_into_blocks_gives_the_same_bits(kind):
    x, d = signal(kind, 400), signal(kind, 400, seed=1)
    whole = new(kind)
    expected = whole.run(x, d).output
    random_cuts = np.sort(np.random.default_rng(0).integers(0, 400, 30))
    for cuts in (range(1, 400), range(7, 400, 7), range(64, 400, 64), random_cuts):
        pieces = new(kind)
        blocks = zip(np.split(x, cuts), np.split(d, cuts), strict=True)
        assert_array_equal(np.concatenate([pieces.run(*b).output for b in blocks]), expected)
        assert_array_equal(pieces.weights, whole.weights)


@every_filter
def test_a_series_and_its_regressors_give_the_same_bits(kind):
    x, d = signal(kind, 200), signal(kind, 200, seed=1)
    regressors = delayed(x, TAPS, axis=1 + kind.networked)
    assert_array_equal(new(kind).run(regressors, d).error, new(kind).run(x, d).error)


@every_filter
def test_predict_step_and_run_give_the_same_bits(kind):
    x, d = signal(kind, 70), signal(kind, 70, seed=1)
    x[:40] *= 1e-4
    expected = new(kind).run(x, d, history=True)
    assert_array_equal(new(kind).run(x, d).error, expected.error)
    for inputs in (x, delayed(x, TAPS, axis=1 + kind.networked)):
        stepped = new(kind)
        for n in range(len(x)):
            assert_array_equal(stepped.weights, expected.weights[n])
            first = 0 if kind.networked else ...  # In a ring, it updates the others' weights.
            assert_array_equal(
                np.array(stepped.predict(inputs[n]))[first], expected.output[n, first]
            )
            output, error = stepped.step(inputs[n], d[n])
            assert np.shape(output) == d[n].shape
            assert_array_equal([output, error], [expected.output[n], expected.error[n]])


def through_state(original):
    restored = new(type(original))
    for name, values in restored.state.items():
        values[...] = original.state[name]
    return restored


@every_filter
def test_a_copy_made_midway_goes_on_alike_and_apart(kind):
    x, d = signal(kind, 200), signal(kind, 200, seed=1)
    original = new(kind)
    original.run(x[:101], d[:101])
    pickled = pickle.loads(pickle.dumps(original))
    copies = [original.copy(), copy.deepcopy(original), pickled, through_state(original)]
    expected = original.run(x[101:], d[101:]).output
    for each in copies:
        assert_array_equal(each.run(x[101:], d[101:]).output, expected)


@every_filter
def test_it_can_be_frozen_thawed_and_reset(kind):
    x, d = signal(kind, 50), signal(kind, 50, seed=1)
    learner = new(kind)
    first, weights = learner.run(x, d).output, learner.weights
    learner.frozen = True
    assert learner.run(x, d).output.any()
    assert_array_equal(learner.weights, weights)
    learner.frozen = False
    learner.run(x, d)
    assert (learner.weights != weights).all()
    learner.reset()
    assert_array_equal(learner.run(x, d).output, first)


@pytest.mark.parametrize("dull", ["silence", "constant", "sinusoid"])
@every_filter
def test_many_dull_samples_leave_it_finite_and_able_to_learn(kind, dull):
    learner = new(kind)
    learn(learner, plant(kind, seed=3))
    phase = 0.3 * np.arange(100_000)
    wave = {"silence": 0 * phase, "constant": 0 * phase + 0.7, "sinusoid": np.sin(phase)}[dull]
    x = np.multiply.outer(wave, signal(kind, 1)[0])
    assert np.isfinite(learner.run(x, 0.5 * x).output).all()
    assert all(np.isfinite(values).all() for values in learner.state.values())
    assert learn(learner, plant(kind), samples=4000) < tolerance(kind, 1e-9)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
@every_filter
def test_a_sample_that_is_not_finite_teaches_nothing(kind, bad):
    x, d = delayed(signal(kind, 60), TAPS, axis=1 + kind.networked), signal(kind, 60, seed=1)
    spared, exposed = new(kind), new(kind)
    spared.run(np.delete(x, [20, 40], axis=0), np.delete(d, [20, 40], axis=0))
    x[20], d[40] = bad, bad
    exposed.run(x, d)
    assert_array_equal(exposed.weights, spared.weights)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if getattr(kind, "delta", 0) is None])
def test_without_a_delta_the_units_of_x_and_of_d_do_not_matter(kind, scale):
    x, d = signal(kind, 400), signal(kind, 400, seed=1)
    x[:200] *= 1e-4
    scaled = new(kind).run(scale * x, d / scale).output * scale
    assert_allclose(scaled, new(kind).run(x, d).output, rtol=0, atol=1e-8)


@every_filter
def test_a_wrong_shape_or_parameter_names_what_was_expected(kind):
    x = signal(kind, 10)
    with pytest.raises(InputError, match=r"x must have the shape \(n,"):
        new(kind).run(np.zeros((10, 7, 7)), x)
    with pytest.raises(InputError, match="equally long, got 10 and 9"):
        new(kind).run(x, x[1:])
    with pytest.raises(InputError, match="d must hold"):
        new(kind).run(x, ["a"] * 10)
    name = "mu" if "mu" in kind.keywords() else "forgetting"
    with pytest.raises(InputError, match=f"{name} must .*, got -1"):
        new(kind, **{name: -1})


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.float32,
        np.asfortranarray,
        pd.DataFrame,
        lambda a: a.repeat(2, axis=0)[::2],
        lambda a: np.broadcast_to(a.astype(">f8"), a.shape),
    ],
)
def test_any_form_of_array_is_taken(form):
    x, d = np.random.default_rng(0).integers(-8, 8, (2, 50, 4)) / 8
    expected = qstream.QLMS(2, 0.01).run(x, d).output
    assert_array_equal(qstream.QLMS(2, 0.01).run(form(x), form(d)).output, expected)


def test_rls_that_forgets_quickly_survives_a_long_silence():
    rls = qstream.RLS(taps=1, forgetting=0.9)
    x = np.repeat([0.0, 1.0], [8000, 300])
    assert np.isfinite(rls.run(x, x / 2).output).all()
    assert_allclose(rls.weights, [0.5])


def test_affine_projection_learns_from_a_constant():
    error = qstream.APA(taps=4, order=2, delta=0).run(np.ones(500), np.ones(500)).error
    assert abs(error[-1]) < 1e-12


def test_only_the_widely_linear_filter_fits_any_real_map():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 4))
    d = x @ rng.normal(size=(4, 4))
    left = {
        name: np.mean(getattr(qstream, name)(1, 0.005).run(x, d).error[-500:] ** 2)
        for name in ("QLMS", "AQLMS", "WLQLMS")
    }
    assert left["WLQLMS"] < 1e-12 < 0.1 < min(left["QLMS"], left["AQLMS"])
