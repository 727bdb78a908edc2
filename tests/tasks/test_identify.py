from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

import qstream
from qstream import Frame, Pipeline
from qstream.core.errors import RefusalError, StateMismatchError
from qstream.migration import identify as migration
from qstream.tasks.identify import Identify, RingNode
from qstream.toolkit.counters import Flag
from sensors.network import Network
from tests.released import archive, cases
from tests.tasks.staged import Staged, assert_same, cut

H, G = np.array([1 + 2j, -0.5, 0.3j, 0.1]), np.array([0.2, 1j, -1 - 1j, 0])
RINGS = [qstream.IncAAPA, qstream.IncAPA, qstream.NonCooperativeAAPA, qstream.RealIncAPA]


class HalfStep(qstream.Filter):
    mu: float = 0.01

    def update(self, w, x, e):
        for i in range(len(x)):
            w[0, i] += 0.5 * self.mu * e[0] * x[i]


def simulate(n, nodes=3, **options):
    return Network(nodes, **{"h": H, "g": G} | options).read(n)._asdict()


def identify(**keys):
    return Staged("identify", **keys)


def with_truth(stage, nodes=3, **options):
    network = Network(nodes, **options)
    stage.truth = {"h": H, "g": G, "noise_variance": network.noise_variance}
    return stage


@pytest.mark.parametrize("kind", RINGS)
def test_each_ring_gives_the_errors_and_weights_of_the_library(kind):
    fields = simulate(40)
    if kind is qstream.RealIncAPA:
        fields = {name: values.real for name, values in fields.items()}
    stage, ring = identify(filter=kind.__name__.lower(), weights=True), kind(nodes=3, taps=4)
    result = stage.run(fields)
    assert tuple(result) == stage.task.output_fields
    assert not result["flag"].any()
    for n in range(40):
        output, error = ring.run(**cut(fields, n, n + 1))[:2]
        expected = {"h": ring.h, "g": ring.g} if "g" in result else {"h": ring.weights}
        for name, values in (expected | {"output": output[0], "error": error[0]}).items():
            np.testing.assert_allclose(result[name][n], values, atol=1e-11, strict=True)


@pytest.mark.parametrize(
    ("name", "kind", "number"),
    [
        ("nlms", qstream.NLMS, ()),
        ("rls", qstream.CRLS, (2,)),
        ("qlms", qstream.QLMS, (4,)),
        ("aqlms", qstream.AQLMS, (4,)),
        ("wlqnlms", qstream.WLQNLMS, (4,)),
        ("tests.tasks.test_identify:HalfStep", HalfStep, ()),
    ],
)
def test_any_filter_gives_the_results_of_the_library(name, kind, number):
    x, d = np.random.default_rng(0).standard_normal((2, 200, *number))
    if number == (2,):
        x, d = x @ [1, 1j], d @ [1, 1j]
    result = identify(filter={"type": name, "taps": 5}, weights=True).run({"x": x, "d": d})
    alone = kind(taps=5)
    np.testing.assert_allclose(result["error"], alone.run(x, d).error, atol=1e-11, strict=True)
    found = np.concatenate([result[form][-1].ravel() for form in "hg" if form in result])
    np.testing.assert_allclose(found, alone.weights.ravel(), atol=1e-11)


STAR = [[0, 1, 1], [1, 0, 0], [1, 0, 0]]
NETWORKS = [
    {"cooperation": "atc", "graph": STAR, "link_noise": 1e-4, "link_loss": 0.2, "seed": 3},
    {"cooperation": "cta", "mu": [0.1, 0.2, 0.4]},
    {"cooperation": "ring", "link_noise": 1e-4, "link_loss": 0.2},
    {"cooperation": "none"},
]


@pytest.mark.parametrize("keys", NETWORKS, ids=lambda keys: keys["cooperation"])
@pytest.mark.parametrize(("name", "kind"), [("incaapa", qstream.IncAAPA), ("nlms", qstream.CNLMS)])
def test_a_network_gives_the_librarys_results_and_each_nodes_msd(name, kind, keys, both_ways):
    fields, settings = simulate(40), {"filter": {"type": name, **keys}, "weights": True}
    fields["d"][9, 2] = np.nan
    first = identify(**settings).after(cut(fields, 0, 20))
    stage = with_truth(first.edited(fields, **settings))
    result, library = stage.run(cut(fields, 20)), kind(nodes=3, taps=4, **keys)
    expected = library.run(**fields, history=True)
    np.testing.assert_allclose(result["error"], expected.error[20:], rtol=0, atol=1e-9)
    h = library.h if name == "incaapa" else library.weights
    np.testing.assert_allclose(result["h"][-1], h, rtol=0, atol=1e-9, strict=True)
    found = np.zeros((3, 8), complex)
    found[:, : expected.estimates[-1, 0].size] = expected.estimates[-1].reshape(3, -1)
    msd = np.sum(np.abs(found - np.r_[H, G]) ** 2, axis=1)
    assert stage.gauge("msd", "truth") == pytest.approx(dict(enumerate(msd)))


def test_a_diverged_node_does_not_go_on_spoiling_its_neighbours():
    fields = simulate(1000)
    fields["x"][100:, 1] = np.nan
    stage = identify(filter={"type": "incaapa", "cooperation": "atc"}).after(cut(fields, 0, 100))
    stage.stream.state.filter.weights[1] = np.nan
    with_truth(stage).run(cut(fields, 100))
    assert stage.stream.counters["resets"].sum() == 1
    assert stage.gauge("msd", "truth")[0] < 0.01


def test_holds_are_counted_and_are_no_flag(both_ways):
    x, hiss = np.random.default_rng(0).normal(size=(2, 2500))
    x[500:] *= 1e-4
    fields, nlms = {"x": x, "d": x + 0.01 * hiss}, qstream.NLMS(4)
    stage = identify(filter="nlms").after(cut(fields, 0, 2000)).edited(fields, filter="nlms")
    result, errors = stage.run(cut(fields, 2000)), nlms.run(**fields).error
    assert not result["flag"].any()
    np.testing.assert_allclose(result["error"], errors[2000:], rtol=0, atol=1e-12)
    assert stage.stream.counters["held"] == nlms.held > 1000


def test_three_vectors_are_pure_quaternions():
    x, d = np.random.default_rng(0).standard_normal((2, 50, 4)) * [0, 1, 1, 1]
    results = [identify(filter="qlms").run({"x": x[:, k:], "d": d[:, k:]}) for k in (0, 1)]
    assert_same(results[:1], results[1])


@pytest.mark.parametrize("name", ["nlms", "apa", "realincapa"])
def test_a_real_ring_finds_a_real_system(name):
    x = np.random.default_rng(0).standard_normal((3000, 2))
    d = x - 0.5 * np.roll(x, 2, axis=0)
    stage = identify(filter=name).after({"x": x, "d": d})
    np.testing.assert_allclose(stage.weights, [1, 0, -0.5, 0], atol=1e-9)
    stage.truth = {"h": np.array([1, 0, -0.5, 0, 0.25])}
    assert stage.gauge("msd", "truth")[1] == pytest.approx(0.25**2)


@pytest.mark.parametrize("name", ["nlms", "apa", "rls", "incaapa"])
def test_a_quiet_start_never_bursts(name):
    random = np.random.default_rng(0)
    x = random.standard_normal(4000) * np.repeat([1e-7, 1], 2000)
    d = x / 2 + 0.01 * random.standard_normal(4000)
    result = identify(filter={"type": name, "taps": 64}).run({"x": x, "d": d})
    assert np.abs(result["output"]).max() < 2 * np.abs(d).max()
    assert np.abs(result["error"][-200:]).mean() < 0.1


def test_regressors_set_the_taps_and_one_node_needs_no_axis():
    x = Network(6).read(2000).x
    stage = identify()
    assert stage.run({"x": x, "d": x @ np.arange(6) + 1j * x[:, 0].conj()})["error"].shape == (
        2000,
    )
    np.testing.assert_allclose(stage.weights[0], np.arange(6), atol=1e-9)
    assert stage.gauge("msd", "wiener")[None] < 1e-18


def test_with_no_settings_the_errors_reach_each_nodes_noise():
    fields = simulate(8000, nodes=10)
    counters = identify().after(fields).stream.counters
    excess = counters["recent_error"] - Network(10).noise_variance
    assert np.all((excess > 0) & (excess < 0.005))
    variance = fields["d"][-3000:].var(axis=0)
    np.testing.assert_allclose(counters["recent_signal"], variance, rtol=0.15)


def test_a_nodes_msd_is_taken_after_its_own_update():
    fields = simulate(20)
    nodes = [qstream.IncAAPA(nodes=1, taps=4) for _ in range(3)]
    weights = nodes[0].state["weights"]
    for x, d in zip(*fields.values(), strict=True):
        for k, node in enumerate(nodes):
            node.state["weights"][...] = weights
            node.run(x[None, None, k], d[None, None, k])
            weights = node.state["weights"].copy()
    expected = {k: np.sum(abs(n.h - H) ** 2 + abs(n.g - G) ** 2) for k, n in enumerate(nodes)}
    assert with_truth(identify().after(fields)).gauge("msd", "truth") == pytest.approx(expected)


def test_without_truth_the_gauges_are_from_the_least_squares_weights():
    x, d = (fields := simulate(2500)).values()
    stage = identify().after(fields)
    lines = np.stack([np.roll(x, tap, axis=0) for tap in range(4)], axis=-1)[-2048:].reshape(-1, 4)
    both, d, found = np.hstack([lines, lines.conj()]), d[-2048:].ravel(), stage.weights.ravel()
    best, (least,) = np.linalg.lstsq(both, d, rcond=None)[:2]
    assert stage.gauge("msd", "wiener")[2] == pytest.approx(np.sum(abs(found - best) ** 2), rel=0.1)
    excess = np.sum(abs(d - both @ found) ** 2) / least - 1
    assert stage.gauge("excess_mse", "wiener")[2] == pytest.approx(excess, rel=0.01)
    assert not stage.gauge("msd", "truth")
    assert not stage.gauge("msd_predicted")


def test_the_gauges_of_a_settled_ring_are_below_0_db_and_rise_when_it_is_disturbed():
    fields = simulate(1001, nodes=10, h=1, g=1)
    stage = identify().after(cut(fields, 0, 1000))
    for name in ("msd", "excess_mse"):
        assert len(values := stage.gauge(name, "wiener")) == 10
        assert max(values.values()) < 1
    stage.task.learned(stage.stream).weights = stage.weights + 1
    stage.run(cut(fields, 1000))
    assert min(stage.gauge("msd", "wiener").values()) > 1
    assert min(stage.gauge("excess_mse", "wiener").values()) > 100


@pytest.mark.parametrize("name", ["incaapa", "noncooperativeaapa"])
def test_the_predicted_msd_is_the_mean_of_the_measured_one(name):
    fields = simulate(30_000)
    stage, measured = with_truth(identify(filter=name).after(cut(fields, 0, 2000))), []
    for start in range(2000, 30_000, 50):
        stage.run(cut(fields, start, start + 50))
        measured.append([gauge.value for gauge in stage.task.read_gauges(stage.stream)])
    predicted = list(stage.gauge("msd_predicted").values())
    np.testing.assert_allclose(predicted, np.mean(measured, axis=0), rtol=0.15)


def test_separate_sensors_in_any_order_are_the_ring_of_their_columns():
    order, fields = [3, 0, 2], simulate(300, nodes=4)
    pipeline = Pipeline({"plant": {"task": "identify", "ring": [f"n/{k}" for k in order]}})
    for k in sorted(order):
        own = {name: values[:, k] for name, values in fields.items()}
        results = pipeline.run(own, stream=f"n/{k}", dt=0.01)
    whole = identify().run({name: values[:, order] for name, values in fields.items()})
    assert_same([results["plant/ring"].fields], whole)


def test_nodes_that_hand_on_their_shared_weights_are_the_whole_ring():
    fields, whole = simulate(30), Identify(task="identify", ring=("0", "1", "2"))
    nodes = [RingNode.of(whole, name) for name in whole.ring]
    pipelines = [Pipeline({"a": node}) for node in nodes]
    errors, weights = [], nodes[0].shared_weights
    for n, k in np.ndindex(30, 3):
        nodes[k].shared_weights[...] = weights
        own = {name: values[n : n + 1, k] for name, values in fields.items()}
        errors.append(pipelines[k].run(own, stream=str(k))[f"a/{k}"].fields["error"][0])
        weights = nodes[k].shared_weights
    np.testing.assert_array_equal(errors, identify().run(fields)["error"].ravel())


def test_the_noise_can_be_a_setting():
    fields = simulate(500, noise_variance=0.01)
    sent = with_truth(identify().after(fields), noise_variance=0.01).gauge("msd_predicted")
    assert len(sent) == 3
    assert identify(noise_variance=0.01).after(fields).gauge("msd_predicted") == sent


@pytest.mark.parametrize(
    ("choice", "floor"),
    [("incapa", np.sum(abs(G) ** 2)), ({"type": "incaapa", "taps": 3}, abs(H[3]) ** 2)],
)
def test_what_a_filter_cannot_express_counts_in_its_msd_and_stops_the_prediction(choice, floor):
    stage = with_truth(identify(filter=choice).after(simulate(1000)))
    assert floor < stage.gauge("msd", "truth")[0] < 2 * floor
    assert not stage.gauge("msd_predicted")


@pytest.mark.parametrize(
    "truth",
    [
        {"h": np.ones((2, 2))},
        {"h": H, "g": G[:2]},
        {"h": H * np.nan, "g": G},
        {"noise_variance": np.ones(7)},
        {"noise_variance": np.array(1j)},
        {"noise_variance": np.array(-1.0)},
    ],
)
def test_a_senseless_truth_is_ignored(truth):
    stage = identify().after(simulate(300))
    stage.truth = truth
    assert len(stage.gauge("msd", "wiener")) == 3
    assert not stage.gauge("msd_predicted")


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_a_node_is_passed_over_until_its_delay_line_refills(bad):
    fields = simulate(600, noise_variance=0)
    fields["x"][500:502, 1] = fields["d"][520, 2] = bad
    stage = identify()
    result = stage.run(fields)
    expected = np.zeros((600, 3), int)
    expected[500:502, 1] = expected[520, 2] = Flag.MISSING
    expected[502:505, 1] = Flag.WARMING_UP
    np.testing.assert_array_equal(result["flag"], expected)
    np.testing.assert_array_equal(np.isnan(result["error"]), expected != 0)
    assert np.nanmax(abs(result["error"][499:])) < 1e-9
    assert stage.stream.counters[["missing", "scored"]].tolist() == [(0, 600), (2, 595), (1, 599)]


def test_a_dead_node_loses_its_gauges_and_the_others_keep_theirs():
    fields = simulate(3000)
    fields["x"][500:, 1] = np.nan
    stage = with_truth(identify().after(fields))
    assert list(stage.gauge("msd", "truth")) == list(stage.gauge("msd_predicted")) == [0, 2]


@pytest.mark.parametrize("gap", [1, 50])
def test_no_update_spans_a_gap(gap):
    fields = simulate(700, noise_variance=0)
    stage = identify().after(cut(fields, 0, 500))
    result = stage.run(cut(fields, 500 + gap), seq=500 + gap)
    assert (result["flag"][:3] == Flag.WARMING_UP).all()
    assert abs(result["error"][3:]).max() < 1e-9
    assert stage.gauge("msd", "wiener")[0] < 1e-18


def test_a_diverged_ring_starts_again():
    fields = simulate(1000)
    stage = with_truth(identify().after(cut(fields, 0, 100)))
    stage.stream.state.filter.weights.fill(1e150)
    assert stage.run(cut(fields, 100))["flag"][0].tolist() == [Flag.RESET, 0, 0]
    assert stage.stream.counters["resets"].sum() == 1
    assert stage.gauge("msd", "truth")[0] < 0.01


@settings(derandomize=True, max_examples=15, deadline=None)
@given(cuts=st.sets(st.integers(1, 119), max_size=6), lost=st.integers(0, 119))
def test_cuts_and_checkpoints_change_no_bit(cuts, lost):
    fields = simulate(120)
    fields["x"][lost, 1] = np.nan
    whole, stage, pieces = identify(weights=True), identify(weights=True), []
    for start, stop in pairwise([0, *sorted(cuts), 120]):
        pieces.append(stage.run(cut(fields, start, stop)))
        stage = stage.edited(fields, weights=True)
    assert_same(pieces, whole.run(fields))
    np.testing.assert_array_equal(stage.stream.counters, whole.stream.counters)


@pytest.mark.parametrize(
    "edit",
    [{"frozen": True}, {"mu": 0.02}, {"order": 4}, {"leakage": 1e-6}, {"type": "wlcrls"}],
)
def test_an_edit_keeps_the_weights(edit):
    fields = simulate(1200)
    before = identify().after(cut(fields, 0, 1000))
    stage = before.edited(fields, filter={"type": "incaapa"} | edit)
    np.testing.assert_array_equal(stage.weights, before.weights)
    assert np.abs(stage.run(cut(fields, 1000))["error"]).max() < 1
    assert np.array_equal(stage.weights, before.weights) == ("frozen" in edit)


@pytest.mark.parametrize("choice", ["incapa", {"type": "incaapa", "taps": 5}])
def test_weights_of_another_shape_or_meaning_are_not_taken(choice):
    fields = simulate(10)
    with pytest.raises(StateMismatchError):
        identify().after(fields).edited(fields, filter=choice)


@pytest.mark.parametrize(
    "name", ["identify-single", "identify-stacked", "identify-regressors", "node"]
)
def test_a_released_checkpoint_gives_the_released_next_results(name):
    case, (keys, layout, arrays) = cases.CASES[name], archive.task_state(name)
    frames = [frame["fields"] for frame in case.frames_after()]
    meaning, saved = migration.migrate(keys, layout, arrays)
    stage = identify(**keys).loaded(saved, meaning, frames[0])
    np.testing.assert_allclose(stage.weights, archive.weights(name), atol=1e-14)
    errors = np.concatenate([stage.run(fields)["error"] for fields in frames])
    (expected,) = archive.results(name).values()
    np.testing.assert_allclose(errors, expected["error"], atol=1e-9)


@pytest.mark.parametrize(
    ("x", "d", "keys", "named"),
    [
        ((5, 3), (5, 2), {}, r"\(5, 3\) and \(5, 2\)"),
        ((5, 0), (5, 0), {}, "nodes"),
        ((5, 3, 2, 2), (5, 3), {}, "taps"),
        ((5, 3, 2), (5, 3), {"filter": {"type": "incaapa", "taps": 4}}, "4 taps, got 2"),
        ((5, 3), (5, 3), {"noise_variance": [0.1, 0.2]}, "3 nodes"),
        ((5, 2), (5, 2), {"filter": {"type": "nlms", **NETWORKS[0]}}, "2 nodes sent, graph must"),
        ((5, 3), (5, 3), {"filter": "realincapa"}, "takes real numbers"),
        ((5, 4), (5, 4), {"filter": "qlms"}, "takes quaternions"),
        ((5, 3), (5, 3), {"reference": "wanted"}, "wanted"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused_with_its_cause(x, d, keys, named):
    with pytest.raises(RefusalError, match=named):
        Identify(**keys).layout(Frame("", {"x": np.zeros(x, complex), "d": np.zeros(d, complex)}))


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"reference": "x"}, "two fields"),
        ({"filter": {"type": "nlms", "cooperation": "mesh"}}, "ring, atc, cta, none"),
        ({"filter": {"type": "nlms", "mu": [0.1, 0.2]}, "ring": ["a", "b", "c"]}, "3: one a node"),
        ({"noise_variance": -1}, "noise_variance"),
        ({"ring": ["a", "b", "c"], "noise_variance": [1, 2]}, "3 for this ring"),
    ],
)
def test_a_wrong_setting_is_named(keys, named):
    with pytest.raises(ValidationError, match=named):
        Identify(**keys)
