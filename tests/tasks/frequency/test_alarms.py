import numpy as np
import pytest
from pydantic import ValidationError

from qstream.tasks.frequency import Frequency
from sensors.grid import Jump, Modulation, Ramp, Sag
from tests.tasks.frequency.stage import RATE, Run, record, shared

RAISED, CLEARED, UNKNOWN = 1, 0, -1
LOW = {"below": "207 V"}
FAST = {"field": "rocof_hz_per_s", "above": 1}


def watch(voltage, rate=RATE, settings=None, **alarm):
    return Run(voltage, rate, alarms={"it": alarm}, **settings or {}).states("it")


def states(changes):
    """The changes from the first that was known."""
    found = [state for state, _ in changes]
    return found[1:] if found[:1] == [UNKNOWN] else found


@pytest.mark.parametrize("reports", [None, 50])
@pytest.mark.parametrize("phases", [(0,), (0, 1, 2)])
@pytest.mark.parametrize("retained", [0, 0.05, 0.5, 0.85])
def test_a_sag_raises_within_two_cycles_by_its_stamp_and_by_its_arrival(retained, phases, reports):
    for start in np.arange(0.5, 0.52, 0.004):
        voltage = record(unbalance=0, snr_db=40, events=[Sag(start, 0.04, retained, phases)])
        two_cycles = round((start + 0.04) * RATE)
        run = Run(voltage[:two_cycles], alarms={"it": LOW}, reports=reports)
        assert states(run.states("it")) == [CLEARED, RAISED] or reports
        changes = run.feed(voltage[two_cycles:]).states("it")
        assert states(changes) == [CLEARED, RAISED, CLEARED]
        assert start < changes[-2][1] <= start + 0.04


@pytest.mark.parametrize("name", ["sag-50", "earth-fault", "dip-40ms", "blackout"])
def test_the_shared_faults_raise_within_two_cycles(name):
    table = np.loadtxt(shared(f"cases/grid/{name}.csv"), delimiter=",", skiprows=1)
    raised = [t for state, t in watch(table[:, 1:], 1600, **LOW) if state == RAISED]
    assert raised == [pytest.approx(1.02, abs=0.02)]


def test_a_deep_sag_at_a_low_frequency_raises_both_alarms():
    voltage = record(5, events=[Sag(1, 2, 0.65), Ramp(1, 1e-3, -1500), Ramp(3, 1e-3, 1500)])
    run = Run(voltage, alarms={"volts": LOW, "hertz": {"below": "49.5 Hz"}})
    for name in ("volts", "hertz"):
        assert states(run.states(name)) == [CLEARED, RAISED, CLEARED]
        assert [t for _, t in run.states(name)[-2:]] == pytest.approx([1.06, 3.06], abs=0.07)


@pytest.mark.parametrize("field", ["rms", "magnitude", "positive_sequence"])
@pytest.mark.parametrize("start", [0, 1])
def test_a_blackout_stays_raised_on_any_voltage_even_from_the_start(field, start):
    changes = watch(record(40, rate=800, events=[Sag(start, 99, 0)]), 800, field=field, below=207)
    assert states(changes) == [CLEARED] * start + [RAISED]


def test_an_open_pole_that_rings_does_not_hide_the_frequency_of_the_others():
    voltage = record(3, events=[Sag(1, 9, 0, (1,)), Ramp(1.5, 1e-3, -1000)])
    t = np.arange(2 * RATE) / RATE
    voltage[RATE:, 1] += 50 * (np.sin(2 * np.pi * 43 * t) + np.sin(2 * np.pi * 50 * t))
    run = Run(voltage, alarms={"it": {"below": 49.5}})
    assert run.states("it")[-1] == (RAISED, pytest.approx(1.55, abs=0.06))
    assert run.steady_hz[run.t > 1.8] == pytest.approx(49, abs=0.005)


def test_a_frequency_alarm_is_unknown_in_a_blackout():
    changes = watch(record(4, events=[Sag(1, 2, 0)]), below=49.5)
    assert states(changes) == [CLEARED, UNKNOWN, CLEARED]


@pytest.mark.parametrize(("hertz", "alarm"), [(35, {"below": 49}), (80, {"above": 51})])
def test_a_frequency_far_outside_the_band_still_raises(hertz, alarm):
    assert states(watch(record(frequency=hertz), **alarm)) == [RAISED]


@pytest.mark.parametrize(
    ("event", "raised"), [(Jump(1, -10), False), (Sag(1, 0.5, 0.2), False), (Ramp(1, 1, -1), True)]
)
def test_only_a_falling_frequency_raises_a_frequency_alarm(event, raised):
    assert (RAISED in states(watch(record(2, events=[event]), below=49.8))) == raised


@pytest.mark.parametrize(
    ("event", "raised"),
    [
        (lambda t: Sag(t, 0.07, 0.05, (0,)), True),
        (lambda t: Sag(t, 0.07, 0.3), False),
        (lambda t: Sag(t, 9, 0), False),
        (lambda t: Jump(t, 40), False),
    ],
)
def test_an_earth_fault_is_unbalance_and_a_balanced_step_is_not(event, raised):
    for start in np.arange(0.5, 0.52, 0.003):
        changes = watch(record(unbalance=0, events=[event(start)]), field="unbalance", above="2%")
        assert states(changes) == [CLEARED] + [RAISED, CLEARED] * raised
        assert all(t > start for state, t in changes if state == RAISED)


@pytest.mark.parametrize(("retained", "alarm"), [(0.5, LOW), (1.3, {"field": "rms", "above": 253})])
def test_a_short_event_between_slow_reports_raises(retained, alarm):
    voltage = record(4, events=[Sag(1.4, 0.03, retained)])
    assert states(watch(voltage, settings={"reports": 1}, **alarm)) == [CLEARED, RAISED, CLEARED]


def test_a_missing_phase_hides_no_sag_of_another_and_clears_nothing():
    voltage = record(2.5, events=[Sag(1, 0.2, 0.5, (0,))])
    voltage[RATE // 2 :, 2] = np.nan
    assert states(watch(voltage, **LOW)) == [CLEARED, RAISED, UNKNOWN]
    assert states(watch(voltage, component=0, **LOW)) == [CLEARED, RAISED, CLEARED]


@pytest.mark.parametrize("slope", [-2, 2])
def test_a_rocof_alarm_above_goes_by_size_and_one_below_by_sign(slope):
    voltage, field = record(3, events=[Ramp(1, 1, slope)]), "rocof_hz_per_s"
    assert states(watch(voltage, field=field, above=1)) == [CLEARED, RAISED, CLEARED]
    assert (RAISED in states(watch(voltage, field=field, below=-1))) == (slope < 0)


@pytest.mark.parametrize("phases", [1, 3])
@pytest.mark.parametrize("seconds", [0.04, 0.06, 0.1])
@pytest.mark.parametrize("retained", [0.97, 0.92, 0.85])
def test_repeated_voltage_steps_are_no_change_of_frequency(retained, seconds, phases):
    voltage = record(3, events=[Sag(1, seconds, retained, every=2 * seconds)])
    run = Run(voltage[:, :phases], alarms={"it": FAST})
    assert RAISED not in states(run.states("it"))
    assert np.nanmax(abs(run.rocof_hz_per_s[run.trusted])) < 0.5


def test_repeated_phase_jumps_raise_no_rocof_alarm_but_a_power_swing_does():
    jumps = [Jump(1 + k / 11, 3 * (-1) ** k) for k in range(22)]
    assert states(watch(record(3, events=jumps), **FAST)) == [CLEARED, UNKNOWN]
    swing = states(watch(record(3, events=[Modulation(2, 0, 0.1)]), **FAST))
    assert UNKNOWN not in swing
    assert swing.count(RAISED) > 2


@pytest.mark.parametrize("retained", [0, 0.4])
@pytest.mark.parametrize("blackout", [[], [Sag(0.5, 0.3, 0)]])
def test_a_ramp_raises_while_a_phase_is_down(retained, blackout):
    voltage = record(3, events=[Sag(0.5, 9, retained, (1,)), Ramp(1.5, 1, -2), *blackout])
    near = [pytest.approx(each, abs=0.15) for each in (1.65, 2.65)]
    assert watch(voltage, **FAST)[-2:] == [(RAISED, near[0]), (CLEARED, near[1])]


@pytest.mark.parametrize("phases", [1, 3])
def test_a_phase_jump_clears_no_undervoltage_unless_clear_hold_is_zero(phases):
    voltages = [
        record(volts=200, unbalance=0, events=[Jump(start, 50)])[:, :phases]
        for start in np.arange(0.5, 0.51, 0.002)
    ]
    assert all(states(watch(v, component=0, **LOW)) == [RAISED] for v in voltages)
    assert any(CLEARED in states(watch(v, component=0, clear_hold=0, **LOW)) for v in voltages)


@pytest.mark.parametrize("phases", [1, 3])
def test_a_line_that_returns_reads_no_higher_than_it_is(phases):
    for seconds in np.arange(0.2, 0.217, 0.001):
        voltage = record(frequency=60, unbalance=0, events=[Sag(0.5, seconds, 0)])
        assert np.nanmax(Run(voltage[:, :phases]).highest_rms) < 232


def test_a_sag_in_a_late_frame_raises():
    voltage, tenth = record(events=[Sag(0.5, 0.1, 0.5)]), RATE // 10
    run = Run(voltage[: 5 * tenth], alarms={"it": LOW}).feed(voltage[6 * tenth :], seq=6 * tenth)
    assert states(run.states("it")) == [CLEARED]
    run.feed(voltage[5 * tenth : 6 * tenth], seq=5 * tenth)
    assert states(run.states("it")) == [CLEARED, RAISED]


@pytest.mark.parametrize(
    ("alarm", "words"),
    [
        ({"below": 16.5}, "40 to 70 Hz, unless 'nominal_hz'"),
        ({"below": 207}, 'never clear.*write "207 V"'),
        ({"field": "frequency_hz", "below": "207 V"}, "no unit of this field"),
        ({"field": "unbalance", "above": 2}, '0.02 or "2%"'),
        ({"field": "rms", "below": 0}, "never negative"),
        ({"field": "rms", "below": 207, "component": 3}, "no component 3"),
        ({"below": 49, "component": 1}, "no component 1"),
        ({"field": "rms", "below": "49 Hz"}, "no unit of this field"),
    ],
)
def test_an_alarm_that_could_never_be_raised_is_refused(alarm, words):
    with pytest.raises(ValidationError, match=words):
        Frequency(alarms={"it": alarm})
