"""Rules that users write, in the library and in a task's compiled loop."""

import os
import pickle
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydantic import ValidationError

import qstream
from qstream.core.compiler import always_compiled, kernel, plain_python
from qstream.filters import models
from qstream.filters.steps import adapt, clear, predict
from qstream.toolkit.filtering import FilterChoice
from tests.filters.plain import KINDS, noise

X, D = np.random.default_rng(0).normal(size=(2, 200))


class Momentum(qstream.Filter):
    mu: float = 0.01
    beta = 0.5

    def memory(self):
        return {"velocity": self.shape}

    def update(self, w, x, e, velocity):
        for i in range(len(x)):
            velocity[0, i] = self.beta * velocity[0, i] + self.mu * e[0] * x[i]
            w[0, i] += velocity[0, i]


class Uncompilable(Momentum):
    def decay(self):
        return float(Fraction(self.beta))

    def update(self, w, x, e, velocity):
        velocity[:] = self.decay() * velocity + self.mu * np.outer(e, x)
        w += velocity
        if e[0] > 1000:
            raise OverflowError("too large")


class OwnQLMS(qstream.Filter):
    model = models.QUATERNION
    mu: float = 0.01

    def update(self, w, x, e):
        qstream.add_product(w, self.mu, e, x)


@pytest.mark.parametrize("kind", [Momentum, Uncompilable])
def test_a_rule_gets_every_verb(kind):
    steps = np.linspace(0.02, 0.01, len(X))
    w, velocity, line, errors = np.zeros(3), np.zeros(3), np.zeros(3), []
    for x, d, mu in zip(X, D, steps, strict=True):
        line = np.r_[x, line[:-1]]
        errors.append(d - w @ line)
        velocity = 0.8 * velocity + mu * errors[-1] * line
        w = w + velocity

    own = kind(3, beta=0.8)
    assert_allclose(own.run(X[:-1], D[:-1], mu=steps[:-1]).error, errors[:-1], atol=1e-12)
    own = pickle.loads(pickle.dumps(own))
    assert own.step(X[-1], D[-1]).error == pytest.approx(errors[-1])
    assert_allclose(own.weights, w, atol=1e-12)
    assert repr(own) == f"{kind.__name__}(taps=3, mu=0.01, beta=0.8, outputs=1)"


class OwnAPA(qstream.Filter):
    """Affine projection of order 2, at a step that depends on the node."""

    order: int = 2
    mu: float = 0.2

    def update(self, w, x, e, node, regressors, errors):
        u, v = regressors[0], regressors[1]
        uu = uv = vv = 0.0
        for i in range(len(u)):
            uu, uv, vv = uu + u[i] * u[i], uv + u[i] * v[i], vv + v[i] * v[i]
        step = self.mu * (node + 1) / ((uu + 0.1) * (vv + 0.1) - uv * uv)
        for o in range(len(w)):
            a, b = errors[0, o], errors[1, o]
            for i in range(len(u)):
                w[o, i] += step * (
                    ((vv + 0.1) * a - uv * b) * u[i] + ((uu + 0.1) * b - uv * a) * v[i]
                )


class OwnIncAAPA(OwnAPA):
    model = models.WIDE_COMPLEX


class PythonQAPA(qstream.Filter):
    model = models.QUATERNION
    order: int = 3
    mu: float = 0.2

    def ridge(self, size):
        return 0.1 * np.eye(size)

    def update(self, w, x, e, node, regressors, errors):
        gram = self.ridge(len(errors)) + regressors @ regressors.T
        w += self.mu * (node + 1) * (np.linalg.solve(gram, errors).T @ regressors).reshape(w.shape)


@pytest.mark.parametrize(
    ("kind", "twin"), [(OwnIncAAPA, qstream.WLCAPA), (PythonQAPA, qstream.QAPA)]
)
def test_a_rule_can_ask_for_its_node_and_its_last_regressors_and_errors(kind, twin):
    x, d = noise(twin, np.random.default_rng(0), 2, 60, 3)
    own = kind(2, nodes=3, mu=[0.1, 0.2, 0.1])
    expected = twin(2, nodes=3, order=own.order, mu=[0.1, 0.4, 0.3], delta=0.1).run(x, d).error
    assert_allclose(own.run(x[:31], d[:31]).error, expected[:31], rtol=0, atol=1e-9)
    assert_allclose(own.copy().run(x[31:], d[31:]).error, expected[31:], rtol=0, atol=1e-9)


def test_a_rules_own_names_come_before_those_of_the_network():
    class Seeded(Uncompilable):
        seed: float = 0.5

        def memory(self):
            return {"errors": 1}

        def update(self, w, x, e, errors):
            errors += self.decay() * self.seed

    own = Seeded(1, seed=4.0)
    own.run([1, 1], [0, 0])
    assert own.copy().save()["seeded.errors"] == 4


def test_an_exception_in_a_python_rule_reaches_the_caller():
    with pytest.raises(OverflowError, match="too large"):
        Uncompilable(2).run([1, 1], [2000, 1])


def test_mistakes_in_a_rule_are_named():
    class Rebinds(qstream.Filter):
        def update(self, w, x, e):
            w = w + e * x

    class Unknown(qstream.Filter):
        def update(self, w, x, e, velocity):
            pass

    class Beyond(qstream.Filter):
        def update(self, w, x, e):
            w[0, len(x)] = 1

    class Orderless(qstream.Filter):
        def update(self, w, x, e, errors):
            pass

    with pytest.raises(TypeError, match="needs `order: int`"):
        Orderless(2)
    with pytest.raises(TypeError, match="must change w in place"):
        Rebinds(2)
    with pytest.raises(TypeError, match="it takes self, w, x, e, velocity"):
        Unknown(2)
    with pytest.raises(IndexError):
        Beyond(2).run(X, D)


def test_a_stage_takes_a_rule_with_its_own_parameters_or_says_why_not():
    choice = FilterChoice(type=f"{__name__}:Momentum", beta=0.9).with_defaults(mu=1.0)
    assert repr(choice.build(taps=2)) == "Momentum(taps=2, mu=0.01, beta=0.9, outputs=1)"
    for table, reason in [
        ({"type": f"{__name__}:Momentum", "gamma": 1}, "has no gamma; it takes taps, mu, beta"),
        ({"type": f"{__name__}:Momentum", "beta": "a"}, "beta must be a number"),
        ({"type": f"{__name__}:X"}, "must be a subclass of qstream.Filter"),
        ({"type": "no_such_package:Rule"}, "No module named 'no_such_package'"),
    ]:
        with pytest.raises(ValidationError, match=reason):
            FilterChoice(**table)


def test_a_python_rule_runs_in_a_stage_where_its_exception_costs_one_stream(caplog):
    results = []
    for kind in (Momentum, Uncompilable):
        choice = {"type": f"{__name__}:{kind.__name__}", "taps": 3, "beta": 0.8}
        pipeline = qstream.Pipeline({"a": {"task": "identify", "filter": choice}})
        wild = pipeline.run({"x": X, "d": np.where(np.arange(200) == 50, 1e4, D)}, stream="wild")
        results.append(pipeline.run({"x": X, "d": D})["a/stream"].fields["error"])
    assert_allclose(*results, atol=1e-12)
    assert list(np.flatnonzero(wild["a/wild"].fields["flag"] & qstream.Flag.RESET)) == [51]
    assert "OverflowError: too large" in caplog.text


def _task_loop(constants, state, x, d, weights, before, y):
    for n in range(len(x)):
        predict(constants, state, 0, x[n], before[n])
        if not adapt(constants, state, 0, x[n], d[n], y[n], weights[n]):
            clear(constants, state, 0)


task_loop = always_compiled(_task_loop)


@pytest.mark.parametrize("kind", [*KINDS, Momentum, Uncompilable])
def test_every_rule_learns_the_same_as_plain_python(kind):
    learner, rng = kind(taps=3, nodes=1), np.random.default_rng(0)
    x, d = rng.normal(size=(60, learner.inputs)), rng.normal(size=(60, learner.targets))
    x[20:30] = 0.0
    outputs = np.empty((2, 2, *d.shape))
    task_loop(learner.constants(), learner.start(), x, d, np.ones(60), *outputs[0])
    with plain_python():
        kernel(_task_loop)(learner.constants(), learner.start(), x, d, np.ones(60), *outputs[1])
    assert_allclose(outputs[1], outputs[0], atol=1e-9)


@pytest.mark.parametrize(
    "learner",
    [OwnQLMS(3), qstream.AQLMS(3), qstream.QNLMS(3, delta=1), qstream.WLQRLS(3, delta=1)],
    ids=repr,
)
def test_one_compiled_loop_serves_every_rule_and_a_weight_scales_a_sample(learner):
    rng = np.random.default_rng(0)
    x, d, weights = noise(OwnQLMS, rng, 99, 3), noise(OwnQLMS, rng, 99), rng.uniform(0, 2, 99)
    state, (before, y), root = learner.start(), np.empty((2, *d.shape)), np.sqrt(weights)[:, None]
    task_loop(learner.constants(), state, x.reshape(99, -1), d, weights, before, y)
    assert_allclose(root * y, learner.run(root[..., None] * x, root * d).output, atol=1e-10)
    assert_allclose(learner.on(state).weights, learner.weights, atol=1e-10)
    assert_array_equal(before, y)

    task_loop(learner.constants(), state, x.reshape(99, -1), np.nan * d, weights, before, y)
    assert not any(values.any() for values in state)
    assert len(task_loop.signatures) == 1


RULE = """
import helper, qstream
from qstream.core.compiler import kernel

class Rule(qstream.Filter):
    def update(self, w, x, e):
        w[0, 0] += helper.gain() * e[0]
        print(w)  # It needs constants that a cached function must keep.

@kernel
def loop():
    return helper.gain()
"""
HELPER = "from qstream.core.compiler import compiled\n@compiled\ndef gain():\n    return {}\n"


def test_the_cache_serves_a_new_process_until_a_callee_changes(tmp_path):
    def run(gain):
        (tmp_path / "helper.py").write_text(HELPER.format(gain))
        code = (
            "import gc, rule; own = rule.Rule(1); own.constants(); gc.collect();"
            "own.step(1.0, 1.0); print(own.weights[0], rule.loop())"
        )
        path = os.pathsep.join([str(tmp_path), str(Path(qstream.__file__).parents[1])])
        variables = {"PYTHONPATH": path, "NUMBA_CACHE_DIR": "cache"}
        command, environment = [sys.executable, "-B", "-c", code], os.environ | variables
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done.stdout.splitlines()[-1], done.stderr.count("compiling")

    (tmp_path / "rule.py").write_text(RULE)
    assert run(0.5) == ("0.5 0.5", 3)
    assert run(0.5) == ("0.5 0.5", 0)
    assert run(0.25) == ("0.25 0.25", 2)
