from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy.signal import firwin, lfilter

from qstream import Frame
from qstream.core.errors import RefusalError
from qstream.tasks.array.direction import Direction
from qstream.toolkit.counters import Flag
from sensors.array import AntennaArray, Source
from testbed import beamform as benchmark
from testbed.beamform import KRAKEN, bearings, circle, line, noise
from tests.tasks.staged import Staged, assert_same

ANTENNAS = Path(__file__).parents[4] / "shared/data/radio/four_antennas.npy"
CASES = Path(__file__).parents[4] / "shared/cases/arrays"
LINE = (np.arange(8) / 2).tolist()
CIRCLE = [[0.4 * np.cos(a), 0.4 * np.sin(a)] for a in np.arange(5) * 2 * np.pi / 5]


def scene(sources, positions=LINE, n=1000, **options):
    return AntennaArray(sources, positions, **{"dipoles": False, "seed": 0} | options).read(n).x


def figures(x, positions=LINE, **keys):
    return Staged("direction", positions=positions, **keys).after({"x": x}).figures()


@pytest.mark.parametrize("dipoles", [False, True])
def test_two_sources_10_degrees_apart_are_counted_and_found_near_the_bound(dipoles):
    counted, ratio = benchmark.two_sources(40, dipoles)
    assert counted >= 38
    assert ratio < 1.5


@pytest.mark.skipif(not ANTENNAS.exists(), reason="the recording is not here")
@pytest.mark.parametrize("keys", [{"sources": 1}, {}])
def test_four_real_antennas(keys):
    found = figures(np.load(ANTENNAS), [0.94 * m for m in range(4)], **keys)
    assert found["directions"] == pytest.approx([-11.2], abs=0.5)
    assert found["aliases"][0] == pytest.approx([60.3], abs=0.5)


@pytest.mark.parametrize(
    ("positions", "angles"),
    [(LINE, [45, -20, 0, 70]), (CIRCLE, [140, -179.5, 10]), ([0, 0.5, 2, 3], [25, 10])],
)
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_any_positions_give_the_sources_strongest_first(positions, angles, scale):
    snr_db = [30, 24, 18, 12][: len(angles)]
    sources = [Source(angle, 10 ** (db / 10)) for angle, db in zip(angles, snr_db, strict=True)]
    found = figures(scale * scene(sources, positions), positions)
    assert found["directions"] == pytest.approx(angles, abs=0.3)
    assert found["snr_db"] == pytest.approx(snr_db, abs=0.7)
    assert found["aliases"] == [[]] * len(angles)
    assert "finding" not in found


def test_of_angles_that_sound_alike_the_nearest_to_broadside_is_reported():
    positions = [0, 2, 4, 6]
    stage = Staged("direction", spacing=2)
    rows = stage.run({"x": scene([Source(50)], positions)})
    sines = np.sin(np.radians(50)) - np.array([1, 0.5, 1.5, 0])
    nearest, *others = np.degrees(np.arcsin(sines))
    assert stage.figures()["directions"] == pytest.approx([nearest], abs=0.1)
    assert stage.figures()["aliases"][0] == pytest.approx(others, abs=0.1)
    assert rows["aliases"][-1, 0] == pytest.approx([*others, np.nan], abs=0.1, nan_ok=True)


@pytest.mark.parametrize("positions", [LINE, CIRCLE])
@pytest.mark.parametrize("power", [0, 10])
def test_unequal_noise_is_not_counted_as_sources(positions, power):
    for seed in range(10):
        random = np.random.default_rng(seed)
        own = noise(random, 5000, len(positions)) * 10 ** random.uniform(
            -0.09, 0.09, len(positions)
        )
        x = scene([Source(20, power)], positions, 5000, noise=0) + own
        assert figures(x, positions, every=5000)["sources"] == (power > 0)


@pytest.mark.parametrize("angles", [[0, 20], [-40, 10, 35]])
def test_with_their_count_given_the_paths_of_one_signal_are_told_apart(angles):
    random = np.random.default_rng(0)
    paths = [1, 0.7j, -0.5][: len(angles)] @ line(8, angles)
    x = 3 * noise(random, 500, 1) * paths + noise(random, 500, 8)
    assert figures(x, sources=len(angles))["directions"] == pytest.approx(angles, abs=0.5)


def test_samples_without_noise_have_their_exact_directions():
    found = figures(scene([Source(5), Source(-30, 1)], noise=0))
    assert found["directions"] == pytest.approx([5, -30], abs=1e-3)


def test_a_dead_channel_is_left_out_and_named():
    found = figures(scene([Source(20), Source(-40, 10)]) * (np.arange(8) != 3))
    assert found["directions"] == pytest.approx([20, -40], abs=0.3)
    assert "[3]" in found["finding"]


def test_a_signal_that_fits_no_direction_has_a_flagged_bearing_and_no_count():
    stage = Staged("direction", spacing=0.5)
    rows = stage.run({"x": scene([Source(20)]) * [1, -1, -1, 1, 1, 1, -1, 1]})
    assert np.isnan(rows["sources"]).all()
    assert (rows["flag"] == Flag.NO_SIGNAL).all()
    assert np.isfinite(rows["directions"][:, 0]).all()
    assert stage.figures()["sources"] is None
    assert "calibrate" in stage.figures()["finding"]
    assert not stage.gauge("sources")


def test_a_strong_echo_leaves_a_bearing():
    assert np.mean(benchmark.echo_errors(runs=40) < 10) >= 0.9


@pytest.mark.parametrize("other", [0, 3])
def test_both_paths_are_found_also_beside_another_source(other):
    random = np.random.default_rng(0)
    steering = np.array([[1, 0.7j] @ line(8, [30, -10]), line(8, -50)])
    found = figures(noise(random, 500, 2) * [10, other] @ steering + noise(random, 500, 8))
    assert found["directions"] == pytest.approx([30, -10, -50][: 2 + bool(other)], abs=0.3)
    assert found["snr_db"][:2] == pytest.approx([20, 16.9], abs=0.5)


@pytest.mark.parametrize("echo", [0.5j, -0.5, 0.7, -0.7j])
def test_the_echo_of_a_source_is_found_beside_a_stronger_one(echo):
    random = np.random.default_rng(0)
    steering = np.array([[1, echo] @ line(5, [20, -10]), line(5, -40)])
    found = figures(noise(random, 1000, 2) * [3, 30] @ steering + noise(random, 1000, 5), LINE[:5])
    assert found["directions"] == pytest.approx([-40, 20, -10], abs=1)
    assert found["snr_db"][:2] == pytest.approx([29.5, 9.5], abs=0.5)


def test_a_weaker_signal_that_fits_no_direction_is_flagged_but_a_noisy_receiver_is_not():
    random = np.random.default_rng(0)
    x, weaker = scene([Source(-40, 1000)], n=500), 3 * noise(random, 500, 1)
    rows = Staged("direction", spacing=0.5).run({"x": x + weaker * [1, -1, -1, 1, 1, 1, -1, 1]})
    assert (rows["flag"] == Flag.NO_SIGNAL).all()
    assert (rows["directions"][-1, 0], rows["snr_db"][-1, 0]) == pytest.approx((-40, 30), abs=1)
    assert figures(x + weaker * np.eye(8)[2])["sources"] == 1


def test_a_source_is_gone_within_four_memories_even_beside_a_stronger_one():
    random = np.random.default_rng(0)
    signals = noise(random, 3500, 2) * [300, 1000]
    signals[1100:, 0] = 0
    x = signals @ line(8, [20, -40]) + noise(random, 3500, 8)
    counts = Staged("direction", spacing=0.5).run({"x": x})["sources"]
    assert (set(counts[:11]), set(counts[31:])) == ({2}, {1})


def test_a_carrier_at_0_hz_is_found_with_its_echo():
    x = [10, 7j] @ circle([20, -40]) + noise(np.random.default_rng(0), 500, 5)
    assert figures(x, KRAKEN.tolist())["directions"] == pytest.approx([20, -40], abs=0.5)


@pytest.mark.parametrize("echo", [0, 7j])
def test_a_carrier_at_0_hz_on_an_uncalibrated_array_is_kept_or_flagged(echo):
    random, flags = np.random.default_rng(0), []
    for _ in range(12):
        errors = np.exp(1j * np.radians(random.uniform(-15, 15, 5)))
        rows = bearings([10, echo] @ circle([20, -40]) * errors + noise(random, 100, 5))
        assert rows["sources"][0] != 0
        flags.append(rows["flag"][0])
    assert Flag.MAYBE_CARRIER in flags


def test_channel_errors_are_not_taken_for_an_echo():
    random, counts = np.random.default_rng(0), []
    for angle in range(0, 360, 12):
        errors = np.exp(1j * np.radians(10) * random.standard_normal(5))
        x = 10 * noise(random, 200, 1) * circle(angle) * errors + noise(random, 200, 5)
        counts.append(bearings(x, every=200)["sources"][0])
    assert counts.count(1) >= 29


@pytest.mark.parametrize("fault", [{"offset": 5}, {"band": 0.1}, {"band": 0.02}])
def test_offsets_and_filtered_noise_are_no_sources(fault):
    assert benchmark.ghosts(runs=8, rows=25, **fault) <= 0.01


@pytest.mark.parametrize(
    ("mean", "keys", "angles"),
    [
        (5 * circle(-60), {}, [-60, 130]),
        (5 * circle(-60), {"remove_mean": True}, [130]),
        (5 * circle(-60) * [1, 1.5, 1, 0.6, 1], {}, [130]),
        (5 * circle(-60) * [1, 1.5, 1, 0.6, 1], {"remove_mean": False}, [-60, 130]),
    ],
)
def test_the_mean_stays_if_it_is_a_carrier_or_if_the_key_says_so(mean, keys, angles):
    random = np.random.default_rng(0)
    x = mean + 3 * noise(random, 1000, 1) * circle(130) + noise(random, 1000, 5)
    found = figures(x, KRAKEN.tolist(), **keys)
    assert found["directions"] == pytest.approx(angles, abs=3)
    assert ("DC offset" in found.get("finding", "")) == (angles == [130] and not keys)


def test_carriers_in_white_noise_are_not_taken_for_filtered_noise():
    random, angles = np.random.default_rng(0), [-100, 10, 80, 170]
    tones = np.exp(1j * np.outer(np.arange(1000), [0.1, 0.5, -1, 2])) * [20, 15, 10, 5]
    found = figures(tones @ circle(angles) + noise(random, 1000, 5), KRAKEN.tolist())
    assert found["directions"] == pytest.approx(angles, abs=1)


def test_too_few_independent_snapshots_give_a_flagged_bearing_and_no_count():
    random = np.random.default_rng(0)
    x = 30 * noise(random, 2000, 1) * circle(130) + noise(random, 2000, 5)
    rows = bearings(lfilter(firwin(1001, 0.004), 1, x, axis=0)[1000:])
    assert (rows["flag"][-1], np.isnan(rows["sources"][-1])) == (Flag.WARMING_UP, True)
    assert rows["directions"][-1, 0] == pytest.approx(130, abs=2)


@pytest.mark.skipif(not CASES.exists(), reason="the recordings are not here")
@pytest.mark.parametrize(
    ("name", "angles"), [("echo", [130, 20]), ("dc-offset", [130]), ("filtered-noise", [])]
)
def test_recordings_of_imperfect_signals(name, angles):
    found = figures(np.load(CASES / f"{name}.npy"), KRAKEN.tolist(), every=1000)
    assert found["directions"] == pytest.approx(angles, abs=0.5)


def test_a_moving_source_is_tracked_as_one():
    random, angles = np.random.default_rng(0), np.arange(20_000) / 1000
    x = 10 * noise(random, 20_000, 1) * line(8, angles) + noise(random, 20_000, 8)
    stage = Staged("direction", spacing=0.5)
    rows = stage.run({"x": x})
    assert (rows["sources"] == 1).all()
    assert rows["directions"][:, 0] == pytest.approx(angles[99::100], abs=1)
    assert rows["spectrum"].argmax(axis=1) - 90 == pytest.approx(angles[99::100], abs=1.5)
    assert stage.gauge("direction_degrees")[None] == pytest.approx(20, abs=1)
    assert stage.figures()["directions"] == pytest.approx([20], abs=1)
    assert "moves" in stage.figures()["finding"]


def test_sources_that_take_turns_are_all_in_the_summary():
    found = figures(np.concatenate([scene([Source(-20, 10)], n=6000), scene([Source(30)], n=6000)]))
    assert found["directions"] == pytest.approx([30, -20], abs=0.2)
    assert found["final_directions"] == pytest.approx([30], abs=0.2)
    assert "the directions change" in found["finding"]


def test_a_fast_stream_gets_50_rows_a_second():
    rows = Staged("direction", spacing=0.5).run({"x": scene([Source(0)], n=10_000)}, dt=1e-5)
    assert len(rows["sources"]) == 5


def test_unusable_snapshots_are_counted_and_a_row_without_any_is_flagged():
    x = scene([Source(20)], n=500)
    x[200:300, 1], x[350] = np.nan, 1e30
    stage = Staged("direction", spacing=0.5)
    rows = stage.run({"x": x})
    assert rows["flag"].tolist() == [0, 0, Flag.MISSING, 0, 0]
    assert rows["directions"][:, 0] == pytest.approx([20, 20, np.nan, 20, 20], abs=0.2, nan_ok=True)
    assert stage.stream.counters[["missing", "spike"]].tolist() == [(100, 1)]


@settings(derandomize=True, deadline=None, max_examples=10)
@given(cuts=st.sets(st.integers(1, 499), max_size=6))
def test_neither_cuts_nor_checkpoints_change_a_bit(cuts):
    x, keys = scene([Source(20), Source(-5)], n=500), {"spacing": 0.5, "every": 30}
    stage, pieces = Staged("direction", **keys), []
    for start, stop in pairwise([0, *sorted(cuts), 500]):
        pieces.append(stage.run({"x": x[start:stop]}))
        stage = stage.edited({"x": x}, **keys)
    assert_same([each for each in pieces if each], Staged("direction", **keys).run({"x": x}))


@pytest.mark.parametrize(
    ("x", "keys", "words"),
    [
        (scene([Source(0)], n=10), {}, "too few"),
        (scene([Source(0), Source(30)]), {"known_angle": 0}, "one source"),
    ],
)
def test_a_recording_that_cannot_answer_says_why(x, keys, words):
    assert words in figures(x, **keys)["refusal"]


@pytest.mark.parametrize(
    ("x", "keys", "words"),
    [
        (np.zeros((5, 4)), {}, "sample rate"),
        (np.zeros((5, 4), complex), {"sources": 4}, "takes 5 or more"),
        (np.zeros((5, 4), complex), {"memory": 3}, "'memory' is 3"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused(x, keys, words):
    with pytest.raises(RefusalError, match=words):
        Direction(spacing=0.5, **keys).layout(Frame("a", {"x": x}))


@pytest.mark.parametrize(
    ("keys", "words"), [({}, "geometry"), ({"positions": [[0, 0, 0], [0, 0, 1]]}, "x or y")]
)
def test_a_geometry_that_tells_no_direction_is_an_error(keys, words):
    with pytest.raises(ValidationError, match=words):
        Direction(**keys)
