import comtrade
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from sensors.grid import Grid, Jump, Sag
from tests.tasks.frequency.stage import RATE, Run, record, shared


def listed(run, *names, node=None):
    return [tuple(event[name] for name in names) for event in run.summary(node)["events"]]


def plain_event(voltage, rate, hertz, sign):
    """The start, end and extreme of the one sag (−1) or swell (1), by a window at every sample."""
    n = round(rate / hertz)
    squares = np.cumsum(np.vstack([[0, 0, 0], voltage**2]), axis=0)
    worst = (sign * (np.sqrt((squares[n:] - squares[:-n]) / n) / 230 - 1)).max(axis=1)
    start, last = np.argmax(worst > 0.1), np.flatnonzero(worst > 0.08)[-1]
    return (start + n) / rate, (last + n + 1) / rate, 1 + sign * worst.max()


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    hertz=st.sampled_from([45, 50, 60]),
    samples=st.integers(16, 128),
    start=st.floats(0.05, 0.6),
    duration=st.floats(0.04, 0.4),
    retained=st.floats(0.15, 0.87) | st.floats(1.13, 2),
    phases=st.sets(st.integers(0, 2), min_size=1),
    nominal=st.sampled_from([None, "0.23 kV"]),
)
def test_an_event_agrees_with_a_plain_sliding_window(
    hertz, samples, start, duration, retained, phases, nominal
):
    rate, sag = hertz * samples, Sag(start, duration, retained, tuple(phases))
    voltage = record(1.2, rate=rate, frequency=hertz, unbalance=0, events=[sag])
    run = Run(voltage, rate, nominal=nominal)
    began, ended, extreme = plain_event(voltage, rate, hertz, np.sign(retained - 1))
    (event,) = run.summary()["events"]
    assert event["kind"] == ("sag" if retained < 1 else "swell")
    assert event["phases"] == "".join("abc"[phase] for phase in sorted(phases))
    late = np.array([event["start"] - began, event["start"] + event["duration"] - ended])
    assert np.all((late * hertz > -0.1) & (late * hertz < 0.6))
    # An event in the first cycles disturbs the first estimate of their length.
    error, longest = (0.03, 1.25) if start < 0.12 else (0.01, 1.1)
    assert event["residual"] == pytest.approx(extreme, abs=error, rel=error)
    assert np.diff(run.t).max() * hertz < longest
    assert np.diff(run.t).min() > 0


def test_events_are_published_once_each_with_words_and_numbers():
    events = [Sag(0.5, 0.2, 0.5, (0, 1)), Sag(0.5, 0.1, 1.5, (2,)), Sag(1, 0.3, 0)]
    run = Run()
    for piece in np.array_split(record(2, events=events), 50):
        run.feed(piece)
    rows = [
        (frame.seq + i, *(frame.words[key][frame.fields[key][i]] for key in ("kind", "phases")))
        for frame in run.events
        for i in range(len(frame))
    ]
    assert rows == [
        (0, "swell", "c"),
        (1, "sag", "ab"),
        (2, "interruption", "abc"),
        (3, "sag", "abc"),
    ]
    first = run.events[0]
    assert first.stream == "f/grid/events"
    assert list(first.fields) == ["kind", "start", "duration", "phases", "residual", "first"]


def test_an_event_names_the_phase_that_it_began_on():
    for start in np.arange(0.5, 0.52, 0.003):
        spreading = [Sag(start, 0.3, 0.5, (1,)), Sag(start + 0.04, 0.2, 0.5, (0, 2))]
        run = Run(record(2, unbalance=0, events=[*spreading, Sag(start + 1, 0.1, 0.5)]))
        assert listed(run, "phases", "first") == [("abc", "b"), ("abc", "abc")]
        assert run.summary()["worst_event"].endswith("ms, b first")


@pytest.mark.parametrize("rate", [1600, 5760])
@pytest.mark.parametrize(("offset", "noise"), [(0, 0.003), (0.05, 0.002), (2.5, 0), (2.5, 0.001)])
def test_a_dead_line_with_hum_has_no_event(rate, offset, noise):
    hum = record(5, rate=rate, volts=0.007, snr_db=np.inf, harmonics={3: 0.3})
    noisy = offset + hum + noise * np.random.default_rng(1).standard_normal(hum.shape)
    summary = Run(noisy, rate).summary()
    assert summary["events"] == []
    assert "'nominal'" in summary["finding"]


def test_a_distorted_wave_has_its_events():
    voltage = record(2, harmonics={3: 0.3, 5: 0.2}, events=[Sag(1, 0.2, 0.8)])
    assert listed(Run(voltage), "kind") == [("sag",)]


def test_hysteresis_makes_one_event_of_a_voltage_that_hovers_at_the_threshold():
    hovering = [Sag(0.5, 1, 0.91), Sag(0.5, 0.1, 0.97, every=0.2)]
    assert listed(Run(record(2, events=hovering)), "kind") == [("sag",)]


def test_an_open_event_is_listed_and_a_summary_tells_of_it():
    run = Run(record(3, unbalance=0, events=[Sag(1, 9, 0)]))
    assert listed(run, "kind", "open") == [("sag", True), ("interruption", True)]
    assert run.events == []
    summary = run.summary()
    assert summary["worst_event"].startswith("interruption abc 0% >1.9")
    assert (summary["min_rms"], summary["max_rms"]) == pytest.approx((0, 230), abs=0.5)
    assert summary["disturbed"] == pytest.approx(2 / 3, abs=0.05)
    assert summary["max_unbalance"] < 0.01


def test_a_shallow_sag_counts_as_disturbed_though_its_rows_have_no_flag():
    run = Run(record(4, events=[Sag(1, 2, 0.8)]))
    assert run.flags(1.3, 2.8) == {0}
    assert run.summary()["disturbed"] == pytest.approx(0.55, abs=0.05)


def test_nominal_finds_an_event_that_was_under_way_at_the_start():
    voltage = record(unbalance=0, events=[Sag(0, 0.5, 0.8)])
    assert listed(Run(voltage, nominal=230), "kind", "residual") == [
        ("sag", pytest.approx(0.8, abs=0.01))
    ]


def test_a_line_that_is_energised_has_no_swell_and_later_events_go_by_its_new_level():
    run = Run(record(3, snr_db=100, events=[Sag(0, 0.5, 0.01), Sag(2, 0.2, 0.5)]))
    assert listed(run, "kind", "residual") == [("sag", pytest.approx(0.5, abs=0.01))]


def test_without_nominal_a_sag_of_minutes_is_one_event_and_its_end_is_no_swell():
    run = Run(record(200, rate=400, unbalance=0, events=[Sag(1, 150, 0.5)]), 400)
    assert listed(run, "kind", "duration") == [("sag", pytest.approx(150, abs=0.02))]


def test_without_nominal_a_start_within_a_sag_is_put_right_in_a_minute():
    run = Run(record(70, rate=400, unbalance=0, events=[Sag(0, 1, 0.6), Sag(65, 1, 0.8)]), 400)
    assert listed(run, "kind", "open") == [("swell", False), ("sag", False)]
    assert listed(run, "residual")[1] == pytest.approx([0.8], abs=0.01)


def test_without_nominal_a_level_that_lasts_an_hour_is_the_new_one():
    voltage = record(3610, rate=400, unbalance=0, events=[Sag(1, 9999, 0.8), Sag(3605, 1, 0.5)])
    found = listed(Run(voltage, 400), "duration", "residual")
    assert np.array(found) == pytest.approx(np.array([(3600, 0.8), (1, 0.5)]), abs=0.03)
    assert listed(Run(voltage, 400, nominal=230), "open") == [(True,)]


@pytest.mark.parametrize("cycles", [0.5, 1, 1.5, 2.5])
@pytest.mark.parametrize("retained", [0, 0.4])
def test_a_dip_of_a_few_half_cycles_has_its_true_residual_and_no_overshoot(cycles, retained):
    for start in np.arange(0.5, 0.52, 0.002):
        voltage = record(unbalance=0, events=[Sag(start, cycles / 50, retained)])
        windows = sliding_window_view(voltage**2, RATE // 50, axis=0).mean(axis=2) ** 0.5
        figures = Run(voltage).summary()
        assert figures["max_rms"] < 231
        assert figures["min_rms"] > windows.min() - 1


@pytest.mark.parametrize(("lost", "events"), [(0.1, 1), (2, 2)])
def test_an_event_goes_on_through_a_short_gap_and_ends_at_a_long_one(lost, events):
    voltage, resume = record(5, events=[Sag(0.5, 4, 0.5)]), round((1 + lost) * RATE)
    run = Run(voltage[:RATE]).feed(voltage[resume:], seq=resume)
    assert listed(run, "kind") == [("sag",)] * events


def test_a_frozen_converter_is_an_interruption_and_an_offset_hides_no_sag():
    voltage = record(2, events=[Sag(0.5, 0.2, 0.5)]) + 1000
    voltage[RATE:] = 1230
    assert listed(Run(voltage), "kind", "open") == [
        ("sag", False),
        ("sag", True),
        ("interruption", True),
    ]


def test_slow_reports_lose_no_event():
    voltage = record(4, events=[Sag(0.5, 0.03, 0.3, every=0.1)])
    assert listed(Run(voltage, reports=1), "start") == listed(Run(voltage), "start")
    assert len(listed(Run(voltage), "start")) == 35


def test_each_meter_has_its_own_events():
    run = Run(np.stack([record(), record(events=[Sag(0.5, 0.1, 0.5)])], axis=1))
    assert run.events[0].fields["node"].tolist() == [1]
    assert (listed(run, "kind", node=0), listed(run, "kind", node=1)) == ([], [("sag",)])


def test_of_very_many_events_the_worst_are_listed_and_the_rest_counted():
    events = [Sag(1, 0.04, 0.7, every=0.1), Sag(110.02, 0.02, 0.3)]
    summary = Run(record(121, rate=800, events=events), 800).summary()
    assert (len(summary["events"]), summary["unlisted_events"]) == (1000, 200)
    assert min(event["residual"] for event in summary["events"]) < 0.5


@pytest.mark.parametrize("hertz", [45, 50, 60, 65])
def test_a_healthy_grid_has_no_event(hertz):
    options = {"harmonics": {3: 0.05, 5: 0.06, 7: 0.05}, "snr_db": 30, "wander": 0.5}
    grid = Grid(rate=1600, frequency=hertz, events=[Jump(5, 5, every=7)], seed=hertz, **options)
    assert Run(grid.read(120 * 1600), 1600).summary()["events"] == []


def test_recorded_mains_has_no_event():
    assert Run(*soundfile.read(shared("data/power/mains_400hz.wav"))).summary()["events"] == []


@pytest.mark.parametrize(
    ("name", "channels", "expected"),
    [
        ("generator_50hz", slice(3, 6), [("swell", "abc", 1.44, 1.5)]),
        (
            "fault_and_trip",
            slice(4, 7),
            [("sag", "abc", 0.47, 0), ("swell", "c", 1.0, 1.18), ("interruption", "abc", 1.13, 0)],
        ),
    ],
)
def test_recorded_faults(name, channels, expected):
    recorded = comtrade.load(str(shared(f"data/power/{name}.cfg")))
    rate = (len(recorded.time) - 1) / (recorded.time[-1] - recorded.time[0])
    run = Run(np.array(recorded.analog[channels], float).T, rate)
    assert listed(run, "kind", "phases", "start", "residual") == [
        (kind, phases, pytest.approx(start, abs=0.01), pytest.approx(residual, abs=0.02))
        for kind, phases, start, residual in expected
    ]
