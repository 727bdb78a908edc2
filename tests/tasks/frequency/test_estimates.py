import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.tasks.frequency import Frequency
from qstream.tasks.frequency.summary import RowSeries
from qstream.toolkit.counters import Flag
from sensors.grid import Grid, Jump, Ramp, Sag
from testbed import frequency as benchmark
from tests.tasks.frequency.stage import RATE, Run, record


def test_errors_are_within_the_limits_of_the_standard():
    standard = benchmark.Standard([1000])
    assert all(standard.steady() < (1, 5, 0.1))
    assert all(standard.harmonic(0.01) < (1, 5, 0.4))
    assert all(standard.harmonic(0.1, offsets=(-5, 0, 5))[:2] < (1, 25))
    assert all(standard.ramp() < (1, 10, 0.2))
    assert all(standard.modulation(2) < (3, 60, 2.3))
    assert all(standard.step(0.1) < (7, 14, 14))
    assert benchmark.jump([1000]) < 25


def test_the_narrow_filter_rejects_a_tone_that_the_wide_one_does_not():
    assert all(benchmark.Standard([1000], bandpass="narrow").out_of_band()[:2] < (1.3, 10))
    assert benchmark.unflagged(2, tones={75: 0.1}).max() > 10


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    rate=st.floats(360, 100_000),
    hertz=st.floats(42, 68),
    exponent=st.integers(-30, 30),
    offset=st.floats(-3, 3),
    phases=st.sampled_from([[0, 1, 2], [0, 2, 1], [1], 0]),
)
def test_a_clean_wave_is_measured_exactly_with_no_settings(rate, hertz, exponent, offset, phases):
    voltage = record(0.3, rate=rate, frequency=hertz, volts=1, unbalance=0.2j, snr_db=np.inf)
    run = Run((voltage[:, phases] + offset) * 10.0**exponent, rate)
    assert run.trusted[7:].all()
    assert run.frequency_hz[run.trusted] == pytest.approx(hertz, abs=1e-6)


@pytest.mark.parametrize("hertz", [45, 50, 60])
def test_rows_come_once_a_cycle(hertz):
    run = Run(record(2, frequency=hertz))
    assert np.diff(run.t[run.t > 0.3]) == pytest.approx(1 / hertz, rel=1e-3)
    assert run.t[0] >= 0
    assert (np.diff(run.t) > 0).all()


@pytest.mark.parametrize("slope", [-5.0, 1.0])
def test_a_fast_ramp_is_measured_and_is_no_transient(slope):
    grid = Grid(events=[Ramp(0.5, 9, slope)], seed=1)
    run = Run(grid.read(2 * RATE))
    assert run.flags(0.8, 2) == {0}
    assert run.rocof_hz_per_s[run.t > 0.8] == pytest.approx(slope, abs=0.05)


@pytest.mark.parametrize(("order", "name"), [([0, 1, 2], "abc"), ([0, 2, 1], "acb")])
@pytest.mark.parametrize(("rate", "hertz"), [(400, 45), (3200, 63)])
def test_sequences_are_given_in_rms_and_in_the_order_found(order, name, rate, hertz):
    voltage = record(rate=rate, frequency=hertz, unbalance=0.1j)[:, order]
    common = 5 * np.sqrt(2) * np.cos(2 * np.pi * hertz * np.arange(rate) / rate)
    summary = Run(voltage + common[:, None], rate).summary()
    assert summary["phase_order"] == name
    sizes = {"positive_sequence": 230, "negative_sequence": 23, "zero_sequence": 5}
    expected = {"frequency_hz": hertz, "unbalance": 0.1} | sizes
    assert {key: summary[key] for key in expected} == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("phase", range(3))
def test_a_reversed_phase_is_named_and_invert_corrects_it(phase):
    voltage, name = record(unbalance=0.03), "abc"[phase]
    wired = voltage * np.where(np.arange(3) == phase, -1, 1)
    wrong = Run(wired)
    assert f"set invert={name}" in wrong.summary()["finding"]
    assert (wrong.reversed_phase[-1], wrong.phase_order[-1], wrong.flag[-1]) == (phase + 1, 1, 0)
    assert np.isnan(wrong.unbalance).all()
    assert Run(wired, invert=name.upper()).summary() == Run(voltage).summary()
    assert "wired correctly" in Run(voltage, invert=name).summary()["finding"]
    mistaken = Run(wired, invert="bca"[phase])
    assert mistaken.summary()["finding"] == wrong.summary()["finding"]
    assert wrong.gauges()["reversed_phase",] == phase + 1


@pytest.mark.parametrize("live", [[1, 1, 0], [0, 1, 0], [1, 0.3, 1]])
def test_a_dead_or_weak_phase_is_unbalance_and_not_a_reversal(live):
    summary = Run(record() * live).summary()
    assert "backwards" not in summary.get("finding", "")
    assert summary["frequency_hz"] == pytest.approx(50, abs=1e-3)
    assert summary["unbalance"] > 0.25


@pytest.mark.parametrize("degrees", [3, 30, 90, 180])
@pytest.mark.parametrize("phases", [slice(None), 0])
def test_a_phase_jump_is_flagged_as_a_transient(degrees, phases):
    for start in np.arange(0.4, 0.42, 0.003):
        grid = Grid(events=[Jump(start, degrees)], seed=1)
        run = Run(grid.read(RATE)[:, phases])
        assert run.flags(0.1, 1) == {0, Flag.TRANSIENT}
        assert run.flags(0.55, 1) == {0}
        assert run.worst(grid) < 0.025
        assert (np.diff(run.t) > 0).all()


@pytest.mark.parametrize("phases", [(0,), (0, 1, 2)])
@pytest.mark.parametrize("retained", [0.1, 0.5])
def test_a_deep_sag_is_flagged_while_it_lasts_and_none_of_it_is_dropped(phases, retained):
    grid = Grid(events=[Sag(0.5, 0.6, retained, phases)], seed=1)
    run = Run(grid.read(2 * RATE))
    assert run.flags(0.5, 1.1) == {Flag.TRANSIENT}
    assert run.flags(1.25, 2) == {0}
    assert run.worst(grid) < 0.025
    assert run.report.used == 2 * RATE


def test_a_line_that_comes_alive_is_judged_by_its_new_level():
    faint = [Sag(0, 0.5, 0.01), Sag(1, 0.5, 0.5), Sag(2, 9, 0.01)]
    run = Run(record(3, snr_db=100, events=faint))
    assert run.flags(0.6, 0.85) == {0}
    assert run.flags(1, 1.5) == {Flag.TRANSIENT}
    assert run.flags(2.1, 3) == {Flag.NO_SIGNAL}


def test_a_lost_phase_becomes_unbalance_once_it_is_too_long_for_a_sag():
    run = Run(record(5, unbalance=0, events=[Sag(0.5, 99, 0.0, (2,))]))
    assert run.flags(3.7, 5) == {0}
    assert run.unbalance[-1] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("retained", [0.0, 0.01])
def test_an_outage_has_no_frequency_and_the_return_has(retained):
    run = Run(record(6, events=[Sag(0.5, 5, retained)]))
    assert run.flags(0.6, 5.4) == {Flag.NO_SIGNAL}
    assert np.isnan(run.frequency_hz[run.flag == Flag.NO_SIGNAL]).all()
    assert run.flags(5.65, 6) == {0}


@pytest.mark.parametrize("rate", [400, 3200])
@pytest.mark.parametrize("phases", [1, 3])
@pytest.mark.parametrize("size", [0, 1])
def test_silence_and_noise_have_no_frequency(rate, phases, size):
    run = Run(size * np.random.default_rng(1).standard_normal((60 * rate, phases)), rate)
    assert np.isnan(run.frequency_hz).all()
    assert not run.trusted.any()
    assert {name for name, *_ in run.gauges()} == {"voltage_rms_volts"}
    assert ("no steady sinusoid" if size else "no voltage") in run.summary()["finding"]
    assert np.isnan(run.coarse_hz).all()
    assert run.summary()["events"] == []


@pytest.mark.parametrize("phases", [slice(None), 0])
@pytest.mark.parametrize("hertz", [16.7, 25, 82, 100, 400, 263])
def test_a_wave_outside_the_band_is_named_with_the_setting_that_measures_it(hertz, phases):
    voltage = record(2, frequency=hertz)[:, phases]
    run = Run(voltage)
    finding = run.summary()["finding"]
    assert finding.startswith(f"found {hertz:g} Hz, outside 40 to 70 Hz")
    assert np.isnan(run.frequency_hz).all()
    assert run.summary()["events"] == []
    advised = finding.partition("nominal_hz=")[2].partition(",")[0]
    summary = Run(voltage, nominal_hz=advised).summary()
    assert summary["frequency_hz"] == pytest.approx(hertz, rel=1e-4)


@pytest.mark.parametrize("reports", [None, 25])
@pytest.mark.parametrize(("hertz", "rate"), [(16.7, 400), (400, 10_000)])
def test_railway_and_aircraft_grids_have_all_that_others_do(hertz, rate, reports):
    sag = Sag(50 / hertz, 10 / hertz, 0.6)
    grid = Grid(rate=rate, frequency=1.01 * hertz, events=[sag], seed=1)
    run = Run(grid.read(round(100 / hertz * rate)), rate, nominal_hz=hertz, reports=reports)
    assert run.worst(grid) < 1e-4 * hertz
    phasors = run.magnitude * np.exp(1j * np.radians(run.angle))
    assert np.abs(phasors / grid.phasors_at(run.t, hertz) - 1)[run.trusted].max() < 0.005
    (event,) = run.summary()["events"]
    assert event["start"] == pytest.approx(sag.start, abs=1 / hertz)
    assert event["residual"] == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize("rate", [400, 1600, 5760])
@pytest.mark.parametrize("hertz", [45, 47.3, 50, 55])
def test_rms_angle_and_thd_agree_with_the_wave_that_was_made(rate, hertz):
    for order in (order for order in (2, 3, 5, 13, 50) if 2.5 * order * hertz < rate):
        grid = Grid(rate=rate, frequency=hertz, harmonics={order: 0.1}, unbalance=0, seed=1)
        run = Run(grid.read(rate) + 40, rate)
        settled, true = run.t > 0.3, grid.phasors_at(run.t, 50)
        assert run.rms[settled] == pytest.approx(
            230 * np.hypot(1, 0.1), rel=0.005 if rate > 400 else 0.01
        )
        assert run.thd[settled] == pytest.approx(0.1, abs=0.01)
        for size in (run.magnitude, run.rms)[: 1 + (rate > 400)]:
            assert (
                np.abs(size * np.exp(1j * np.radians(run.angle)) / true - 1)[settled].max() < 0.01
            )


@pytest.mark.parametrize("reports", [1, 50, 120])
def test_reports_of_two_meters_fall_on_one_clock_and_can_be_subtracted(reports):
    epoch, runs = 1_700_000_000, []
    for rate, skipped, degrees in ((3200, 0, 0), (4096, 77, 12)):
        events = [Jump(-1, degrees), Sag(2.3, 0.1, 0.4)]
        voltage = record(5, rate=rate, frequency=50.3, events=events)[skipped:]
        runs.append(run := Run(voltage, rate, start=epoch + skipped / rate, reports=reports))
        assert np.diff(np.rint((run.t - epoch) * reports)).tolist() == [1] * (len(run.t) - 1)
        assert len(run.summary()["events"]) == 1
    _, first, second = np.intersect1d(*(run.t[run.trusted] for run in runs), return_indices=True)
    assert len(first) >= 4 * reports
    angles = runs[1].angle[runs[1].trusted][second] - runs[0].angle[runs[0].trusted][first]
    assert angles % 360 == pytest.approx(12, abs=0.1)


def test_two_line_voltages_give_what_all_three_do():
    star = record(unbalance=0.03)
    lines = star - np.roll(star, -1, axis=1)
    two, three = Run(lines[:, :2]), Run(lines)
    np.testing.assert_allclose(two.rms, three.rms)
    assert two.summary()["unbalance"] == pytest.approx(0.03, abs=1e-3)
    open_delta = lines[:, :2] * [1, -1]
    assert "set invert=b" in Run(open_delta).summary()["finding"]
    assert Run(open_delta, invert="b").summary() == two.summary()


def test_a_short_record_gets_a_short_window():
    summary = Run(record(0.12, frequency=59.9)).summary()
    assert summary["frequency_hz"] == pytest.approx(59.9, abs=0.005)
    assert "0.1 s" in Run(record(0.05)).summary()["finding"]


def test_a_longer_window_is_less_noisy():
    voltage = record(10, snr_db=40)
    short, long = (Run(voltage, window=window).frequency_hz[100:].std() for window in (0.1, "1s"))
    assert long < short / 10


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_a_missing_sample_is_counted_and_reaches_no_estimate(bad):
    voltage = record()
    voltage[1600, 1] = bad
    run = Run(voltage)
    assert (run.report.used, run.report.dropped["missing"]) == (RATE - 1, 1)
    assert run.flags(0.1, 1) == {0}
    assert run.worst(Grid()) < 0.005
    assert np.isfinite(run.group.nodes["error"])


def test_a_wild_sample_does_not_outlast_the_window():
    voltage = record()
    voltage[1600, 1] = 1e90
    run = Run(voltage)
    assert run.flags(0.65, 1) == {0}
    assert run.worst(Grid()) < 0.005


def test_a_gap_advances_the_count_of_cycles_and_a_new_run_may_have_a_new_scale():
    run = Run(record())
    rows = len(run.t)
    run.feed(record(), seq=11 * RATE)
    assert run.rows[-1].seq == pytest.approx(rows + 500, abs=1)
    run.feed(record() / 1000, seq=0, run="second")
    assert run.summary()["positive_sequence"] == pytest.approx(0.23, rel=0.01)
    assert run.summary()["events"] == []


def test_a_ring_is_more_exact_than_one_meter():
    one, four = map(benchmark.noisy, (benchmark.RING_UNBALANCE[0], benchmark.RING_UNBALANCE))
    assert four.max() < one.max()
    assert np.mean(four**2) < 0.35 * np.mean(one**2)


def test_a_ring_outlasts_late_dead_and_poor_meters_and_keeps_each_unbalance():
    grid = Grid(unbalance=[0.01, 0.1j, 0.05, 0.02], wander=0.5, seed=1)
    voltage = grid.read(3 * RATE) * [[1], [1e3], [1], [1]]
    noise = np.random.default_rng(1).standard_normal((3 * RATE, 3))
    voltage[RATE : RATE + 500, 0] = np.nan
    voltage[:, 2] = noise
    voltage[:, 3] += 20 * noise
    run = Run(voltage)
    assert run.flags(0.1, 3) == {0}
    assert run.worst(grid) < 0.002
    assert (np.diff(run.t) > 0).all()
    assert run.unbalance[-1] == pytest.approx([0.01, 0.1, np.nan, 0.02], abs=0.005, nan_ok=True)


def test_each_meter_of_a_ring_has_its_own_summary():
    run = Run(record(unbalance=[0.01, 0.1j]) * [[1], [2]])
    first, second = map(run.summary, range(2))
    assert (first["unbalance"], second["unbalance"]) == pytest.approx((0.01, 0.1), abs=1e-3)
    assert second["positive_sequence"] == pytest.approx(460, rel=0.01)
    assert run.summary()["unbalance"] == second["unbalance"]


def test_a_jump_at_one_meter_flags_the_ring():
    run = Run(np.stack([record(), record(events=[Jump(0.5, 10)], seed=2)], axis=1))
    assert Flag.TRANSIENT in run.flags(0.45, 0.55)
    assert run.worst(Grid()) < 0.025
    assert (np.diff(run.t) > 0).all()


def test_invert_can_name_one_node():
    voltage = record(unbalance=[0.02, 0.02])
    voltage[:, 1, 2] *= -1
    assert "set invert=1:c" in Run(voltage).summary()["finding"]
    assert "finding" not in Run(voltage).summary(0)
    assert Run(voltage, invert="1:c").unbalance[-1] == pytest.approx(0.02, abs=1e-3)


def test_gauges_give_the_last_trusted_estimate_and_a_small_msd():
    run = Run(record(frequency=50.1))
    assert run.gauges()["voltage_rms_volts", "a"] == pytest.approx(230 * 1.02, rel=1e-3)
    assert 0 < run.gauges()["msd", "wiener"] < 0.005**2
    assert 0 < run.gauges()["excess_mse", "wiener"] < 0.1
    gauges = {name: value for (name, *_), value in run.gauges().items()}
    assert gauges["frequency_hertz"] == pytest.approx(50.1, abs=1e-3)
    assert gauges["unbalance_ratio"] == pytest.approx(0.02, abs=1e-3)
    assert gauges["rocof_hertz_per_second"] == pytest.approx(0, abs=0.01)
    assert run.group.nodes["recent_error"] < 0.02 * run.group.nodes["recent_signal"]


def test_the_msd_rises_when_the_weight_is_disturbed():
    run = Run(record())
    clock = run.group.stream().state.clock
    clock["h"] = 2 * np.cos(np.arccos(clock["h"] / 2) * 50.5 / 50)
    assert run.gauges()["msd", "wiener"] == pytest.approx(0.5**2, rel=0.05)
    assert run.gauges()["excess_mse", "wiener"] > 10


@pytest.mark.parametrize(
    ("voltage", "dt", "options", "words"),
    [
        (np.zeros((5, 3), complex), 1e-3, {}, "phasors"),
        (np.zeros((5, 3)), 0.02, {}, "50 Hz is too slow.*RMS"),
        (np.zeros((5, 3)), 1e-300, {}, "too fast"),
        (np.zeros((5, 3)), None, {}, "sampling rate"),
        (np.zeros((5, 4)), 1e-3, {}, "one phase, three"),
        (np.zeros((5, 3)), 1e-3, {"nominal_hz": 400}, "2880 Hz or more"),
        (np.zeros((5, 3)), 2e-3, {"reports": 600}, "over the sampling rate"),
        (np.zeros((5, 0, 3)), 1e-3, {}, "one phase, three"),
        (np.zeros(5), 1e-3, {"invert": "b"}, "'b'"),
        (np.zeros((5, 2, 3)), 1e-3, {"invert": "2:a"}, "'2:a'"),
    ],
)
def test_what_is_not_a_usable_waveform_is_refused_by_name(voltage, dt, options, words):
    with pytest.raises(RefusalError, match=words):
        Frequency(**options).layout(Frame("grid", {"voltage": voltage}, dt=dt))


def test_fast_rms_readings_are_refused_by_name():
    readings = 230 + np.random.default_rng(1).standard_normal((RATE, 3))
    assert "RMS readings" in Run(readings).summary()["refusal"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"invert": "n"}, "expected a, b or c"),
        ({"window": 0.1, "nominal_hz": 16.7}, "at least 0.15 s"),
        ({"nominal": "50 Hz"}, "no unit of this field"),
    ],
)
def test_a_setting_that_cannot_be_obeyed_is_refused(options, words):
    with pytest.raises(ValidationError, match=words):
        Frequency(**options)


def test_the_median_of_a_long_record_is_close_however_it_is_cut():
    values = np.random.default_rng(1).normal(50, 0.02, 200_000)
    whole, cut = RowSeries(), RowSeries()
    whole.add(values)
    for piece in np.array_split(values, 777):
        cut.add(piece)
    assert whole.median == cut.median == pytest.approx(np.median(values), abs=0.002)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    rate=st.floats(360, 8000),
    shape=st.sampled_from([(), (2,), (3,), (2, 3)]),
    options=st.sampled_from(
        [
            {},
            {"window": 0.05},
            {"window": 3},
            {"reports": 1},
            {"reports": 360, "bandpass": "narrow"},
        ]
    ),
)
def test_rows_stay_in_order_and_every_sample_is_counted_whatever_comes(seed, rate, shape, options):
    random, run, fed = np.random.default_rng(seed), Run(rate=rate, **options), 0
    for _ in range(30):
        t = np.arange(random.integers(1, round(0.4 * rate))).reshape(-1, *[1] * len(shape)) / rate
        hertz = random.choice([0, 13, 22, 41, 50, 50, 50, 69, 150, rate / 2.5])
        wave = np.cos(2 * np.pi * hertz * t + random.uniform(0, 7, shape))
        wave *= random.choice([0, 1e-200, 0.5, 1, 1, 1e99])
        wave.flat[0] = random.choice([wave.flat[0], np.nan, 1e200], p=[0.8, 0.1, 0.1])
        run.feed(wave, seq=run.next + int(random.choice([0, 0, 0, 1, 5000])))
        fed += len(wave)
    assert run.report.used + run.report.dropped.get("missing", 0) == fed
    assert (np.diff(run.t) > 0).all()
    assert all(event["duration"] >= 0 for event in run.summary()["events"])
