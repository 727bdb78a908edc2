from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from benchmarks import beamform as benchmark
from benchmarks.beamform import beamform, decibels
from qstream.errors import InputError, RefusalError
from qstream.filters import QLMS
from qstream.frame import Frame
from qstream.stages.beamform import BeamformSettings
from qstream.stages.counters import TALLY, Flag
from qstream.stages.task import Gauge
from sensors.array import AntennaArray, Source

MODES = [{}, {"taps": 2, "delay": 1}, {"look": 0, "spacing": 0.5}, {"main": 1, "taps": 3}]


def scene(n, dipoles=False, **options):
    return AntennaArray(dipoles=dipoles, seed=1, **options).read(n)._asdict()


def more(task, fields, truth=None):
    tally = np.zeros(1, TALLY)
    return task.run(Frame("array", fields, 0, 0.0, truth=truth), tally).fields, tally[0]


def power(values):
    return np.sum(np.abs(values) ** 2) / len(values)


def msd(task):
    task.survey()
    return next(gauge for gauge in task.gauges() if gauge.name == "msd")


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
    _, results = beamform(fields, filter={"type": "qlms", "mu": 1e-6, "taps": 10})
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
    _, results = beamform(scene(4000, dipoles, sources=sources), look=-34, spacing=0.5)
    _, wanted = beamform(
        {"x": alone}, look=-34, spacing=0.5, filter={"type": "lms", "frozen": True}
    )
    left = (results["output"] - wanted["output"])[2000:]
    assert decibels(power(left) / power(wanted["output"])) < -20


def test_a_planar_array_in_metres_looks_up_as_well_as_round():
    square = np.array([(x, y) for x in range(4) for y in range(4)]) * 0.45
    sources = [Source(140, elevation=20), Source(-60, 1e4, elevation=20)]
    fields = scene(3000, sources=sources, positions=square)
    options = {"positions": (square * 0.7).tolist(), "wavelength": 0.7, "elevation": 20}
    wanted, interferer = decibels(beamform(fields, look=141, **options)[0].pattern([140, -60]))
    assert abs(wanted) < 1
    assert interferer < -40


def test_errors_of_calibration_do_not_cancel_a_strong_wanted_signal():
    errors = 1 + 0.04 * np.random.default_rng(1).standard_normal(20).view(complex)
    fields = scene(5000, noise=0.01)
    _, results = beamform({"x": fields["x"] * errors}, look=1, spacing=0.5)
    assert decibels(power(results["output"][2000:]) / 100) > -1


@pytest.mark.parametrize("dipoles", [True, False])
def test_the_pattern_is_the_gain_of_the_weights(dipoles):
    task, _ = beamform(scene(500, dipoles), spacing=0.5)
    angles, array = [-60, -20, 5, 30], AntennaArray(dipoles=dipoles)
    expected = [array.gain(task.filter.weights, Source(angle)) for angle in angles]
    assert task.pattern(angles) == pytest.approx(expected)
    with pytest.raises(InputError, match="'spacing' or 'positions'"):
        beamform(scene(5))[0].pattern(angles)


def test_real_channels_can_be_cancelled():
    hum, speech = np.random.default_rng(1).standard_normal((2, 6000))
    x = np.column_stack([np.roll(hum, 2), speech + 30 * hum])
    _, results = beamform({"x": x}, main=1, taps=8, delay=3)
    assert power((results["output"] - np.roll(speech, 3))[3000:]) < 0.01


@pytest.mark.parametrize("unsent", [None, np.nan, 0.0])
def test_the_weights_hold_while_no_reference_is_sent(unsent):
    task, _ = beamform(scene(500))
    weights, later = task.filter.weights, scene(900)
    reference = {} if unsent is None else {"d": np.full(900, unsent, complex)}
    results, tally = more(task, {"x": later["x"]} | reference)
    assert np.array_equal(task.filter.weights, weights)
    assert power(results["output"] - later["d"]) < 0.2
    assert np.isnan(results["error"]).all()
    assert not results["flag"].any()
    assert (tally["used"], tally["scored"]) == (900, 0)


def test_a_stage_that_was_never_told_what_is_wanted_says_so():
    task, results = beamform({"x": scene(100)["x"]})
    assert (results["flag"] == Flag.WARMING_UP).all()
    assert "'look' or 'main'" in task.summary()["refusal"]


@pytest.mark.parametrize(
    "spoil", [lambda d: np.roll(d, 3), lambda d: d * np.exp(0.01j * np.arange(len(d)))]
)
def test_a_reference_that_is_late_or_off_in_frequency_is_reported(spoil):
    x, d = scene(3000).values()
    task, results = beamform({"x": x, "d": spoil(d)})
    assert (results["flag"][1000:] == Flag.BAD_REFERENCE).all()
    assert "does not correlate" in task.summary()["finding"]
    assert Gauge("reference_mismatch", 1) in task.gauges()
    assert more(task, {"x": x, "d": d})[0]["flag"][-1] == 0
    assert Gauge("reference_mismatch", 0) in task.gauges()
    assert "finding" not in task.summary()


@pytest.mark.parametrize(("lateness", "options"), [(3, {"taps": 4}), (-3, {"delay": 3})])
def test_taps_take_up_a_late_reference_and_a_delay_an_early_one(lateness, options):
    x, d = scene(2000).values()
    task, results = beamform({"x": x, "d": np.roll(d, lateness)[:2000]}, **options)
    assert not results["flag"][300:].any()
    assert power(results["error"][1000:-3]) < 0.12
    assert msd(task).value < 0.01


def test_a_complex_reference_suits_crossed_dipoles():
    x, d = scene(200, dipoles=True).values()
    outputs = [beamform({"x": x, "d": form})[1]["output"] for form in (d, d[:, 0] + 1j * d[:, 2])]
    assert np.array_equal(*outputs)


def test_the_msd_is_from_the_truth_if_it_fits_and_else_from_the_wiener_weights():
    task, _ = beamform(scene(3000, dipoles=True))
    wiener = msd(task)
    more(task, scene(1, dipoles=True), AntennaArray().truth)
    truth = msd(task)
    more(task, scene(1, dipoles=True), {"weights": np.ones(3)})
    assert [wiener.reference, truth.reference, msd(task).reference] == ["wiener", "truth", "wiener"]
    assert 0 < wiener.value < truth.value < 0.01
    assert task.summary()["gain_db"] == pytest.approx(29.8, abs=1)


@pytest.mark.parametrize("options", MODES)
@pytest.mark.parametrize(
    ("bad", "reason"), [(np.nan, "missing"), (np.inf, "missing"), (1e50, "spike")]
)
def test_an_unusable_snapshot_is_counted_and_never_reaches_the_weights(options, bad, reason):
    task, _ = beamform(scene(500), **options)
    weights, fields = task.filter.weights, scene(2)
    fields["x"][:, 3] = bad
    results, tally = more(task, fields)
    assert (tally[reason], tally["used"]) == (2, 0)
    assert (results["flag"] == Flag[reason.upper()]).all()
    assert not results["output"].any()
    assert np.array_equal(task.filter.weights, weights)
    assert np.isfinite(more(task, scene(10))[0]["output"]).all()


def test_a_lasting_rise_in_level_is_no_spike():
    task, _ = beamform(scene(500))
    _, tally = more(task, {name: 1e6 * values for name, values in scene(500).items()})
    assert (tally["spike"], tally["used"]) == (3, 497)


def test_the_delay_line_refills_after_a_gap():
    task, _ = beamform(scene(500), main=0, taps=4)
    task.skip(1)
    results, tally = more(task, scene(5))
    assert results["flag"].tolist() == [Flag.WARMING_UP] * 3 + [0, 0]
    assert tally["scored"] == 2


def test_a_filter_that_diverges_starts_again():
    task, _ = beamform(scene(1), filter={"type": "lms", "mu": 1.0})
    results, tally = more(task, scene(500))
    assert tally["resets"] == np.count_nonzero(results["flag"] == Flag.RESET) > 0
    assert results["flag"].all()
    assert np.isfinite(results["output"]).all()


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    cuts=st.lists(st.integers(1, 199), unique=True, min_size=1, max_size=10),
    options=st.sampled_from(MODES),
    dipoles=st.booleans(),
    rule=st.sampled_from(["rls", "nlms", "apa"]),
)
def test_neither_cuts_nor_restoring_the_state_change_a_bit(cuts, options, dipoles, rule):
    frame = Frame("array", scene(200, dipoles), 0, 0.0)
    frame.fields["x"][90] = np.nan
    _, whole = beamform(frame.fields, filter=rule, **options)
    stage, edges = BeamformSettings(filter=rule, **options), [0, *sorted(cuts), 200]
    task, pieces = stage.start(stage.layout(frame)), []
    for start, stop in pairwise(edges):
        saved, task = task.state, stage.start(stage.layout(frame))
        for name, values in task.state.items():
            values[...] = saved[name]
        pieces.append(more(task, frame.cut(start, stop).fields)[0])
    for name, values in whole.items():
        np.testing.assert_array_equal(np.concatenate([piece[name] for piece in pieces]), values)


@pytest.mark.parametrize(
    ("fields", "options", "words"),
    [
        ({"x": np.zeros((5, 4, 3))}, {}, "crossed dipoles"),
        ({"x": np.zeros((5, 0), complex)}, {}, "crossed dipoles"),
        ({"d": np.zeros((5, 4))}, {}, "'d' must be a series of complex"),
        ({"x": np.zeros((5, 4)), "d": np.zeros(5, complex)}, {}, "series of real"),
        ({"x": np.zeros((5, 4))}, {"look": 0, "spacing": 0.5}, "complex samples"),
        ({"x": np.zeros(5, complex)}, {"main": 0}, "two or more"),
        ({}, {"main": 4}, "counts from 0"),
        ({}, {"positions": [0, 1]}, "lists 2"),
        ({}, {"filter": "qlms"}, "qlms can't take"),
        ({}, {"filter": {"type": "nlms", "taps": 16}}, "stage's 'taps'"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused(fields, options, words):
    with pytest.raises(RefusalError, match=words):
        BeamformSettings(**options).layout(Frame("a", {"x": np.zeros((5, 4), complex)} | fields))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"look": 0}, "geometry"),
        ({"look": 0, "spacing": 0.5, "main": 0}, "not both"),
        ({"spacing": 0.5, "positions": [0, 1]}, "not both"),
        ({"ring": ["a", "b"]}, "one stream"),
        ({"filter": "incaapa"}, "can't use"),
    ],
)
def test_settings_that_contradict_each_other_are_errors(options, words):
    with pytest.raises(ValidationError, match=words):
        BeamformSettings(**options)
