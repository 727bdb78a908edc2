"""What the tasks other than `identify` get from their filter."""

import numpy as np
import pytest
from pydantic import ValidationError

from qstream import Flag
from qstream.config.cluster import NodeSettings
from qstream.tasks.forecast.predictors import adaptive
from qstream.tasks.identify import Identify, RingNode
from tests.tasks.staged import Staged


def test_a_beam_counts_its_holds():
    x, hiss = np.random.default_rng(0).normal(size=(2, 4000, 2))
    x[1000:] *= 1e-4
    stage = Staged("beamform", filter="nlms", taps=1)
    stage.run({"x": x, "d": x[:, 0] + 0.01 * hiss[:, 0]})
    assert 1500 < stage.stream.counters["held"] < 3000


def test_a_forecast_counts_its_holds():
    rng = np.random.default_rng(0)
    wave = np.sin(np.arange(3000) / 3) + 0.01 * rng.normal(size=3000)
    stage = Staged("forecast", horizon=1, filter={"type": "nlms", "taps": 32, "mu": 0.02})
    stage.run({"wind": wave}, dt=0.1)
    assert stage.stream.counters["held"] == 0
    stage.run({"wind": 0.01 * rng.normal(size=4000)}, dt=0.1)
    assert 1000 < stage.stream.counters["held"] < 4000


def test_a_lone_forecaster_that_diverges_starts_again_and_leaves_the_others():
    wind = 5 + np.cumsum(np.random.default_rng(0).normal(0, 0.1, (400, 3, 2)), axis=0)
    stage = Staged("forecast", horizon=1, filter="noncooperativeaapa")
    stage.run({"wind": wind[:300]}, dt=0.1)
    built = stage.task.tracks(stage.stream.layout)[0].filter
    weights = adaptive.live(stage.stream.state.filters, 0, built).state["weights"]
    weights[2] = 1e150
    flags = stage.run({"wind": wind[300:301]}, dt=0.1)["flag"]
    assert (flags[0] & Flag.RESET > 0).tolist() == [False, False, True]
    assert weights.any(axis=(1, 2)).tolist() == [True, True, False]
    assert not (stage.run({"wind": wind[301:]}, dt=0.1)["flag"] & Flag.RESET).any()


@pytest.mark.parametrize("task", ["forecast", "beamform"])
def test_only_identify_takes_a_networks_keys(task):
    with pytest.raises((ValidationError, ValueError), match="has no cooperation"):
        Staged(task, filter={"type": "nlms", "cooperation": "atc"})


def test_a_ring_of_processes_takes_each_nodes_step_but_no_other_links():
    def ring(**keys):
        return Identify(task="identify", ring=("a", "b"), filter={"type": "incaapa", **keys})

    assert RingNode.of(ring(mu=[0.1, 0.3]), "b").filter.mu == 0.3
    node = NodeSettings.model_construct(stream="a")
    for keys in ({"cooperation": "atc"}, {"link_loss": 0.1}):
        with pytest.raises(ValueError, match="no diffusion, link_noise or link_loss"):
            node.check_fit([ring(**keys)])
