"""Samples and phases that are lost, as NaN or as a jump in `seq`."""

import numpy as np
import pytest

from sensors.grid import Grid, Jump, Ramp, Sag
from tests.tasks.frequency.stage import RATE, Run, record

RAISED, CLEARED, UNKNOWN = 1, 0, -1
LOW_HERTZ = {"it": {"below": 49.5}}


def lossy(voltage, rate, lost, form, **settings):
    """A run without the samples that are `lost`."""
    if form == "nan":
        return Run(np.where(lost[:, None], np.nan, voltage), rate, **settings)
    run = Run(rate=rate, **settings)
    for start, stop in np.flatnonzero(np.diff(~lost, prepend=False, append=False)).reshape(-1, 2):
        run.feed(voltage[start:stop], seq=int(start))
    return run


def at_random(count, burst=1, seed=1):
    return np.repeat(np.random.default_rng(seed).random(count) < 0.02, burst)[:count]


def known(run):
    changes = run.states("it")
    return changes[1:] if changes[0][0] == UNKNOWN else changes


@pytest.mark.parametrize("form", ["nan", "gap"])
@pytest.mark.parametrize(
    ("rate", "hertz", "phases", "burst"),
    [(400, 50, 1, 1), (1000, 60, 3, 1), (3200, 50, 3, 1), (3200, 60, 1, 8), (12800, 50, 3, 256)],
)
def test_a_step_in_frequency_raises_with_two_percent_lost(rate, hertz, phases, burst, form):
    options = {"rate": rate, "frequency": hertz, "harmonics": {3: 0.03}}
    voltage = record(2, events=[Ramp(1, 1e-3, -2000)], **options)[:, :phases] + 100
    lost = at_random(len(voltage), burst)
    run = lossy(voltage, rate, lost, form, alarms={"it": {"below": hertz - 0.5}})
    assert [state for state, _ in known(run)] == [CLEARED, RAISED]
    assert 0.9 < known(run)[1][1] < 1.3
    assert np.nanmedian(run.frequency_hz[run.t > 1.4]) == pytest.approx(hertz - 2, abs=0.01)
    assert run.summary()["events"] == []
    assert run.report.used == (~lost).sum()


@pytest.mark.parametrize("form", ["nan", "gap"])
def test_short_losses_leave_every_figure_and_event(form):
    voltage = record(2, harmonics={5: 0.05}, events=[Sag(0.5, 0.2, 0.3, (0,)), Sag(1.2, 0.1, 0)])
    whole, run = Run(voltage), lossy(voltage, RATE, at_random(len(voltage)), form)
    for found, event in zip(run.summary()["events"], whole.summary()["events"], strict=True):
        assert found == pytest.approx(event, abs=0.011)
    assert run.trusted.sum() >= whole.trusted.sum() - 2
    assert run.worst(Grid()) < 0.025
    assert run.rms[run.t > 1.5] == pytest.approx(
        whole.rms[-1] * np.ones((sum(run.t > 1.5), 1)), 1e-3
    )


def test_harmonics_in_a_lost_burst_do_not_pass_for_a_change_of_frequency():
    voltage = record(5, harmonics={5: 0.05, 7: 0.03})
    run = lossy(voltage, RATE, at_random(len(voltage), 12), "gap")
    assert np.abs(run.rocof_hz_per_s[run.trusted & (run.t > 0.3)]).max() < 0.3


@pytest.mark.parametrize("slope", [0, -1.5])
@pytest.mark.parametrize(("share", "burst"), [(0.3, 1), (0.02, 4), (0.02, 6)])
def test_heavy_losses_neither_raise_nor_clear_a_rocof_alarm(share, burst, slope):
    options = {"rate": 1000, "frequency": 60, "harmonics": {5: 0.05}, "events": [Ramp(0, 9, slope)]}
    for seed in range(8):
        voltage = record(4, seed=seed, **options)[:, :1]
        lost = np.repeat(np.random.default_rng(seed).random(4000) < share, burst)[:4000]
        run = lossy(
            voltage, 1000, lost, "nan", alarms={"it": {"field": "rocof_hz_per_s", "above": 1}}
        )
        assert {state for state, _ in known(run)} - {UNKNOWN} == {RAISED if slope else CLEARED}
        assert np.nanmax(abs(run.rocof_hz_per_s[run.trusted] - slope)) < 0.75


def test_a_loss_after_a_step_makes_no_swell():
    voltage = record(10, unbalance=0, events=[Sag(0.5, 0.1013, 0, every=0.2037)])
    run = lossy(voltage, RATE, np.arange(len(voltage)) % 215 >= 200, "nan")
    assert {event["kind"] for event in run.summary()["events"]} == {"sag", "interruption"}


@pytest.mark.parametrize("since", [0, 0.5])
@pytest.mark.parametrize("lost", [[0], [1], [2], [0, 1], [0, 2]])
def test_the_live_phases_give_the_frequency_and_a_lost_one_has_no_figure(lost, since):
    voltage = record(2, events=[Ramp(1, 1e-3, -2000)])
    voltage[round(since * RATE) :, lost] = np.nan
    run = Run(voltage, alarms=LOW_HERTZ)
    assert known(run)[1:] == [(RAISED, pytest.approx(1.05, abs=0.1))]
    assert run.frequency_hz[-1] == pytest.approx(48, abs=0.005)
    for figure in (run.rms, run.magnitude, run.angle, run.thd):
        assert np.flatnonzero(np.isnan(figure[-1])).tolist() == lost
    assert np.isnan(run.unbalance[-1])
    assert run.summary()["events"] == []


@pytest.mark.parametrize("since", [0, 0.3])
def test_events_go_on_beside_a_lost_phase_and_on_it_when_it_returns(since):
    voltage = record(4, events=[Sag(1, 0.2, 0.3, (0,)), Sag(3, 0.2, 0.3, (1,))])
    voltage[round(since * RATE) : 2 * RATE, 1] = np.nan
    run = Run(voltage, alarms={"it": {"below": "207 V"}})
    found = [(e["phases"], e["start"], e["duration"]) for e in run.summary()["events"]]
    near = [pytest.approx(each, abs=0.021) for each in (1, 3, 0.2)]
    assert found == [("a", near[0], near[2]), ("b", near[1], near[2])]
    assert [state for state, t in known(run) if t > 1] == [
        RAISED,
        UNKNOWN,
        CLEARED,
        RAISED,
        CLEARED,
    ]
    assert run.flags(1.5, 2.8) == {0}
    assert run.worst(Grid()) < 0.025


@pytest.mark.parametrize(("seconds", "duration"), [(0.3, 1), (2, 0.5)])
def test_the_loss_of_a_sagging_phase_ends_its_event_only_if_it_is_long(seconds, duration):
    voltage = record(4, events=[Sag(0.5, 1, 0.5, (1,))])
    voltage[RATE : round((1 + seconds) * RATE), 1] = np.nan
    (event,) = Run(voltage).summary()["events"]
    assert event["duration"] == pytest.approx(duration, abs=0.03)


def test_a_fault_on_the_only_phase_left_is_no_interruption():
    voltage = record(2, events=[Sag(1, 0.2, 0, (0,))])
    voltage[RATE // 2 :, 1:] = np.nan
    assert [event["kind"] for event in Run(voltage).summary()["events"]] == ["sag"]


@pytest.mark.parametrize("hertz", [50, 48])
@pytest.mark.parametrize("trouble", ["nan", "noise", "frames", "samples"])
def test_with_no_frequency_its_alarm_is_unknown_within_a_second(trouble, hertz):
    voltage, n = record(4, frequency=hertz), np.arange(4 * RATE)
    during = (n >= RATE) & (n < 3 * RATE)
    if trouble == "noise":
        voltage[during] = 230 * np.random.default_rng(1).standard_normal((2 * RATE, 3))
    lost = {"nan": True, "noise": False, "frames": n % 320 < 250, "samples": n % 40 > 0}[trouble]
    run = lossy(
        voltage, RATE, during & lost, "nan" if trouble == "nan" else "gap", alarms=LOW_HERTZ
    )
    state = CLEARED if hertz == 50 else RAISED
    assert [state for state, _ in known(run)] == [state, UNKNOWN, state]
    assert known(run)[1][1] < 1.8


@pytest.mark.parametrize("settings", [{}, {"window": 4}, {"bandpass": "narrow"}, {"reports": 10}])
def test_one_step_or_lost_frame_leaves_the_alarm_known(settings):
    voltage = record(14, rate=800, events=[Sag(5, 0.1, 0.3), Jump(9, 20)])
    lost = np.arange(len(voltage)) // 80 == 120
    run = lossy(voltage, 800, lost, "gap", alarms=LOW_HERTZ, **settings)
    assert [state for state, _ in known(run)] == [CLEARED]


def test_a_late_frame_with_losses_still_raises():
    voltage, tenth = record(events=[Sag(0.5, 0.1, 0.5, (0,))]), RATE // 10
    voltage[::25] = voltage[:, 1] = np.nan
    run = Run(voltage[: 5 * tenth], alarms={"it": {"below": "207 V"}})
    run.feed(voltage[6 * tenth :], seq=6 * tenth).feed(
        voltage[5 * tenth : 6 * tenth], seq=5 * tenth
    )
    assert run.states("it")[-1][0] == RAISED
