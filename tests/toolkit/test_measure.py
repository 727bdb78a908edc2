"""The small task that shows alarms the measured values of any frame."""

import itertools

import numpy as np
import pytest

from qstream import Frame
from qstream.core.settings import Limits
from qstream.daemon.compiling import rehearse
from qstream.engine.bank import Bank
from qstream.engine.router import Router
from qstream.tasks.forecast import Forecast
from qstream.tasks.frequency import Frequency
from sensors.grid import Jump, Sag
from tests.tasks.frequency.stage import RATE, Run, record


def columns(task, frames):
    """All of a task's outputs, published or not, and their times."""
    router = Router({"a": task}, live=False)
    rows = [each.in_full for frame in frames for each in router.process([frame], 0.0).rows()]
    (group,) = router.groups.values()
    assert (group.failure, group.refusal) == (None, None)
    found = {name: np.concatenate([each.fields[name] for each in rows]) for name in rows[0].fields}
    return found | {"t": np.concatenate([each.times() for each in rows])}


def pieces(fields, dt, random, lost=0.0):
    whole = Frame("s", fields, 0, 0.0, dt)
    edges = np.unique([0, *random.integers(len(whole), size=30), len(whole)]).tolist()
    return [whole.cut(*ends) for ends in itertools.pairwise(edges) if random.random() >= lost]


@pytest.mark.parametrize("dt", [0.01, 0.25, 1.0, 600.0])
@pytest.mark.parametrize("target", ["wind", "gust"])
@pytest.mark.parametrize(
    "shapes",
    [
        {"wind": (3,), "gust": ()},
        {"wind": (), "gust": ()},
        {"wind": (3, 2), "gust": (3,)},
        {"speed": (), "gust": (), "direction": ()},
        {"gust": ()},
    ],
)
def test_the_wind_is_measured_as_the_forecaster_measures_it(shapes, target, dt):
    random = np.random.default_rng(0)
    fields = {
        name: random.choice([1, np.nan, 30, -1], (900, *shape), p=[0.91, 0.03, 0.03, 0.03])
        * random.uniform(5, 9, (900, *shape))
        for name, shape in shapes.items()
    }
    task = Forecast(target=target, horizon=[2, 5], levels=[7, 9])
    frames = pieces(fields, dt, random, lost=0.2)
    small, whole = columns(task.measure(), frames), columns(task, frames)
    assert np.isfinite(small["measured_speed"]).mean() > 0.5
    for name in ("measured_speed", "measured_gust", "passed"):
        np.testing.assert_allclose(small[name], whole[name], 1e-12, err_msg=name)


def test_wind_is_measured_in_frames_that_the_forecaster_refuses():
    task = Forecast(target="gust", horizon="60s").measure()
    for dt in (None, 600.0):
        found = columns(task, [Frame("s", {"speed": np.array([4.0, 31.0])}, 0, dt=dt)])
        assert found["measured_gust"].tolist() == [4, 31]


@pytest.mark.parametrize("rate", [400, RATE])
@pytest.mark.parametrize("hertz", [50, 60])
def test_a_sag_is_measured_at_its_depth_however_the_frames_are_cut(hertz, rate):
    sag = Sag(0.5, 0.1, 0.5, (1,))
    fields = {"voltage": record(frequency=hertz, rate=rate, unbalance=0, events=[sag])}
    task = Frequency(reports=1000).measure()
    found = columns(task, [Frame("s", fields, 0, 0.0, 1 / rate)])
    np.testing.assert_equal(
        columns(task, pieces(fields, 1 / rate, np.random.default_rng(0)))["lowest_rms"],
        found["lowest_rms"],
    )
    t, rms = found["t"], found["lowest_rms"]
    assert t[0] < 0.04
    np.testing.assert_allclose(rms[:, [0, 2]], 230, rtol=0.04)
    np.testing.assert_allclose(rms[(t > 0.525) & (t < 0.6), 1], 115, rtol=0.04)
    np.testing.assert_allclose(found["mean_rms"], rms.mean(axis=1))


@pytest.mark.parametrize("hertz", [35, 80, 400])
def test_a_frequency_outside_the_band_is_measured(hertz):
    frame = Frame("s", {"voltage": record(frequency=hertz)}, 0, 0.0, 1 / RATE)
    found = columns(Frequency().measure(), [frame])
    np.testing.assert_allclose(found["coarse_hz"][found["t"] > 0.15], hertz, rtol=0.03)


@pytest.mark.parametrize("phases", [1, 3])
def test_no_fault_passes_for_a_frequency_outside_the_band(phases):
    starts = np.arange(0.2, 9.5, 0.2013)
    kinds = itertools.cycle(
        [lambda t: Jump(t, 170), lambda t: Sag(t, 0.03, 0), lambda t: Jump(t, -60)]
    )
    voltage = record(10, events=[kind(t) for kind, t in zip(kinds, starts, strict=False)])
    frame = Frame("s", {"voltage": voltage[:, :phases].copy()}, 0, 0.0, 1 / RATE)
    assert np.isnan(columns(Frequency().measure(), [frame])["coarse_hz"]).all()


def test_one_meter_of_a_ring_is_measured_alone():
    voltage = np.stack([np.full((RATE, 3), np.nan), record(unbalance=0)], axis=1)
    found = columns(Frequency().measure(), [Frame("s", {"voltage": voltage}, 0, 0.0, 1 / RATE)])
    assert np.isnan(found["highest_rms"][:, 0]).all()
    np.testing.assert_allclose(found["highest_rms"][:, 1], 230, rtol=0.02)


@pytest.mark.parametrize(("component", "state"), [(0, 0), (1, 1), (None, 1)])
def test_a_late_sag_raises_only_the_alarm_on_its_own_phase(component, state):
    voltage, tenth = record(events=[Sag(0.5, 0.1, 0.5, (1,))]), RATE // 10
    run = Run(voltage[: 5 * tenth], alarms={"low": {"below": "207 V", "component": component}})
    run.feed(voltage[6 * tenth :], seq=6 * tenth).feed(
        voltage[5 * tenth : 6 * tenth], seq=5 * tenth
    )
    assert run.states("low")[-1][0] == state


def test_a_rehearsal_runs_the_measure_that_an_alarm_needs(monkeypatch):
    ran = []
    monkeypatch.setattr(
        Bank, "run", lambda *given, run=Bank.run: (ran.append(given[0].task), run(*given))[1]
    )
    for task in (
        Forecast(ring=["a", "b"], alarms={"x": {"above": 9}}),
        Frequency(alarms={"x": {"below": 49}}),
    ):
        rehearse("a", task, Limits())
        assert task.measure() in ran
