import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from qstream.cli import feeds
from qstream.errors import RefusalError
from qstream.filters import IncAAPA, IncAPA, NonCooperativeAAPA, RealIncAPA
from qstream.frame import Frame
from qstream.pipeline.router import Pipeline
from qstream.settings import Limits
from qstream.stages.identify import IdentifySettings
from qstream.stages.counters import TALLY, Flag
from qstream.stages.task import BREAK
from sensors.network import Network

H, G = np.array([1 + 2j, -0.5, 0.3j, 0.1]), np.array([0.2, 1j, -1 - 1j, 0])


def simulate(n, nodes=3, **options):
    network = Network(nodes, **{"h": H, "g": G} | options)
    truth = {"h": network.h, "g": network.g, "noise_variance": network.noise_variance}
    return Frame("network", network.read(n)._asdict(), seq=0, t=0.0, truth=truth)


def bare(x, d):
    return Frame("network", {"x": np.ascontiguousarray(x), "d": np.ascontiguousarray(d)}, 0, 0.0)


class Stage:
    def __init__(self, frame, **keys):
        chosen = IdentifySettings(**keys)
        self.task = chosen.start(chosen.layout(frame))
        self.tally = np.zeros(self.task.nodes, TALLY)

    def run(self, frame):
        return self.task.run(frame, self.tally).fields

    def gauge(self, name, reference=None):
        self.task.survey()
        gauges = self.task.gauges()
        return {g.node: g.value for g in gauges if (g.name, g.reference) == (name, reference)}


def after(frame, **keys):
    stage = Stage(frame, **keys)
    stage.run(frame)
    return stage


@pytest.mark.parametrize("kind", [IncAAPA, IncAPA, NonCooperativeAAPA, RealIncAPA])
def test_each_network_filter_gives_the_errors_of_the_library(kind):
    x, d = simulate(300).fields.values()
    frame = bare(x.real, d.real) if kind is RealIncAPA else bare(x, d)
    result = Stage(frame, filter=kind.__name__.lower()).run(frame)
    expected = kind(nodes=3, taps=4).run(*frame.fields.values())
    np.testing.assert_allclose(result["error"], expected.error, rtol=0, atol=1e-11)
    np.testing.assert_allclose(result["output"], expected.output, rtol=0, atol=1e-11)
    assert not result["flag"].any()


@pytest.mark.parametrize("kind", [IncAAPA, IncAPA, NonCooperativeAAPA, RealIncAPA])
def test_each_row_can_carry_the_weights_after_its_round(kind):
    x, d = simulate(30).fields.values()
    frame = bare(x.real, d.real) if kind is RealIncAPA else bare(x, d)
    keys = {"filter": kind.__name__.lower(), "weights": True}
    result, ring = Stage(frame, **keys).run(frame), kind(nodes=3, taps=4)
    assert tuple(result) == IdentifySettings(**keys).outputs
    for n in range(30):
        ring.run(*frame.cut(n, n + 1).fields.values())
        expected = {"h": ring.h, "g": ring.g} if "g" in result else {"h": ring.weights}
        for name, weights in expected.items():
            np.testing.assert_allclose(result[name][n], weights, atol=1e-11, strict=True)


def test_regressors_set_the_taps_and_one_node_needs_no_axis():
    x = Network(6).read(2000).x
    frame = bare(x, x @ np.arange(6) + 1j * x[:, 0].conj())
    stage = Stage(frame)
    assert stage.run(frame)["error"].shape == (2000,)
    np.testing.assert_allclose(stage.task.ring.h, np.arange(6), atol=1e-9)
    assert stage.gauge("msd", "wiener")[None] < 1e-18


def test_with_no_settings_the_errors_reach_each_nodes_noise():
    frame = simulate(8000, nodes=10)
    stage = after(frame)
    excess = stage.tally["recent_error"] - frame.truth["noise_variance"]
    assert np.all((excess > 0) & (excess < 0.005))
    variance = frame.fields["d"][-3000:].var(axis=0)
    np.testing.assert_allclose(stage.tally["recent_signal"], variance, rtol=0.15)


def test_a_nodes_msd_is_taken_after_its_own_update():
    frame = simulate(20)
    nodes = [IncAAPA(nodes=1, taps=4) for _ in range(3)]
    weights = nodes[0].state["weights"]
    for x, d in zip(*frame.fields.values(), strict=True):
        for k, node in enumerate(nodes):
            weights, _ = node.relay(weights, x[k], d[k])
    expected = {k: np.sum(abs(n.h - H) ** 2 + abs(n.g - G) ** 2) for k, n in enumerate(nodes)}
    assert after(frame).gauge("msd", "truth") == pytest.approx(expected)


def test_without_truth_the_msd_is_from_the_least_squares_weights_of_the_last_samples():
    x, d = simulate(2500).fields.values()
    stage = after(bare(x, d))
    lines = np.stack([np.roll(x, tap, axis=0) for tap in range(4)], axis=-1)[-2048:].reshape(-1, 4)
    best = np.linalg.lstsq(np.hstack([lines, lines.conj()]), d[-2048:].ravel(), rcond=None)[0]
    expected = np.sum(abs(stage.task.ring.weights.ravel() - best) ** 2)
    assert stage.gauge("msd", "wiener")[2] == pytest.approx(expected)
    assert not stage.gauge("msd", "truth")
    assert not stage.gauge("msd_predicted")


@pytest.mark.parametrize("name", ["incaapa", "noncooperativeaapa"])
def test_the_predicted_msd_is_the_mean_of_the_measured_one(name):
    frame = simulate(30_000)
    stage = after(frame.cut(0, 2000), filter=name)
    measured = []
    for start in range(2000, 30_000, 50):
        stage.run(frame.cut(start, start + 50))
        measured.append([g.value for g in stage.task.gauges() if g.name == "msd"])
    predicted = list(stage.gauge("msd_predicted").values())
    np.testing.assert_allclose(predicted, np.mean(measured, axis=0), rtol=0.15)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 0, 2]])
def test_separate_sensors_in_any_order_are_the_ring_of_their_columns(order):
    chosen = IdentifySettings(ring=[f"network/{k + 1}" for k in order])
    pipeline = Pipeline({"plant": chosen}, Limits())
    results = pipeline.process(list(feeds.network(nodes=4, separate=True).frames(3)), 0.0)
    (group,) = pipeline.groups.values()
    group.task.survey()
    predicted = {g.node: g.value for g in group.task.gauges() if g.name == "msd_predicted"}

    network = Network(4)
    frame = bare(*(values[:, order] for values in network.read(300)))
    whole = Stage(frame, noise_variance=network.noise_variance[order].tolist())
    errors = np.concatenate([result.fields["error"] for result in results])
    np.testing.assert_array_equal(errors, whole.run(frame)["error"])
    assert len(predicted) == len(order)
    assert predicted == whole.gauge("msd_predicted")


def test_the_noise_can_be_a_setting():
    frame = simulate(500, noise_variance=0.01)
    sent = after(frame).gauge("msd_predicted")
    assert len(sent) == 3
    assert after(bare(**frame.fields), noise_variance=0.01).gauge("msd_predicted") == sent


@pytest.mark.parametrize(
    ("choice", "floor"),
    [("incapa", np.sum(abs(G) ** 2)), ({"type": "incaapa", "taps": 3}, abs(H[3]) ** 2)],
)
def test_what_a_filter_cannot_express_counts_in_its_msd_and_stops_the_prediction(choice, floor):
    stage = after(simulate(1000), filter=choice)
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
    frame = simulate(300)
    frame.truth = truth
    stage = after(frame)
    assert len(stage.gauge("msd", "wiener")) == 3
    assert not stage.gauge("msd_predicted")


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_a_node_is_passed_over_until_its_delay_line_refills(bad):
    frame = simulate(600, noise_variance=0)
    frame.fields["x"][500:502, 1] = frame.fields["d"][520, 2] = bad
    stage = Stage(frame)
    result = stage.run(frame)
    expected = np.zeros((600, 3), int)
    expected[500:502, 1] = expected[520, 2] = Flag.MISSING
    expected[502:505, 1] = Flag.WARMING_UP
    np.testing.assert_array_equal(result["flag"], expected)
    np.testing.assert_array_equal(np.isnan(result["error"]), expected != 0)
    assert np.nanmax(abs(result["error"][499:])) < 1e-9
    assert stage.tally[["used", "missing", "scored"]].tolist() == [
        (600, 0, 600),
        (598, 2, 595),
        (599, 1, 599),
    ]


def test_a_dead_node_loses_its_gauges_and_the_others_keep_theirs():
    frame = simulate(3000)
    frame.fields["x"][500:, 1] = np.nan
    stage = after(frame)
    assert list(stage.gauge("msd", "truth")) == list(stage.gauge("msd_predicted")) == [0, 2]


@pytest.mark.parametrize("gap", [1, 50, BREAK])
def test_no_update_spans_a_gap(gap):
    frame = simulate(700, noise_variance=0)
    stage = after(frame.cut(0, 500))
    stage.task.skip(gap)
    result = stage.run(bare(**frame.cut(500 + min(gap, 100)).fields))
    assert (result["flag"][:3] == Flag.WARMING_UP).all()
    assert abs(result["error"][3:]).max() < 1e-9
    assert stage.gauge("msd", "wiener" if gap == BREAK else "truth")[0] < 1e-18


def test_a_diverged_ring_starts_again():
    frame = simulate(1000)
    stage = after(frame.cut(0, 100))
    stage.task.state["weights"].fill(1e150)
    assert stage.run(frame.cut(100))["flag"][0].tolist() == [Flag.RESET, 0, 0]
    assert stage.tally["resets"].sum() == 1
    assert stage.gauge("msd", "truth")[0] < 0.01


@settings(derandomize=True, max_examples=25, deadline=None)
@given(cuts=st.lists(st.integers(0, 120), max_size=6), lost=st.integers(0, 119))
def test_cuts_and_restores_change_no_bit(cuts, lost):
    frame = simulate(120)
    frame.fields["x"][lost, 1] = np.nan
    whole, stage, pieces = Stage(frame, weights=True), Stage(frame, weights=True), []
    for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), 120], strict=True):
        pieces.append(stage.run(frame.cut(start, stop)))
        stage.task.survey()
        saved, stage.task = stage.task.state, Stage(frame, weights=True).task
        for name, values in stage.task.state.items():
            values[...] = saved[name]
    for name, expected in whole.run(frame).items():
        np.testing.assert_array_equal(np.concatenate([piece[name] for piece in pieces]), expected)
    np.testing.assert_array_equal(stage.tally, whole.tally)


@pytest.mark.parametrize(
    ("x", "d", "keys", "named"),
    [
        ((5, 3), (5, 2), {}, r"\(5, 3\) and \(5, 2\)"),
        ((5, 0), (5, 0), {}, "nodes"),
        ((5, 3, 2, 2), (5, 3), {}, "taps"),
        ((5, 3, 2), (5, 3), {"filter": {"type": "incaapa", "taps": 4}}, "4 taps, got 2"),
        ((5, 3), (5, 3), {"noise_variance": [0.1, 0.2]}, "3 nodes"),
        ((5, 3), (5, 3), {"filter": "realincapa"}, "real samples"),
        ((5, 3), (5, 3), {"reference": "wanted"}, "wanted"),
        ((9000,), (9000,), {"filter": {"type": "incapa", "taps": 1024}, "weights": True}, "8192"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused_with_its_cause(x, d, keys, named):
    with pytest.raises(RefusalError, match=named):
        IdentifySettings(**keys).layout(bare(np.zeros(x, complex), np.zeros(d, complex)))


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"filter": "qlms"}, "incaapa"),
        ({"noise_variance": -1}, "noise_variance"),
        ({"ring": ["a", "b", "c"], "noise_variance": [1, 2]}, "3 for this ring"),
    ],
)
def test_a_wrong_setting_is_named(keys, named):
    with pytest.raises(ValidationError, match=named):
        IdentifySettings(**keys)


@pytest.mark.parametrize("layout", [(10, None), (3, 32), (200, 2)])
def test_state_bytes_is_close_to_the_memory_taken(layout):
    chosen = IdentifySettings()
    taken = sum(values.nbytes for values in chosen.start(layout).state.values())
    assert taken <= chosen.state_bytes(layout) < 1.1 * taken
