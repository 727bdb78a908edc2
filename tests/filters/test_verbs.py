"""Setting parameters, starting weights, and the forms that samples may have."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qstream
from qstream import InputError
from qstream.core.errors import StateMismatchError
from tests.filters import released_pickles
from tests.filters.plain import delayed, noise

X, D = np.random.default_rng(0).normal(size=(2, 300))
RELEASED = {
    f"{release}-{name}": entry
    for release, path in released_pickles.PATHS.items()
    for name, entry in pickle.loads(path.read_bytes()).items()
}


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (qstream.LMS, "mu", 0.02),
        (qstream.LMS, "leakage", 0.1),
        (qstream.NLMS, "mu", 1),
        (qstream.NLMS, "delta", 3.0),
        (qstream.APA, "order", 5),
        (qstream.RLS, "forgetting", 0.9),
    ],
)
def test_setting_a_parameter_takes_effect_and_keeps_the_weights(kind, name, value):
    changed, untouched = kind(4), kind(4)
    for each in (changed, untouched):
        each.run(X, D)
        each.step(1.0, 1.0)
    expected = kind(4, **{name: value})
    expected.load(changed.save())
    expected.state["line"][...] = changed.state["line"]
    setattr(changed, name, value)
    assert getattr(changed, name) == value
    assert_array_equal(changed.weights, untouched.weights)
    errors = [changed.step(x, d).error for x, d in zip(X, D, strict=True)]
    assert_array_equal(errors, expected.run(X, D).error)
    assert not np.allclose(errors, untouched.run(X, D).error)


def test_an_attribute_that_would_have_no_effect_is_refused():
    nlms = qstream.NLMS(4)
    for name in ("taps", "outputs", "step_size", "forgetting", "model"):
        with pytest.raises(AttributeError, match=f"{name} can't be set; NLMS can set weights"):
            setattr(nlms, name, 2)
    for value in (-1, 3, np.nan, "1", None, [0.1]):
        with pytest.raises(InputError, match="mu must"):
            nlms.mu = value
    assert nlms.mu == 0.1


def test_a_step_for_each_sample_is_that_of_setting_it_each_time():
    steps = np.linspace(1, 0.01, len(X))
    whole, stepped = qstream.NLMS(4), qstream.NLMS(4)
    errors = []
    for x, d, stepped.mu in zip(X, D, steps, strict=True):
        errors.append(stepped.step(x, d).error)
    assert_array_equal(whole.run(X, D, mu=steps).error, errors)
    stepped.mu = 0.1
    assert_array_equal(whole.run(X, D).error, stepped.run(X, D).error)
    for wrong in (steps[1:], 3 * steps, steps * np.nan):
        with pytest.raises(InputError, match="mu must"):
            whole.run(X, D, mu=wrong)
    with pytest.raises(InputError, match="RLS has no mu"):
        qstream.RLS(4).run(X, D, mu=0.1)


@pytest.mark.parametrize("kind", [qstream.LMS, qstream.NLMS, qstream.APA, qstream.RLS])
def test_it_starts_from_given_weights_and_keeps_right_ones(kind):
    true = np.array([1.0, -2.0, 3.0])
    x = X * np.logspace(-6, 0, len(X))
    d = delayed(x, 3) @ true
    assert_allclose(kind(3, weights=true).predict(delayed(x, 3)), d, atol=1e-12)
    assert_allclose(kind(3, weights=true).run(x, d).error, 0, atol=1e-12)


def test_one_sample_may_be_any_kind_of_number_but_no_other_shape():
    expected = qstream.LMS(2, 0.1).run([[1, 2], [3, 4]], [5, 6]).error
    for form in (list, tuple, np.float32, np.int64, lambda v: np.array(v, ">f8")):
        lms = qstream.LMS(2, 0.1)
        assert [lms.step(form([1, 2]), 5).error, lms.step(form([3, 4]), 6.0).error] == [*expected]
    for verb in (lambda x: lms.step(x, 1.0), lms.predict):
        with pytest.raises(InputError, match=r"x must have the shape \(\) or \(2,\)"):
            verb(np.ones(3))
        for wrong in (np.ones(1), np.ones((2, 1)), np.ones(2, complex), np.ones(2, "M8[s]")):
            verb(np.ones(2))
            with pytest.raises(InputError, match="x must"):
                verb(wrong)
    assert lms.run([], [], history=True).weights.shape == (0, 2)


@pytest.mark.parametrize("kind", [qstream.LMS, qstream.CLMS, qstream.QLMS])
def test_samples_of_changing_form_and_kept_results_do_not_disturb_each_other(kind):
    x, d = noise(kind, np.random.default_rng(0), 2, 30)
    forms = [np.asarray, lambda v: np.asarray(v).tolist(), np.ma.array, lambda v: v]
    if kind is qstream.QLMS:
        x[2::5, 0] = d[2::5, 0] = 0
    learner, results = kind(3, 0.1), []
    for n in range(30):
        cut = slice(1, None) if kind is qstream.QLMS and n % 5 == 2 else ()
        learner.predict(forms[n % 3](x[n - 1]))
        results.append(learner.step(forms[n % 4](x[n][cut]), forms[n % 3](d[n][cut])))
    for (_, error), expected in zip(results, kind(3, 0.1).run(x, d).error, strict=True):
        assert_array_equal(np.ravel(error), np.ravel(expected)[-np.size(error) :])


def test_three_vectors_are_pure_quaternions():
    x, d = np.random.default_rng(0).normal(size=(2, 50, 4)) * [0, 1, 1, 1]
    whole, pure = qstream.QLMS(3, 0.01), qstream.QLMS(3, 0.01)
    assert_array_equal(pure.run(x[:, 1:], d[:, 1:]).error, whole.run(x, d).error[:, 1:])
    assert_array_equal(pure.predict(x[0, 1:]), whole.predict(x[0])[1:])
    assert_array_equal(pure.step(x[0, 1:], d[0, 1:]).output, whole.step(x[0], d[0]).output[1:])
    assert_array_equal(pure.weights, whole.weights)


def test_numpy_quaternions_go_in_and_come_out():
    quaternion = pytest.importorskip("quaternion")
    x, d = np.random.default_rng(0).normal(size=(2, 50, 4))
    p, q = quaternion.as_quat_array(x), quaternion.as_quat_array(d)
    floats, theirs = qstream.QLMS(3, 0.01, weights=x[:3]), qstream.QLMS(3, 0.01, weights=p[:3])
    error = theirs.run(p[::2], q[::2]).error
    assert_array_equal(quaternion.as_float_array(error), floats.run(x[::2], d[::2]).error)
    assert theirs.step(p[0], q[0]).output == np.quaternion(*floats.step(x[0], d[0]).output)
    assert_allclose(qstream.quaternion_product(p, q), quaternion.as_float_array(p * q))


def test_another_rule_on_the_same_model_takes_the_weights_and_another_model_refuses():
    x, d = np.random.default_rng(0).normal(size=(2, 50, 4))
    first, second = qstream.QLMS(3, 0.01), qstream.QRLS(3)
    first.run(x, d)
    second.load(first.save("filter."), "filter.")
    assert_array_equal(second.weights, first.weights)
    for other in (qstream.QLMS(4), qstream.AQLMS(3)):
        with pytest.raises(StateMismatchError, match="the weights were"):
            other.load(first.save())
    with pytest.raises(StateMismatchError):
        qstream.LMS(3).load(qstream.CLMS(3).save())


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_pickle_goes_on(name):
    pickled, shown, weights, x, d, errors = RELEASED[name]
    learner = pickle.loads(pickled)
    assert repr(learner) == shown
    assert_allclose(learner.weights, weights, rtol=0, atol=1e-15)
    assert_allclose(learner.run(x, d).error, errors, rtol=0, atol=1e-12)
