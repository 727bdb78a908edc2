"""Real samples through the subband front end: directions, a beam, and a beam that follows."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile

from qstream import Frame, Pipeline
from qstream.core.errors import RefusalError
from qstream.tasks.array.beamform.report import pattern
from qstream.tasks.array.direction import Direction
from qstream.toolkit.counters import Flag
from testbed.beamform import apart, decibels, output_sinr
from testbed.rooms import RATE, RING, Room, in_the_open, voice
from tests.released import generate_microphones as released
from tests.tasks.staged import Staged, assert_same

CASES = Path(__file__).parents[3] / "shared/cases/arrays"
ARRAY = {"positions": RING.tolist(), "rate": RATE}
LINE = np.array([(0.05 * m, 0) for m in range(4)])
SQUARE = np.array([(0, 0), (0.2, 0), (0.2, 0.2), (0, 0.2)])
GAIN_ERRORS = 10 ** (np.array([0, 1, -1, 0.5, -0.7, 0.6]) / 20)


def white(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape or RATE)


def found(x, **keys):
    return Staged("direction", **ARRAY | keys).after({"x": x}).figures()


def beam(x, sound, **keys):
    """The output, and the wanted sound as late as the output is said to be."""
    stage = Staged("beamform", **{"look": 40} | ARRAY | keys)
    output, latency = stage.run({"x": x})["output"], stage.figures()["latency"]
    return output[latency:], sound[:-latency]


def gain_db(output, wanted):
    return decibels((output @ wanted / (wanted @ wanted)) ** 2)


@pytest.mark.parametrize("angles", [[], [-70.3], [170, 10], [150, -70, 10]])
def test_sounds_are_counted_and_found_the_loudest_first(angles):
    sounds = (in_the_open(white(k), a) * 10 ** (1 - k / 10) for k, a in enumerate(angles))
    figures = found(sum(sounds) + white(9, RATE, 6) + 50 * white(8, 6))
    assert figures["directions"] == pytest.approx(angles, abs=0.3)
    assert figures["snr_db"][:1] == pytest.approx([20][: len(angles)], abs=4)


@pytest.mark.parametrize(("rate", "angle"), [(8000, 30), (48_000, -60)])
def test_a_line_finds_a_tone_at_any_rate(rate, angle):
    """A tone between bands is taken for one at a band's frequency, which moves its angle."""
    tone = np.sin(2 * np.pi * 1000 * np.arange(rate) / rate)
    x = in_the_open(tone, angle, LINE, rate) + 0.1 * white(0, rate, 4)
    assert found(x, positions=LINE.tolist(), rate=rate)["directions"] == pytest.approx(
        [angle], abs=3.5
    )


def test_hum_and_sound_from_all_sides_are_no_sources():
    hum = 10 * np.sin(2 * np.pi * 50 * np.arange(RATE) / RATE)[:, None] + white(0, RATE, 6)
    diffuse = sum(in_the_open(white(angle), angle) for angle in range(0, 360, 10))
    diffuse += 0.1 * white(1, RATE, 6)
    assert found(hum)["sources"] == found(diffuse)["sources"] == 0


def test_a_dead_microphone_is_left_out_and_swapped_ones_are_flagged():
    x = in_the_open(white(0), -70) + 0.1 * white(1, RATE, 6)
    dead, swapped = found(x * [1, 1, 0, 1, 1, 1]), found(x[:, [0, 3, 1, 5, 2, 4]])
    assert (dead["directions"], "[2]" in dead["finding"]) == (pytest.approx([-70], abs=0.5), True)
    assert (swapped["sources"], "geometry" in swapped["finding"]) == (None, True)


@pytest.mark.parametrize("seed", range(3))
def test_a_talker_in_a_room_is_found_and_not_cancelled(seed):
    random = np.random.default_rng(seed)
    angle, sound = random.uniform(-180, 180), voice(random, 2)
    x = Room(random, 0.4).hear(sound, angle) * GAIN_ERRORS + 0.03 * white(seed, 2 * RATE, 6)
    assert apart(found(x)["directions"][0], angle) < 3
    fixed, _ = beam(x, sound, look=angle, filter={"type": "rls", "frozen": True})
    assert decibels(beam(x, sound, look=angle)[0].var() / fixed.var()) > -1


def rows_on_a_line(x):
    return Staged("direction", positions=LINE.tolist(), rate=RATE).run({"x": x})


@pytest.mark.parametrize("seed", range(2))
def test_a_line_counts_a_second_talker_but_not_the_echoes_of_one(seed):
    random = np.random.default_rng(seed)
    room = Room(random, 0.3)
    one, other = (room.hear(voice(random, 1.5), a, positions=LINE) for a in (60, -30))
    one += 0.03 * white(seed, *one.shape)
    assert (rows_on_a_line(one)["sources"][4:] == 1).all()
    assert rows_on_a_line(one)["directions"][4:, 0] == pytest.approx(60, abs=10)
    assert np.sum(rows_on_a_line(one + other)["sources"][4:] == 2) > 1


def test_a_bearing_ends_within_two_seconds_of_the_sound():
    x = 1e-3 * white(0, 3 * RATE, 4)
    x[: RATE // 2] += in_the_open(white(1, RATE // 2), 40, LINE)
    counts = rows_on_a_line(x)["sources"]
    assert (set(counts[1:5]), set(counts[25:])) == ({1}, {0})


@pytest.mark.parametrize("keys", [{}, {"taps": 8}])
@pytest.mark.parametrize(
    ("rate", "positions", "look"), [(8000, LINE, 40), (48_000, LINE, -70), (16_000, SQUARE, 150)]
)
def test_sound_from_the_look_direction_comes_out_as_it_went_in(rate, positions, look, keys):
    sound = np.fft.irfft(np.fft.rfft(white(0, 12_000))[:5160], 12_000)  # To 0.43 of the rate.
    x = in_the_open(sound, look, positions, rate)
    output, wanted = beam(x, sound, look=look, positions=positions.tolist(), rate=rate, **keys)
    assert decibels(np.var((output - wanted)[1000:]) / wanted.var()) < -35


@pytest.mark.parametrize(("keys", "least"), [({}, 15), ({"taps": 16}, 3), ({"filter": "nlms"}, 3)])
def test_a_noise_is_cancelled_and_the_talker_kept_despite_gain_errors(keys, least):
    sound = voice(np.random.default_rng(0), 2)
    hiss = in_the_open(np.convolve(white(1, 2 * RATE), np.ones(4) / 2, "same"), -70)
    x = (in_the_open(sound, 42) + hiss + 0.01 * white(2, 2 * RATE, 6)) * GAIN_ERRORS
    output, wanted = (each[RATE // 2 :] for each in beam(x, sound, **keys))
    assert output_sinr(output, wanted) > least
    assert abs(gain_db(output, wanted)) < 1


def test_the_pattern_has_the_null():
    x = in_the_open(white(0), -70) + 0.01 * white(1, RATE, 6)
    stage = Staged("beamform", look=40, **ARRAY).after({"x": x})
    kept, null = decibels(pattern(stage.task, stage.stream, [40, -70]))
    assert (abs(kept) < 0.1, null < -20) == (True, True)


@pytest.mark.parametrize("keys", [{}, {"taps": 2}])
def test_a_beam_follows_whoever_talks(keys):
    random = np.random.default_rng(0)
    sounds = voice(random, 1.5), voice(random, 1.5)
    x = np.concatenate([in_the_open(s, a) for s, a in zip(sounds, (40, -100), strict=True)])
    follower = {"task": "beamform", "look": "finder"} | ARRAY | keys
    pipeline = Pipeline({"finder": {"task": "direction"} | ARRAY, "beam": follower})
    results = pipeline.run({"x": x + 0.03 * white(0, len(x), 6)})["beam/stream"].fields
    assert results["flag"][[1000, RATE, -1]].tolist() == [Flag.WARMING_UP, 0, 0]
    assert results["look"][[RATE, -1]] == pytest.approx([40, -100], abs=1)
    wanted = np.roll(sounds[1], 256 + keys.get("taps", 0) // 2)
    assert output_sinr(results["output"][-RATE // 2 :], wanted[-RATE // 2 :]) > 15


@pytest.mark.parametrize(
    ("task", "keys"),
    [("direction", {}), ("beamform", {"look": 40}), ("beamform", {"look": 40, "taps": 2})],
)
def test_neither_cuts_nor_checkpoints_change_a_bit(task, keys):
    x = in_the_open(white(0, 8000), -70) + 0.1 * white(1, 8000, 6)
    x[3000], x[5000] = np.nan, 1e9
    stage, pieces = Staged(task, **keys, **ARRAY), []
    for start, stop in pairwise([0, 1, 128, 300, 3001, 3100, 4800, 7999, 8000]):
        pieces.append(stage.run({"x": x[start:stop]}))
        stage = stage.edited({"x": x}, **keys, **ARRAY)
    whole = Staged(task, **keys, **ARRAY)
    assert_same([each for each in pieces if each], whole.run({"x": x}))
    assert whole.stream.counters[["missing", "spike"]].tolist() == [(1, 1)]


def test_the_output_is_flagged_for_a_frame_after_a_lost_sample_or_a_gap():
    x = in_the_open(white(0, 4000), 40)
    stage = Staged("beamform", look=40, **ARRAY).after({"x": x})
    x[100] = np.nan
    flags = stage.run({"x": x[:500]})["flag"].tolist()
    assert flags == [0] * 100 + [Flag.MISSING] + [Flag.WARMING_UP] * 256 + [0] * 143
    later = stage.run({"x": x[500:800]}, seq=5000)
    assert later["flag"].tolist() == [Flag.WARMING_UP] * 256 + [0] * 44
    assert not later["output"][:256].any()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_no_scale_is_needed_and_silence_does_no_harm(scale):
    x = in_the_open(white(0, 6000), -70) + 0.1 * white(1, 6000, 6)
    x[3000:4000] = 0
    assert found(scale * x)["directions"] == pytest.approx([-70], abs=0.5)
    np.testing.assert_allclose(beam(scale * x, x)[0] / scale, beam(x, x)[0], atol=1e-6)


def test_a_new_look_direction_keeps_the_covariances():
    fields = {"x": in_the_open(white(0), -70) + 0.01 * white(1, RATE, 6)}
    stage = Staged("beamform", look=40, **ARRAY).after(fields).edited(fields, look=90, **ARRAY)
    stage.run({"x": fields["x"][:1100]})
    assert decibels(pattern(stage.task, stage.stream, [-70])) < -20


@pytest.mark.parametrize("keys", [{}, {"filter": {"type": "rls", "frozen": True}}, {"taps": 16}])
def test_a_released_checkpoint_keeps_its_null(keys):
    saved = dict(np.load(released.FILE))
    meaning, expected = json.loads(str(saved.pop("meaning"))), saved.pop("pattern")
    stage = Staged("beamform", rate=released.RATE, **released.KEYS, **keys)
    stage.loaded(saved, meaning, {"x": np.ones((1, 3))})
    gains = decibels(pattern(stage.task, stage.stream, released.ANGLES))
    assert gains == pytest.approx(decibels(expected), abs=1)
    output = stage.run({"x": in_the_open(white(0, 1200), -40, LINE[:3])})["output"]
    assert decibels(output[400:].var()) < decibels(expected[1]) + 1.5 < -5


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"every": 100}, "256 samples"),
        ({"memory": 1000}, "at least 1536"),
        ({"known_angle": 0}, "for complex"),
        ({"remove_mean": False}, "for complex"),
        ({"wavelength": 2}, "set 'speed'"),
    ],
)
def test_a_key_that_real_samples_cannot_obey_is_refused(keys, words):
    with pytest.raises(RefusalError, match=words):
        Direction(**ARRAY | keys).layout(Frame("a", {"x": np.zeros((5, 6))}, dt=1 / RATE))


@pytest.mark.skipif(not CASES.exists(), reason="the recordings are not here")
def test_recorded_speech():
    alone, noisy, room = (
        soundfile.read(CASES / f"talker{name}.wav")[0] for name in ("", "-and-noise", "-in-room")
    )
    for x in (alone, room):
        assert found(x)["directions"] == pytest.approx([40], abs=3)
    assert output_sinr(*beam(noisy, alone[:, 0])) > 10
    assert decibels(beam(room, room)[0].var() / room[:, 0].var()) > -1
