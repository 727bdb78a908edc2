"""A beam with a look direction: on an uncalibrated array and on the move."""

import numpy as np
import pytest

from qstream import Pipeline
from qstream.toolkit.counters import Flag
from testbed import beamform as benchmark
from testbed.beamform import beamform, decibels, line, noise, output_sinr
from tests.tasks.staged import Staged, assert_same

NONE = -99


@pytest.mark.parametrize(
    ("options", "snr_db"),
    [({}, snr_db) for snr_db in (-5, 0, 10, 30, 50)]
    + [(each, snr_db) for each in ({"filter": "nlms"}, {"taps": 3}) for snr_db in (-5, 5)]
    + [({"taps": 3}, 20)],
)
@pytest.mark.parametrize("sensors", [2, 4, 8, 16])
def test_phase_errors_cost_under_1_db_and_are_not_counted_as_gain(options, sensors, snr_db):
    for seed in range(2):
        gained, claimed = benchmark.uncalibrated(sensors, snr_db, NONE, seed, **options)
        assert gained > -1
        assert claimed < 0.2


@pytest.mark.parametrize("options", [{}, {"taps": 3}])
def test_an_uncalibrated_array_still_nulls_a_strong_interferer(options):
    for seed in range(3):
        assert benchmark.uncalibrated(8, 10, 30, seed, **options)[0] > 15


def test_a_jammer_that_starts_is_nulled_within_200_snapshots():
    random = np.random.default_rng(0)
    signals = noise(random, 30_000, 2) * [3, 30]
    signals[:29_000, 1] = 0
    x = signals @ line(8, [0, 22]) + noise(random, 30_000, 8)
    output = beamform({"x": x}, look=0, spacing=0.5).results["output"]
    assert output_sinr(output[29_200:], signals[29_200:, 0]) > 14


def test_cancelling_within_the_main_lobe_is_reported_and_no_gain_is_claimed():
    random = np.random.default_rng(0)
    x = noise(random, 4000, 2) * [3, 30] @ line(16, [0, 2.5]) + noise(random, 4000, 16)
    figures = beamform({"x": x}, look=0, spacing=0.5, tolerance=0, phase_error=3).figures()
    assert "gain_db" not in figures
    assert "main lobe" in figures["finding"]


def test_a_calibration_learned_at_one_angle_serves_at_others():
    random = np.random.default_rng(0)
    gains = random.uniform(0.7, 1.4, 6) * np.exp(2j * np.pi * random.random(6))

    def record(angles):
        signals = 10 * noise(random, 4000, len(angles))
        return signals[:, 0], (signals @ line(6, angles) + noise(random, 4000, 6)) * gains

    learner = Staged("direction", spacing=0.5, known_angle=20).after({"x": record([20])[1]})
    keys = {"spacing": 0.5, "calibration": learner.figures()["calibration"]}
    wanted, x = record([-30, 10])
    found = Staged("direction", **keys).after({"x": x}).figures()["directions"]
    assert sorted(found) == pytest.approx([-30, 10], abs=0.2)
    output = beamform({"x": x}, look=-30, **keys).results["output"]
    assert output_sinr(output[2000:], wanted[2000:]) > decibels(600) - 2


def test_gains_may_be_written_as_pairs_numbers_or_text():
    x = noise(np.random.default_rng(0), 200, 3)
    forms = [[[1, 0], [0, 2], [0.5, -0.5]], [1, "2j", "0.5 - 0.5i"]]
    plain = beamform({"x": x / [1, 2j, 0.5 - 0.5j]}, look=5, spacing=0.5, phase_error=3).results
    for gains in forms:
        results = beamform({"x": x}, look=5, spacing=0.5, calibration=gains).results
        np.testing.assert_allclose(results["output"], plain["output"], atol=1e-9)


@pytest.mark.parametrize(("snr_db", "inr_db"), [(0, 20), (10, 30), (20, 20), (20, 10)])
def test_a_following_beam_stays_within_1_db_of_the_best(snr_db, inr_db):
    assert benchmark.following(snr_db, inr_db, seed=0) < 1


def followed(x, pieces=1, **keys):
    finder = {"task": "direction", "spacing": 0.5}
    beam = {"task": "beamform", "spacing": 0.5, "look": "finder"} | keys
    pipeline = Pipeline({"beam": beam, "finder": finder})
    frames = (pipeline.run({"x": each}, dt=2.0**-10) for each in np.array_split(x, pieces))
    return [results["beam/stream"].fields for results in frames]


@pytest.mark.parametrize(
    ("keys", "looks"),
    [
        ({}, [-30, -30, -30]),
        ({"near": 10}, [15, 15, 15]),
        ({"near": 10, "tolerance": 180}, [15, -30, 15]),
        ({"near": -5, "filter": "nlms"}, [15, -30, 15]),
    ],
)
def test_a_beam_follows_the_strongest_or_the_nearest_source(keys, looks):
    random = np.random.default_rng(0)
    signals = noise(random, 12_000, 2) * [3, 10]
    signals[2000:10_000, 0] = 0
    (results,) = followed(signals @ line(8, [15, -30]) + noise(random, 12_000, 8), **keys)
    assert results["look"][[1999, 9999, -1]] == pytest.approx(looks, abs=1)
    assert (results["flag"][:99] == Flag.WARMING_UP).all()
    assert not results["flag"][200:].any()


def test_a_following_beam_does_not_depend_on_the_cuts():
    random = np.random.default_rng(0)
    x = 10 * noise(random, 1000, 2) @ line(8, [15, -30]) + noise(random, 1000, 8)
    assert_same(followed(x, pieces=37), followed(x)[0])


def heard(angles, amplitudes, n=4000):
    random = np.random.default_rng(0)
    signals = noise(random, n, len(angles)) * amplitudes
    return signals, signals @ line(8, angles) + noise(random, n, 8)


@pytest.mark.parametrize(("keys", "source"), [({}, 1), ({"near": 15}, 0), ({"taps": 2}, 1)])
def test_a_beam_follows_the_strongest_source_or_the_nearest(keys, source):
    signals, x = heard([25, -30], [3, 10])
    (results,) = followed(x, **keys)
    assert results["flag"][0] == Flag.WARMING_UP
    assert not results["flag"][500:].any()
    assert results["look"][500:] == pytest.approx([25, -30][source], abs=0.5)
    wanted = np.roll(signals[:, source], keys.get("taps", 1) // 2)
    assert output_sinr(results["output"][1000:], wanted[1000:]) > 17


def test_a_source_beyond_the_tolerance_is_never_taken_up():
    (results,) = followed(heard([25], [10])[1], near=0, tolerance=10)
    assert np.isnan(results["look"]).all()
    assert (results["flag"] == Flag.WARMING_UP).all()


@pytest.mark.parametrize(("phase_error", "echo"), [(0, 0.5j), (0, -0.7), (10, 0.7j), (10, -0.7)])
def test_a_source_with_an_echo_is_followed_beside_a_jammer(phase_error, echo):
    random = np.random.default_rng(0)
    signals = noise(random, 2000, 2) * [3, 30]
    x = signals @ [[1, echo] @ line(5, [20, -10]), line(5, -40)] + noise(random, 2000, 5)
    (results,) = followed(x * np.exp(1j * random.normal(0, np.radians(phase_error), 5)), near=25)
    assert output_sinr(results["output"][1000:], signals[1000:, 0]) > 12


@pytest.mark.parametrize("dipoles", [False, True])
def test_dc_offsets_cost_a_beam_nothing(dipoles):
    for seed in range(6):
        random = np.random.default_rng(seed)
        signals = noise(random, 3000, 2) * [3, 30]
        x = signals @ line(5, [20, -40]) + noise(random, 3000, 5) + 5 * noise(random, 5)
        x[-1] = 0
        if dipoles:
            x = np.stack([x.real, x.imag, x.imag, -x.real], axis=-1)
        output = beamform({"x": x}, look=20, spacing=0.5).results["output"]
        output = output[:, 0] + 1j * output[:, 2] if dipoles else output
        assert output_sinr(output[1500:-1], signals[1500:-1, 0]) > 15
        assert output[-1] == 0


@pytest.mark.parametrize("modulation", [0, 0.5])
@pytest.mark.parametrize("echo", [0, 0.7j])
def test_a_beam_keeps_a_carrier_at_0_hz(modulation, echo):
    random = np.random.default_rng(0)
    signals = noise(random, 3000, 2) * [10 * modulation, 30] + [10, 0]
    x = signals @ [[1, echo] @ line(5, [20, -10]), line(5, -40)] + noise(random, 3000, 5)
    x *= np.exp(1j * random.normal(0, np.radians(5), 5))
    output = beamform({"x": x}, look=20, spacing=0.5).results["output"]
    assert abs(output[500:].mean()) == pytest.approx(10, abs=2)


def test_the_present_patterns_show_the_sources():
    x = heard([10, -30], [3, 30])[1]
    beam = Staged("beamform", look=10, spacing=0.5).after({"x": x})
    gains = dict(zip(*beam.curve(), strict=True))
    assert list(gains) == list(range(-90, 91))
    assert gains[10] == pytest.approx(0, abs=0.01)
    assert gains[-30] < -40
    assert beam.gauge("look_degrees") == {None: 10}

    finder = Staged("direction", spacing=0.5).after({"x": x})
    angles, levels = finder.curve()
    assert sorted(angles[np.argsort(levels)[-2:]]) == [-30, 10]


@pytest.mark.parametrize(
    ("task", "keys"),
    [("beamform", {}), ("beamform", {"spacing": 0.5}), ("direction", {"spacing": 0.5})],
)
def test_there_is_no_pattern_without_a_geometry_or_before_any_learning(task, keys):
    stage = Staged(task, **keys).after({"x": heard([0], [1], n=3)[1]})
    assert stage.curve() is None
