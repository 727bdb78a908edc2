from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from benchmarks import frequency as benchmark
from qstream.errors import RefusalError
from qstream.frame import Frame
from qstream.pipeline.router import Pipeline
from qstream.stages.frequency import FrequencySettings
from qstream.stages.frequency.median import Median
from qstream.stages.counters import TALLY, Flag
from qstream.stages.task import BREAK, Gauge
from sensors.grid import Grid, Jump, Ramp, Sag

RATE = 3200


class Run:
    """A stage that has taken one frame. Its results are attributes."""

    def __init__(self, voltage, rate=RATE, **options):
        self.settings = FrequencySettings(**options)
        self.frame = Frame("grid", {"voltage": np.ascontiguousarray(voltage)}, 0, 0.0, 1 / rate)
        self.task = self.fresh()
        self.tally = np.zeros(self.task.nodes, TALLY)
        self.result = self.task.run(self.frame, self.tally)
        vars(self).update(self.result.fields, t=self.result.t)
        self.trusted = self.flag == 0

    def fresh(self):
        return self.settings.start(self.settings.layout(self.frame))

    def worst(self, grid):
        return np.abs(self.frequency_hz - grid.frequency_at(self.t))[self.trusted].max()

    def flags(self, start, stop):
        return set(self.flag[(self.t > start) & (self.t < stop)].tolist())


def record(seconds=1.0, **options):
    grid = Grid(**{"seed": 1} | options)
    return grid.read(round(seconds * grid.rate))


@pytest.mark.parametrize("rate", [1000, 5760])
def test_errors_are_within_the_limits_of_the_standard(rate):
    assert benchmark.steady([rate]) < 5
    assert benchmark.harmonic([rate], 0.01) < 5
    assert benchmark.harmonic([rate], 0.1, offsets=(-5, 0, 5)) < 25
    assert benchmark.ramp([rate]) < 10
    assert benchmark.jump([rate]) < 25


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
    summary = Run(voltage + common[:, None], rate).task.summary()
    assert summary.pop("phase_order") == name
    sizes = {"positive_sequence": 230, "negative_sequence": 23, "zero_sequence": 5}
    assert summary == pytest.approx({"frequency_hz": hertz, "unbalance": 0.1} | sizes, rel=0.01)


@pytest.mark.parametrize("phase", range(3))
def test_a_reversed_phase_is_named_and_invert_corrects_it(phase):
    voltage, name = record(unbalance=0.03), "abc"[phase]
    wired = voltage * np.where(np.arange(3) == phase, -1, 1)
    wrong = Run(wired)
    assert f'set invert = "{name}"' in wrong.task.summary()["finding"]
    assert (wrong.reversed_phase[-1], wrong.phase_order[-1], wrong.flag[-1]) == (phase + 1, 1, 0)
    assert np.isnan(wrong.unbalance).all()
    assert Run(wired, invert=name.upper()).task.summary() == Run(voltage).task.summary()
    assert "wired correctly" in Run(voltage, invert=name).task.summary()["finding"]
    mistaken = Run(wired, invert="bca"[phase])
    assert mistaken.task.summary()["finding"] == wrong.task.summary()["finding"]
    assert Gauge("reversed_phase", phase + 1) in wrong.task.gauges()


@pytest.mark.parametrize("live", [[1, 1, 0], [0, 1, 0], [1, 0.3, 1]])
def test_a_dead_or_weak_phase_is_unbalance_and_not_a_reversal(live):
    summary = Run(record() * live).task.summary()
    assert "finding" not in summary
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
    assert run.tally["used"] == 2 * RATE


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
    run.task.survey()
    assert np.isnan(run.frequency_hz).all()
    assert not run.trusted.any()
    assert list(run.task.gauges()) == []
    assert list(run.task.summary()) == ["finding"]


@pytest.mark.parametrize("hertz", [16.7, 100, 400, 50 + RATE / 15])
def test_a_wave_outside_the_band_is_not_mistaken_for_one_inside(hertz):
    assert "no voltage between" in Run(record(frequency=hertz)).task.summary()["finding"]


def test_a_short_record_gets_a_short_window():
    summary = Run(record(0.12, frequency=59.9)).task.summary()
    assert summary["frequency_hz"] == pytest.approx(59.9, abs=0.005)
    assert "0.1 s" in Run(record(0.05)).task.summary()["finding"]


def test_a_longer_window_is_less_noisy():
    voltage = record(10, snr_db=40)
    short, long = (Run(voltage, window=window).frequency_hz[100:].std() for window in (0.1, "1s"))
    assert long < short / 10


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_a_missing_sample_is_counted_and_reaches_no_estimate(bad):
    voltage = record()
    voltage[1600, 1] = bad
    run = Run(voltage)
    assert (run.tally["used"], run.tally["missing"]) == (RATE - 1, 1)
    assert run.flags(0.1, 1) == {0, Flag.MISSING}
    assert run.worst(Grid()) < 0.005
    assert np.isfinite(run.tally["error"])


def test_a_wild_sample_does_not_outlast_the_window():
    voltage = record()
    voltage[1600, 1] = 1e90
    run = Run(voltage)
    assert run.flags(0.65, 1) == {0}
    assert run.worst(Grid()) < 0.005


def test_a_gap_advances_the_count_of_cycles_and_a_new_run_may_have_a_new_scale():
    run = Run(record())
    run.task.skip(10 * RATE)
    after = run.task.run(run.frame, run.tally)
    assert after.seq == pytest.approx(len(run.t) + 500, abs=1)
    run.task.skip(BREAK)
    run.task.run(Run(record() / 1000).frame, run.tally)
    assert run.task.summary()["positive_sequence"] == pytest.approx(0.23, rel=0.01)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(cuts=st.lists(st.integers(1, 1599), unique=True, min_size=1, max_size=40))
def test_neither_cuts_nor_restoring_the_state_change_a_bit(cuts):
    voltage = record(0.5, unbalance=[0, 0.1], events=[Jump(0.2, 10)])
    voltage[1200, 1] = np.nan
    whole, edges = Run(voltage), [0, *sorted(cuts), 1600]
    task, tally, results = whole.fresh(), np.zeros(2, TALLY), []
    for start, stop in pairwise(edges):
        saved, task = task.state, whole.fresh()
        for name, values in task.state.items():
            values[...] = saved[name]
        results.append(task.run(whole.frame.cut(start, stop), tally))
    results = [result for result in results if result]
    for name, values in whole.result.fields.items():
        np.testing.assert_array_equal(np.concatenate([r.fields[name] for r in results]), values)
    assert np.concatenate([r.t for r in results]) == pytest.approx(whole.t, abs=1e-12)
    assert tally.tobytes() == whole.tally.tobytes()


def test_a_ring_is_more_exact_than_one_meter():
    one, four = map(benchmark.noisy, (benchmark.RING_UNBALANCE[:1], benchmark.RING_UNBALANCE))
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
    task = Run(record(unbalance=[0.01, 0.1j]) * [[1], [2]]).task
    first, second = map(task.site_summary, range(2))
    assert (first["unbalance"], second["unbalance"]) == pytest.approx((0.01, 0.1), abs=1e-3)
    assert second["positive_sequence"] == pytest.approx(460, rel=0.01)
    assert task.summary()["unbalance"] == second["unbalance"]


def test_a_jump_at_one_meter_flags_the_ring():
    run = Run(np.stack([record(), record(events=[Jump(0.5, 10)], seed=2)], axis=1))
    assert Flag.TRANSIENT in run.flags(0.45, 0.55)
    assert run.worst(Grid()) < 0.025
    assert (np.diff(run.t) > 0).all()


def test_invert_can_name_one_node():
    voltage = record(unbalance=[0.02, 0.02])
    voltage[:, 1, 2] *= -1
    assert 'set invert = "1:c"' in Run(voltage).task.summary()["finding"]
    assert "finding" not in Run(voltage).task.site_summary(0)
    assert Run(voltage, invert="1:c").unbalance[-1] == pytest.approx(0.02, abs=1e-3)


def test_gauges_give_the_last_trusted_estimate_and_a_small_msd():
    run = Run(record(frequency=50.1))
    run.task.survey()
    gauges = {gauge.name: gauge.value for gauge in run.task.gauges()}
    assert 0 < gauges.pop("msd") < 1e-9
    assert gauges["frequency_hertz"] == pytest.approx(50.1, abs=1e-3)
    assert gauges["unbalance_ratio"] == pytest.approx(0.02, abs=1e-3)
    assert gauges["rocof_hertz_per_second"] == pytest.approx(0, abs=0.01)
    assert run.tally["recent_error"] < 0.02 * run.tally["recent_signal"]


@pytest.mark.parametrize(("event", "raised"), [(Jump(1, -10), False), (Ramp(1, 1, -1), True)])
def test_a_falling_frequency_raises_an_alarm_and_a_jump_does_not(event, raised):
    stage = FrequencySettings(alarms={"low": {"field": "frequency_hz", "below": 49.8}})
    frame = Frame("grid", {"voltage": record(2, events=[event])}, 0, 0.0, 1 / RATE)
    results = Pipeline({"grid": stage}).process([frame], 0.0)
    assert any(1 in result.fields.get("state", ()) for result in results) == raised


@pytest.mark.parametrize(
    ("voltage", "dt", "options", "words"),
    [
        (np.zeros((5, 3), complex), 1e-3, {}, "phasors"),
        (np.zeros((5, 3)), 0.02, {}, "50 Hz is too slow.*RMS"),
        (np.zeros((5, 3)), 1e-300, {}, "too fast"),
        (np.zeros((5, 3)), None, {}, "sampling rate"),
        (np.zeros((5, 2)), 1e-3, {}, "one phase or three"),
        (np.zeros((5, 0, 3)), 1e-3, {}, "one phase or three"),
        (np.zeros(5), 1e-3, {"invert": "b"}, "'b'"),
        (np.zeros((5, 2, 3)), 1e-3, {"invert": "2:a"}, "'2:a'"),
    ],
)
def test_what_is_not_a_usable_waveform_is_refused_by_name(voltage, dt, options, words):
    with pytest.raises(RefusalError, match=words):
        FrequencySettings(**options).layout(Frame("grid", {"voltage": voltage}, dt=dt))


def test_fast_rms_readings_are_refused_by_name():
    readings = 230 + np.random.default_rng(1).standard_normal((RATE, 3))
    assert "RMS readings" in Run(readings).task.summary()["refusal"]


def test_an_unknown_phase_is_an_error():
    with pytest.raises(ValidationError, match="expected a, b or c"):
        FrequencySettings(invert="n")


def test_the_median_of_a_long_record_is_close_however_it_is_cut():
    values = np.random.default_rng(1).normal(50, 0.02, 200_000)
    whole, cut = Median(), Median()
    whole.add(values)
    for piece in np.array_split(values, 777):
        cut.add(piece)
    assert whole.value == cut.value == pytest.approx(np.median(values), abs=0.002)
