"""A beam with a look direction: on an uncalibrated array, on real samples, and on the move."""

import numpy as np
import pytest

from qstream import Pipeline
from qstream.stages.counters import Flag
from testbed import beamform as benchmark
from testbed.beamform import beamform, decibels, line, noise, output_sinr
from tests.stages.staged import Staged, assert_same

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


def heard(spectrum, rate, positions, angle):
    """What microphones hear of a periodic sound, by exact delays."""
    x, y = np.transpose(positions)
    leads = (y * np.cos(np.radians(angle)) - x * np.sin(np.radians(angle))) / 343
    f = np.fft.rfftfreq(2 * len(spectrum) - 2, 1 / rate)
    return np.fft.irfft(spectrum[:, None] * np.exp(2j * np.pi * np.outer(f, leads)), axis=0)


def telephone_band(rate, n, seed):
    f = np.fft.rfftfreq(n, 1 / rate)
    return noise(np.random.default_rng(seed), len(f)) * ((f >= 300) & (f <= 3400))


LINE = [(0.05 * m, 0) for m in range(4)]
SQUARE = [(0, 0), (0.2, 0), (0.2, 0.2), (0, 0.2)]


@pytest.mark.parametrize(
    ("rate", "positions", "look"), [(8000, LINE, 40), (48_000, LINE, -70), (16_000, SQUARE, 150)]
)
def test_real_noise_from_the_look_direction_comes_out_as_it_went_in(rate, positions, look):
    x = heard(telephone_band(rate, 12_000, 0), rate, positions, look)
    stage = Staged("beamform", look=look, positions=positions)
    output = stage.run({"x": x}, dt=1 / rate)["output"]
    assert output.dtype == float
    wanted = np.roll(x[:, 0], stage.figures()["latency"])[1000:]
    assert decibels(np.sum((output[1000:] - wanted) ** 2) / np.sum(wanted**2)) < -35


def test_real_samples_lose_the_mirror_image_and_keep_the_look_direction_despite_gain_errors():
    wanted = heard(telephone_band(8000, 12_000, 0), 8000, LINE, 40) * [1, 1.12, 0.89, 1]
    other = 3 * heard(telephone_band(8000, 12_000, 1), 8000, LINE, -40)
    stage = Staged("beamform", look=40, spacing=0.05, rate=8000)
    output = stage.run({"x": wanted + other})["output"][4000:]
    alone = np.roll(wanted[:, 0], stage.figures()["latency"])[4000:]
    assert abs(decibels((output @ alone / (alone @ alone)) ** 2)) < 0.5
    assert output_sinr(output, alone) > 5
    kept, mirror = decibels(benchmark.pattern(stage.task, stage.stream, [40, -40]))
    assert abs(kept) < 0.1
    assert mirror < -8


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
        ({"near": 10}, [15, -30, 15]),
        ({"near": 10, "tolerance": 20}, [15, 15, 15]),
        ({"near": 10, "filter": "nlms"}, [15, -30, 15]),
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
