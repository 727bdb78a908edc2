"""Where a beam looks: after a direction stage, through channel errors, and by true delays."""

import numpy as np
import pytest

from qstream import Pipeline
from qstream.stages.counters import Flag
from testbed import beamform as benchmark
from testbed.beamform import line, noise, output_sinr
from tests.stages.staged import Staged

LINE = {"spacing": 0.5}


def heard(angles, amplitudes, n=4000, gains=1):
    """The sources' signals, and eight sensors' snapshots."""
    random = np.random.default_rng(0)
    signals = noise(random, n, len(angles)) * amplitudes
    return signals, (signals @ line(8, angles) + noise(random, n, 8)) * gains


def follow(x, **keys):
    beam = {"task": "beamform", "look": "finder"} | LINE | keys
    stages = {"finder": {"task": "direction"} | LINE, "beam": beam}
    return Pipeline(stages).run({"x": x}, dt=0.001)["beam/stream"].fields


@pytest.mark.parametrize(("snr", "inr"), [(0, 20), (10, 30), (20, 10)])
def test_a_beam_stays_within_1_db_of_the_best_on_a_moving_source(snr, inr):
    assert benchmark.following(snr, inr, seed=0) < 1


@pytest.mark.parametrize(("keys", "source"), [({}, 1), ({"near": 15}, 0), ({"taps": 2}, 1)])
def test_a_beam_follows_the_strongest_source_or_the_nearest(keys, source):
    signals, x = heard([25, -30], [3, 10])
    results = follow(x, **keys)
    assert results["flag"][0] == Flag.WARMING_UP
    assert not results["flag"][500:].any()
    assert results["look"][500:] == pytest.approx([25, -30][source], abs=0.5)
    wanted = np.roll(signals[:, source], keys.get("taps", 1) // 2)
    assert output_sinr(results["output"][1000:], wanted[1000:]) > 17


def test_a_source_beyond_the_tolerance_is_never_taken_up():
    results = follow(heard([25], [10])[1], near=0, tolerance=10)
    assert np.isnan(results["look"]).all()
    assert (results["flag"] == Flag.WARMING_UP).all()


@pytest.mark.parametrize("sensors", [2, 5, 8])
@pytest.mark.parametrize("snr", [0, 15, 30])
def test_phase_errors_lose_nothing_to_delay_and_sum_and_claim_no_gain(sensors, snr):
    for seed in range(3):
        gained, claimed = benchmark.uncalibrated(sensors, snr, -99, seed)
        assert gained > -1
        assert claimed < gained + 0.1


def test_a_learned_calibration_restores_the_directions_and_the_beam():
    random = np.random.default_rng(1)
    gains = random.uniform(0.7, 1.4, 8) * np.exp(2j * np.pi * random.random(8))
    beacon = Staged("direction", known_angle=20, **LINE)
    learned = beacon.after({"x": heard([20], [10], gains=gains)[1]}).figures()["calibration"]
    signals, x = heard([-10, 12], [10, 100], gains=gains)
    keys = LINE | {"calibration": learned}
    found = Staged("direction", **keys).after({"x": x}).figures()
    assert found["directions"] == pytest.approx([12, -10], abs=0.1)
    output = Staged("beamform", look=-10, **keys).run({"x": x})["output"]
    assert output_sinr(output[1000:], signals[1000:, 0]) > 25


@pytest.mark.parametrize(("sensors", "rate", "look"), [(4, 16_000, 40), (8, 8000, -60)])
def test_microphones_pass_sound_from_the_look_direction_and_not_its_mirror(sensors, rate, look):
    level, rest = benchmark.microphones(sensors, rate, look, look)
    assert abs(level) < 0.1
    assert rest < -30
    assert benchmark.microphones(sensors, rate, look, -look)[0] < -10


def test_the_present_patterns_show_the_sources():
    x = heard([10, -30], [3, 30])[1]
    beam = Staged("beamform", look=10, **LINE).after({"x": x})
    gains = dict(zip(*beam.curve(), strict=True))
    assert list(gains) == list(range(-90, 91))
    assert gains[10] == pytest.approx(0, abs=0.01)
    assert gains[-30] < -40
    assert beam.gauge("look_degrees") == {None: 10}

    finder = Staged("direction", **LINE).after({"x": x})
    angles, levels = finder.curve()
    assert sorted(angles[np.argsort(levels)[-2:]]) == [-30, 10]


@pytest.mark.parametrize(
    ("task", "keys"), [("beamform", {}), ("beamform", LINE), ("direction", LINE)]
)
def test_there_is_no_pattern_without_a_geometry_or_before_any_learning(task, keys):
    stage = Staged(task, **keys).after({"x": heard([0], [1], n=3)[1]})
    assert stage.curve() is None
