from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from qstream import QLMS, Frame
from qstream.core.errors import InputError, RefusalError, StateMismatchError
from qstream.migration import beamform as migration
from qstream.tasks.array.beamform import Beamform
from qstream.toolkit.counters import Flag
from sensors.array import AntennaArray, Source
from testbed import beamform as benchmark
from testbed.beamform import beamform, decibels
from tests.released import archive, cases
from tests.tasks.staged import Staged, assert_same, cut

LOOK = {"look": 0, "spacing": 0.5}
MODES = [{}, {"taps": 2, "delay": 1}, LOOK, LOOK | {"taps": 2}, {"main": 1, "taps": 3}]


def scene(n, dipoles=False, **options):
    return AntennaArray(dipoles=dipoles, seed=1, **options).read(n)._asdict()


def staged(fields, **keys):
    return Staged("beamform", **keys).after(fields)


def power(values):
    return np.sum(np.abs(values) ** 2) / len(values)


@pytest.mark.parametrize(
    ("samples", "table"),
    [
        (1200, [-9.9, -3.2, -25, -24]),
        (5000, [-28.9, -0.11, -43, -43]),
        (10_000, [-29.7, -0.01, -62, -62]),
    ],
)
def test_the_published_filter_reaches_its_table(samples, table):
    assert (np.abs(benchmark.published(samples, runs=30) - table) < [0.5, 0.1, 1.5, 1.5]).all()


def test_naming_qlms_gives_the_library_filter():
    fields = scene(300, dipoles=True)
    results = beamform(fields, filter={"type": "qlms", "mu": 1e-6, "taps": 10}).results
    assert results["output"] == pytest.approx(QLMS(taps=10, mu=1e-6).run(**fields).output)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("dipoles", [True, False])
def test_the_defaults_need_no_scale(scale, dipoles):
    assert benchmark.sinr_loss(scale, dipoles, runs=5) < 1
    wanted, interferers = benchmark.looking(scale, dipoles, samples=5000, runs=4)
    assert abs(wanted) < 1
    assert interferers < -25


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_canceller_removes_a_multipath_interferer(scale):
    assert benchmark.cancelled(scale, seed=1) > 25


@pytest.mark.parametrize("dipoles", [True, False])
def test_the_output_of_a_look_direction_is_the_wanted_signal(dipoles):
    sources = [Source(-35, gamma=0.7, eta=0.5), Source(10, 1e4, gamma=0.2), Source(50, gamma=1)]
    alone = scene(4000, dipoles, sources=[sources[0], Source(10, 0), Source(50, 0)], noise=0)["x"]
    results = beamform(scene(4000, dipoles, sources=sources), look=-34, spacing=0.5).results
    plain = beamform({"x": alone}, look=-34, spacing=0.5, filter={"type": "lms", "frozen": True})
    left = (results["output"] - plain.results["output"])[2000:]
    assert decibels(power(left) / power(plain.results["output"])) < -20


def test_a_planar_array_in_metres_looks_up_as_well_as_round():
    square = np.array([(x, y) for x in range(4) for y in range(4)]) * 0.45
    sources = [Source(140, elevation=20), Source(-60, 1e4, elevation=20)]
    fields = scene(3000, sources=sources, positions=square)
    options = {"positions": (square * 0.7).tolist(), "wavelength": 0.7, "elevation": 20}
    wanted, interferer = decibels(beamform(fields, look=141, **options).pattern([140, -60]))
    assert abs(wanted) < 1
    assert interferer < -40


@pytest.mark.parametrize("dipoles", [True, False])
def test_the_pattern_is_the_gain_of_the_weights(dipoles):
    beam = beamform(scene(500, dipoles), spacing=0.5)
    angles, array = [-60, -20, 5, 30], AntennaArray(dipoles=dipoles)
    weights = beam.task.learned(beam.stream).weights
    assert beam.pattern(angles) == pytest.approx([array.gain(weights, Source(a)) for a in angles])
    with pytest.raises(InputError, match="'spacing' or 'positions'"):
        beamform(scene(5)).pattern(angles)


def test_real_channels_can_be_cancelled():
    hum, speech = np.random.default_rng(1).standard_normal((2, 6000))
    x = np.column_stack([np.roll(hum, 2), speech + 30 * hum])
    results = beamform({"x": x}, main=1, taps=8, delay=3).results
    assert power((results["output"] - np.roll(speech, 3))[3000:]) < 0.01


@pytest.mark.parametrize("options", [{}, {"filter": "nlms"}, LOOK, {"main": 0}])
def test_a_quiet_start_never_bursts(options):
    loud, quiet = scene(2000), benchmark.noise(np.random.default_rng(0), 2000, 11)
    x = np.concatenate([1e-7 * quiet[:, :10], loud["x"]])
    d = np.concatenate([0.1 * quiet[:, 10], loud["d"]])
    output = beamform({"x": x, "d": d}, **options).results["output"]
    assert np.abs(output).max() < 2 * np.abs(x).max()


@pytest.mark.parametrize("unsent", [None, np.nan, 0.0])
def test_the_weights_hold_while_no_reference_is_sent(unsent):
    stage, later = staged(scene(500)), scene(900)
    weights = stage.weights
    reference = {} if unsent is None else {"d": np.full(900, unsent, complex)}
    results = stage.run({"x": later["x"]} | reference)
    assert np.array_equal(stage.weights, weights)
    assert power(results["output"] - later["d"]) < 0.2
    assert np.isnan(results["error"]).all()
    assert not results["flag"].any()
    assert stage.stream.counters[["missing", "scored"]].tolist() == [(0, 500)]


@pytest.mark.parametrize("noise", [1.0, 0.0])
def test_a_radios_rate_gives_the_least_squares_weights_in_blocks(noise):
    fields = scene(1024 + 64 * 80, noise=noise)
    fields["x"][3000:] *= np.exp(0.1j * np.arange(10))
    slow, fast = staged(fields), staged(fields, rate=2.4e6)
    assert not np.array_equal(fast.weights, slow.weights)
    x, d = fields.values()
    roots = 0.999 ** (np.arange(len(d))[::-1] / 2)
    best = np.linalg.lstsq(x * roots[:, None], d * roots)[0]
    assert power((x @ (fast.weights - best))[3000:]) < 1e-5 * power(d)

    whole, pieces = Staged("beamform", rate=2.4e6).run(fields), []
    stage = Staged("beamform", rate=2.4e6)
    for start, stop in pairwise([0, 1100, 1133, 2000, len(d)]):
        pieces.append(stage.run(cut(fields, start, stop)))
        stage = stage.edited(fields, rate=2.4e6)
    assert_same(pieces, whole)
    assert not whole["flag"][100:].any()


def test_a_stage_that_was_never_told_what_is_wanted_says_so():
    beam = beamform({"x": scene(100)["x"]})
    assert (beam.results["flag"] == Flag.WARMING_UP).all()
    assert "'look' nor 'main'" in beam.figures()["refusal"]


@pytest.mark.parametrize(
    "spoil", [lambda d: np.roll(d, 3), lambda d: d * np.exp(0.01j * np.arange(len(d)))]
)
def test_a_reference_that_is_late_or_off_in_frequency_is_reported(spoil):
    x, d = scene(3000).values()
    stage = Staged("beamform")
    assert (stage.run({"x": x, "d": spoil(d)})["flag"][1000:] == Flag.BAD_REFERENCE).all()
    assert "does not correlate" in stage.figures()["finding"]
    assert stage.gauge("reference_mismatch") == {None: 1}
    assert stage.run({"x": x, "d": d})["flag"][-1] == 0
    assert stage.gauge("reference_mismatch") == {None: 0}
    assert "finding" not in stage.figures()


@pytest.mark.parametrize(("lateness", "options"), [(3, {"taps": 4}), (-3, {"delay": 3})])
def test_taps_take_up_a_late_reference_and_a_delay_an_early_one(lateness, options):
    x, d = scene(2000).values()
    stage = Staged("beamform", **options)
    results = stage.run({"x": x, "d": np.roll(d, lateness)[:2000]})
    assert not results["flag"][300:].any()
    assert power(results["error"][1000:-3]) < 0.12
    assert stage.gauge("msd", "wiener")[None] < 0.01


def test_a_complex_reference_suits_crossed_dipoles():
    x, d = scene(200, dipoles=True).values()
    first, second = (beamform({"x": x, "d": form}).results for form in (d, d[:, 0] + 1j * d[:, 2]))
    assert_same([first], second)


def test_the_msd_is_from_the_truth_if_it_fits_and_else_from_the_wiener_weights():
    stage = staged(scene(3000, dipoles=True))
    wiener = stage.gauge("msd", "wiener")
    stage.truth = AntennaArray().truth
    assert 0 < wiener[None] < stage.gauge("msd", "truth")[None] < 0.01
    assert not stage.gauge("msd", "wiener")
    stage.truth = {"weights": np.ones(3)}
    assert stage.gauge("msd", "wiener") == wiener
    assert stage.figures()["gain_db"] == pytest.approx(29.8, abs=1)


def test_the_gauges_of_settled_qlms_are_below_0_db_and_rise_when_it_is_disturbed():
    stage = staged(scene(8000, dipoles=True), filter=benchmark.PUBLISHED_FILTER)
    assert stage.gauge("msd", "wiener")[None] < 1e-4
    assert stage.gauge("excess_mse", "wiener")[None] < 0.1
    stage.task.learned(stage.stream).weights = stage.weights + 0.2
    assert stage.gauge("msd", "wiener")[None] > 1
    assert stage.gauge("excess_mse", "wiener")[None] > 100


@pytest.mark.parametrize("options", MODES)
@pytest.mark.parametrize(
    ("bad", "reason"), [(np.nan, "missing"), (np.inf, "missing"), (1e50, "spike")]
)
def test_an_unusable_snapshot_is_counted_and_never_reaches_the_weights(options, bad, reason):
    stage, fields = staged(scene(500), **options), scene(2)
    weights, fields["x"][:, 3] = stage.weights, bad
    results = stage.run(fields)
    assert stage.stream.counters[reason] == 2
    assert (results["flag"] == Flag[reason.upper()]).all()
    assert not results["output"].any()
    assert np.array_equal(stage.weights, weights)
    assert np.abs(stage.run(scene(2000))["output"]).max() < 100


def test_a_lasting_rise_in_level_is_no_spike():
    stage = staged(scene(500)).after({name: 1e6 * each for name, each in scene(500).items()})
    assert stage.stream.counters["spike"] == 3


def test_the_delay_line_refills_after_a_gap():
    results = staged(scene(500), main=0, taps=4).run(scene(5), seq=501)
    assert results["flag"].tolist() == [Flag.WARMING_UP] * 3 + [0, 0]


def test_a_filter_that_diverges_starts_again():
    stage = Staged("beamform", filter={"type": "lms", "mu": 1.0})
    results = stage.run(scene(500))
    assert stage.stream.counters["resets"] == np.count_nonzero(results["flag"] == Flag.RESET) > 0
    assert results["flag"].all()
    assert np.isfinite(results["output"]).all()


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    cuts=st.sets(st.integers(1, 199), min_size=1, max_size=6),
    options=st.sampled_from(MODES),
    dipoles=st.booleans(),
    rule=st.sampled_from(["rls", "nlms"]),
)
def test_neither_cuts_nor_checkpoints_change_a_bit(cuts, options, dipoles, rule):
    fields, keys = scene(200, dipoles), options | {"filter": rule}
    fields["x"][90] = np.nan
    stage, pieces = Staged("beamform", **keys), []
    for start, stop in pairwise([0, *sorted(cuts), 200]):
        pieces.append(stage.run(cut(fields, start, stop)))
        stage = stage.edited(fields, **keys)
    assert_same(pieces, beamform(fields, **keys).results)


@pytest.mark.parametrize("options", MODES)
@pytest.mark.parametrize("edit", [{"frozen": True}, {"forgetting": 0.99}, {"type": "nlms"}])
def test_an_edit_keeps_the_weights(options, edit):
    fields = scene(3000)
    before = staged(fields, **options)
    stage = before.edited(fields, filter={"type": "rls"} | edit, **options)
    assert before.weights.any()
    np.testing.assert_array_equal(stage.weights, before.weights)
    stage.run(fields)
    assert np.array_equal(stage.weights, before.weights) == ("frozen" in edit)


def test_a_new_look_direction_keeps_the_covariance_and_nulls_at_once():
    fields = scene(3000)
    stage = staged(fields, **LOOK).edited(fields, look=30, spacing=0.5).after(cut(fields, 0, 1))
    old, new = decibels(benchmark.pattern(stage.task, stage.stream, [0, 30]))
    assert old < -25
    assert abs(new) < 0.1


@pytest.mark.parametrize("edit", [{"main": 1}, {"main": 0, "taps": 2}, {}])
def test_weights_of_another_meaning_are_not_taken(edit):
    with pytest.raises(StateMismatchError):
        staged(scene(10), main=0).edited(scene(10), **edit)


@pytest.mark.parametrize("mode", ["", "-taps", "-look", "-main", "-dipoles", "-qlms", "-wlcapa"])
def test_a_released_checkpoint_gives_the_released_next_results(mode):
    name = f"beamform{mode}"
    case, (keys, layout, arrays) = cases.CASES[name], archive.task_state(name)
    frames = [frame["fields"] for frame in case.frames_after()]
    meaning, saved = migration.migrate(keys, layout, arrays)
    stage = Staged("beamform", **keys).loaded(saved, meaning, frames[0])
    np.testing.assert_allclose(stage.weights, archive.weights(name), atol=1e-14)
    outputs = np.concatenate([stage.run(fields)["output"] for fields in frames])
    (expected,) = archive.results(name).values()
    # A look direction's weights now stand for 1,024 snapshots, and are then solved for.
    np.testing.assert_allclose(outputs, expected["output"], atol=0.1 if mode == "-look" else 1e-9)


@pytest.mark.parametrize(
    ("fields", "options", "words"),
    [
        ({"x": np.zeros((5, 4, 3))}, {}, "crossed dipoles"),
        ({"x": np.zeros((5, 0), complex)}, {}, "crossed dipoles"),
        ({"d": np.zeros((5, 4))}, {}, "'d' must be a series of complex"),
        ({"x": np.zeros((5, 4)), "d": np.zeros(5, complex)}, {}, "series of real"),
        ({"x": np.zeros((5, 4))}, LOOK, "sample rate"),
        ({"x": np.zeros((5, 4))}, LOOK | {"wavelength": 2}, "set 'speed'"),
        ({"x": np.zeros((5, 4))}, LOOK | {"calibration": ["1j"] * 4}, "real too"),
        ({}, LOOK | {"speed": 343}, "by 'wavelength'"),
        ({}, LOOK | {"calibration": [1, 1]}, "'calibration' lists 2"),
        ({"x": np.zeros(5, complex)}, {"main": 0}, "two or more"),
        ({}, {"main": 4}, "counts from 0"),
        ({}, {"positions": [0, 1]}, "lists 2"),
        ({}, {"filter": "qlms"}, "qlms can't take"),
        ({}, {"filter": {"type": "nlms", "taps": 16}}, "stage's 'taps'"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused(fields, options, words):
    with pytest.raises(RefusalError, match=words):
        Beamform(**options).layout(Frame("a", {"x": np.zeros((5, 4), complex)} | fields))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"look": 0}, "geometry"),
        (LOOK | {"main": 0}, "not both"),
        (LOOK | {"look": 400}, "-360 to 360"),
        (LOOK | {"near": 3}, "names"),
        (LOOK | {"calibration": [1, 0]}, "channel 1"),
        (LOOK | {"calibration": [1, "one"]}, r"\[re, im\]"),
        ({"phase_error": 5}, "with 'look'"),
        ({"spacing": 0.5, "positions": [0, 1]}, "not both"),
        ({"ring": ["a", "b"]}, "one stream"),
        ({"filter": "incaapa"}, "can't use"),
    ],
)
def test_settings_that_contradict_each_other_are_errors(options, words):
    with pytest.raises(ValidationError, match=words):
        Beamform(**options)
