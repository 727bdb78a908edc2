"""Any rule as a ring, in diffusion or alone, against a network in plain NumPy."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qstream
from qstream import InputError
from tests.filters.plain import Plain, as_numbers, delayed, noise
from tests.filters.test_own_rule import Momentum, Uncompilable

NODES, TAPS = 7, 3
GRAPH = np.zeros((NODES, NODES), int)  # Node 0 has five neighbours, and node 6 has none.
GRAPH[0, 1:6] = GRAPH[1, 2] = GRAPH[4, 5] = 1
GRAPH |= GRAPH.T
STEPS = np.linspace(0.02, 0.1, NODES)
KINDS = [qstream.NLMS, qstream.CLMS, qstream.AQLMS, qstream.WLCAPA, qstream.QRLS]
every_cooperation = pytest.mark.parametrize("cooperation", ["ring", "atc", "cta", "none"])
linked = pytest.mark.parametrize("cooperation", ["ring", "atc", "cta"])


def uniforms(seed):
    """SplitMix64, as Vigna gives it."""
    state = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
    while True:
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield ((z ^ z >> 31) >> 11) / 2**53


def plain_network(kind, x, d, cooperation, rules, graph=GRAPH, loss=0.0, variance=0.0, seed=0):
    """The errors, and each node's estimate after each round."""
    nodes, random = [Plain(kind, **each) for each in rules], uniforms(seed)
    for node in nodes:
        probe = Plain(kind, **rules[0])
        probe.step(x[0, 0], d[0, 0])
        node.w = 0 * probe.w
    sizes = graph.sum(axis=1) + 1
    A = (
        np.roll(np.eye(NODES), -1, 1)
        if cooperation == "ring"
        else graph / np.maximum.outer(sizes, sizes)
    )

    def receive(k, sent):
        a = np.array([0 if share and loss and next(random) < loss else share for share in A[k]])
        nodes[k].w = np.tensordot(a, sent, 1) + (1 - a.sum()) * sent[k]
        for i in range(TAPS if variance else 0):
            radius, angle = np.sqrt(-2 * np.log(1 - next(random))), 2 * np.pi * next(random)
            nodes[k].w[0, i] += np.sqrt(variance * a @ a) * radius * np.cos(angle)

    def diffuse():
        sent = [node.w for node in nodes]
        for k in range(NODES):
            receive(k, sent)

    errors, estimates = np.empty_like(d), []
    for n in range(len(x)):
        if cooperation == "cta":
            diffuse()
        for k, node in enumerate(nodes):
            if cooperation == "ring":
                receive(k, [each.w for each in nodes])
            errors[n, k] = node.step(x[n, k], d[n, k])
        if cooperation == "atc":
            diffuse()
        estimates.append([as_numbers(kind, node.w).ravel() for node in nodes])
    return errors, np.array(estimates)


def network(kind, cooperation, **keys):
    graph = {"graph": GRAPH} if cooperation in ("atc", "cta") else {}
    return kind(TAPS, nodes=NODES, cooperation=cooperation, **graph | keys)


def record(kind, samples=30):
    return noise(kind, np.random.default_rng(0), 2, samples, NODES)


def assert_agrees(result, errors, estimates):
    assert_allclose(result.error, errors, rtol=0, atol=1e-9)
    assert_allclose(result.estimates.reshape(estimates.shape), estimates, rtol=0, atol=1e-9)


@pytest.mark.parametrize("varied", [False, True])
@every_cooperation
@pytest.mark.parametrize("kind", KINDS)
def test_a_network_follows_the_textbook(kind, cooperation, varied):
    chosen = {"mu": STEPS if varied else 0.05, "delta": 0.02, "order": 2, "forgetting": 0.98}
    chosen = {name: value for name, value in chosen.items() if name in kind.keywords()}
    rules = [chosen | {"mu": mu} for mu in np.full(NODES, chosen.get("mu"))]
    (x, d), loss = record(kind), 0.3 * (varied and cooperation != "none")
    learner = network(kind, cooperation, link_loss=loss, seed=5, **chosen)
    expected = plain_network(kind, delayed(x, TAPS, 2), d, cooperation, rules, loss=loss, seed=5)
    assert_agrees(learner.run(x, d, history=True), *expected)


@linked
def test_noisy_links_follow_it_too_on_the_default_graph(cooperation):
    (x, d), circle = (
        record(qstream.LMS),
        np.roll(np.eye(NODES), 1, 1) + np.roll(np.eye(NODES), -1, 1),
    )
    keys = {"cooperation": cooperation, "link_noise": 0.01, "link_loss": 0.2, "seed": 9}
    result = qstream.LMS(TAPS, 0.05, nodes=NODES, **keys).run(x, d, history=True)
    rules, lines = [{"mu": 0.05}] * NODES, delayed(x, TAPS, 2)
    assert_agrees(
        result, *plain_network(qstream.LMS, lines, d, cooperation, rules, circle, 0.2, 0.01, 9)
    )


@pytest.mark.parametrize("kind", [qstream.LMS, qstream.CLMS, qstream.WLCLMS, qstream.AQLMS])
def test_link_noise_is_the_variance_of_each_weight_in_any_algebra(kind):
    x, ring = 0 * record(kind, 500)[0], network(kind, "ring", link_noise=0.04)
    walk = ring.run(x, x, history=True).estimates
    hops = np.diff(walk.reshape(500 * NODES, -1), axis=0)
    per_weight = np.sum(np.abs(hops) ** 2, axis=1).mean() / (TAPS * kind.model.forms)
    assert per_weight == pytest.approx(0.04, rel=0.05)
    assert abs(np.corrcoef(hops[1:, 0].real, hops[:-1, 0].real)[0, 1]) < 0.06
    assert ring.msd(ring.weights) < 1e-20


@linked
@pytest.mark.parametrize("kind", [qstream.QNLMS, qstream.WLCAPA, Momentum, Uncompilable])
def test_cuts_steps_and_pickles_change_no_bit(kind, cooperation):
    x, d = record(kind, 300)
    keys = {"mu": STEPS / 4, "link_noise": 1e-3, "link_loss": 0.3, "seed": 1}
    expected = network(kind, cooperation, **keys).run(x, d).error
    learner, errors = network(kind, cooperation, **keys), []
    for start, stop in itertools.pairwise([0, 1, 8, 9, 280, 300]):
        learner.predict(x[start])
        errors.append([learner.step(x[start], d[start]).error])
        errors.append(
            learner.run(x[start + 1 : stop], d[start + 1 : stop], history=stop == 8).error
        )
        learner = pickle.loads(pickle.dumps(learner))
    assert_array_equal(np.concatenate(errors), expected)
    learner.reset()
    learner.seed = 2
    assert not np.allclose(learner.run(x, d).error, expected)


@every_cooperation
def test_a_history_has_the_weights_before_each_round(cooperation):
    x, d = record(qstream.NLMS)
    whole, stepped = (network(qstream.NLMS, cooperation) for _ in range(2))
    for before, *sample in zip(whole.run(x, d, history=True).weights, x, d, strict=True):
        assert_array_equal(stepped.weights, before, strict=True)
        stepped.step(*sample)


def test_a_ring_keeps_its_weights_when_its_links_or_steps_are_changed():
    (x, d), ring = record(qstream.NLMS), network(qstream.NLMS, "ring")
    ring.run(x, d)
    twin = ring.copy()
    ring.link_noise, ring.mu = 0.01, STEPS
    assert_array_equal(ring.weights, twin.weights)
    assert not np.allclose(ring.copy().run(x, d).error, twin.copy().run(x, d).error)
    ring.link_noise = 0
    assert_array_equal(ring.run(x, d, mu=0.1).error, twin.run(x, d).error)
    assert ring.mu == tuple(STEPS)


def test_a_frozen_network_passes_nothing_on():
    weights = np.arange(NODES * TAPS).reshape(NODES, TAPS)
    frozen = network(qstream.NLMS, "atc", weights=weights, link_noise=1, frozen=True)
    frozen.run(*record(qstream.NLMS))
    assert_array_equal(frozen.weights, weights)


@pytest.mark.parametrize("cooperation", ["atc", "cta"])
def test_a_quiet_start_makes_no_burst_in_diffusion(cooperation):
    x, hiss = record(qstream.NLMS, 3000)
    x[:1500] *= 1e-6
    d = x / 2 + 0.01 * hiss
    output, error = qstream.NLMS(16, nodes=NODES, cooperation=cooperation).run(x, d)
    assert np.abs(output).max() < 2 * np.abs(d).max()
    assert np.abs(error[-100:]).max() < 0.1


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"cooperation": "mesh"}, "one of ring, atc, cta, none"),
        ({"graph": np.ones((3, 3))}, "graph needs cooperation"),
        ({"cooperation": "atc", "graph": np.ones((2, 2))}, r"3 by 3 .* \(2, 2\)"),
        ({"cooperation": "atc", "graph": [[0, 1], [1]]}, "adjacency matrix"),
        ({"cooperation": "atc", "graph": np.full((3, 3), 0.5)}, "zeros and ones, got 0.5"),
        ({"cooperation": "cta", "graph": np.tri(3)}, "links 1 to 0 and not back"),
        ({"cooperation": "none", "link_loss": 0.1}, "nodes that cooperate"),
        ({"link_loss": 1.5}, "probability"),
        ({"link_noise": -1}, "variance"),
        ({"link_noise": np.nan}, "link_noise must be a number"),
        ({"seed": -1}, "seed must"),
        ({"mu": [0.1, 0.2]}, "3: one a node"),
        ({"mu": [0.1, 3, 0.2]}, "mu must lie between 0 and 2, got 3"),
        ({"mu": np.ones((3, 1))}, "each mu must be a number"),
    ],
)
def test_a_wrong_key_is_named(keys, named):
    with pytest.raises(InputError, match=named):
        qstream.NLMS(2, nodes=3, **keys)
