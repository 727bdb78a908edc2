"""What a forecast keeps through restarts, edits and late frames, and what its gauges say of it."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qstream import Frame
from qstream.cli import feeds
from qstream.cli.live.showcase import STAGES
from qstream.engine.router import Router
from qstream.formats import checkpoint
from qstream.tasks import read_task
from sensors.squall import Squalls
from testbed import forecast as benchmark
from testbed.load import gusty_wind
from tests.tasks.forecast.weather import DT, START, records

WIND = {"wind": gusty_wind(6000)}
MAST, UPWIND = (each.fields for each in records(6000))


class Stage:
    def __init__(self, saved=None, **keys):
        task = read_task({"task": "forecast", "streams": "mast"} | keys)
        self.router = Router({"a": task}, load=lambda _: saved and checkpoint.decode(saved))

    def run(self, fields, start=0, stop=None, dt=0.05, stream="mast"):
        cut = {name: values[start:stop] for name, values in fields.items()}
        frames = list(self.router.process([Frame(stream, cut, start, START + start * dt, dt)], 0.0))
        return frames[0].fields if frames else None

    @property
    def group(self):
        return self.router.groups["a", "mast"]

    def saved(self):
        return checkpoint.encode(self.group.snapshot())

    def gauges(self):
        self.group.refresh_slow_gauges()
        return {each.name: each.value for each in self.group.gauges()}


def edited(fields, dt, before, after):
    """The last rows' results after an edit, and with none."""
    first = Stage(**before)
    first.run(fields, 0, 5000, dt)
    return Stage(first.saved(), **before | after).run(fields, 5000, dt=dt), first.run(
        fields, 5000, dt=dt
    )


CASES = {"sonic": (WIND, 0.05), "logger": (MAST, DT)}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("target", ["wind", "gust"])
@pytest.mark.parametrize("filter", ["default", "mean", "qlms", "increments-qlms"])
def test_a_restart_changes_no_result(case, target, filter):
    settings = {"target": target, "filter": filter, "horizon": [3, 70], "levels": [6, 12]}
    resumed, unbroken = edited(*CASES[case], settings, {})
    for name, values in unbroken.items():
        assert_array_equal(resumed[name], values, name)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("edit", [{"north_offset": 20}, {"coverage": 0.5}, {"levels": 9}])
def test_an_edit_keeps_what_was_learned(case, edit):
    resumed, unbroken = edited(*CASES[case], {"horizon": 6}, edit)
    assert_array_equal(resumed["forecast"], unbroken["forecast"])
    assert_array_equal(resumed["speed"], unbroken["speed"])
    turned = (unbroken["direction"] + edit.get("north_offset", 0)) % 360
    assert_allclose(resumed["direction"], turned)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("target", ["wind", "gust"])
def test_so_does_another_horizon_or_a_first_level(case, target):
    edit = {"horizon": [20, 6], "levels": 9}
    resumed, unbroken = edited(*CASES[case], {"horizon": 6, "target": target}, edit)
    assert_array_equal(resumed["forecast"][:, 1], unbroken["forecast"])
    assert np.isfinite(resumed["probability"][100:]).all()


def test_and_another_step_size():
    before = {"filter": {"type": "qlms", "mu": 2e-5}}
    resumed, unbroken = edited(WIND, 0.05, before, {"filter": {"type": "qlms", "mu": 1e-12}})
    assert_allclose(resumed["forecast"][0], unbroken["forecast"][0], atol=0.1)


def test_a_new_neighbour_starts_at_zero_and_comes_to_help():
    first = Stage(horizon=3)
    first.run(MAST, 0, 2000, DT)
    second = Stage(first.saved(), horizon=3, inputs=["upwind"])
    second.run(UPWIND, 2000, dt=DT, stream="upwind")
    helped, alone = (each.run(MAST, 2000, dt=DT)["speed"] for each in (second, first))
    assert helped[0] == pytest.approx(alone[0])
    errors = [np.mean((each[:-3] - MAST["speed"][2003:])[1000:] ** 2) for each in (helped, alone)]
    assert errors[0] < 0.8 * errors[1]


@pytest.mark.parametrize(
    ("settings", "most"),
    [({"target": "gust", "horizon": "60s"}, 485e3 / 4), ({"horizon": "1h"}, 28e6 / 4)],
)
def test_a_checkpoint_is_a_quarter_of_the_first_releases(settings, most):
    stage = Stage(**settings)
    wind = {"wind": gusty_wind(150_000 if most > 1e6 else 6000)}
    for start in range(0, len(wind["wind"]), 200):
        stage.run(wind, start, start + 200)
    assert len(stage.saved()) <= most


def test_swapped_neighbours_cost_no_more_than_lost_samples():
    wind, swapped = WIND["wind"], np.arange(50, 5950, 100)
    order = np.arange(len(wind))
    order[swapped], order[swapped + 1] = swapped + 1, swapped
    skills = []
    for rows in (order, np.setdiff1d(order, swapped), np.sort(order)):
        frames = [Frame("mast", {"wind": wind[n : n + 1]}, int(n)) for n in rows]
        forecast = np.full_like(wind, np.nan)
        for each in Stage(horizon=200).router.process(frames, 0.0):
            forecast[each.seq : each.seq + len(each)] = each.fields["forecast"]
        skills.append(benchmark.skill(wind, forecast, 200, np.isin(range(len(wind)), swapped)))
    assert skills[0] == skills[1] == pytest.approx(skills[2], abs=0.005)


@pytest.fixture(scope="module")
def demo_wind():
    frames = (each for each in feeds.wind(rate=100, points=16).frames())
    blocks = itertools.takewhile(lambda frame: frame.seq < 3000, frames)
    return {"wind": np.concatenate([frame.fields["wind"] for frame in blocks])}


@pytest.mark.parametrize("name", ["forecast", "qlms", "aqlms"])
def test_the_demos_msd_is_below_0_db_and_rises_when_the_weights_are_disturbed(demo_wind, name):
    stage = Stage(**STAGES[name] | {"streams": "mast"})
    stage.run(demo_wind, dt=0.01)
    settled, weights = stage.gauges(), stage.group.stream().state.filters.weights
    weights += np.random.default_rng(0).normal(0, 1, weights.shape)
    disturbed = stage.gauges()
    assert settled["msd"] < 1
    assert disturbed["msd"] > 4 * settled["msd"]
    assert disturbed["excess_mse"] > 4 * settled["excess_mse"]


@pytest.mark.parametrize("name", ["forecast", "qlms", "aqlms"])
def test_the_demos_forecasts_beat_persistence_within_ten_seconds(demo_wind, name):
    stage = Stage(**STAGES[name] | {"streams": "mast"})
    stage.run(demo_wind, 0, 1000, dt=0.01)
    assert stage.gauges()["forecast_skill"] > 0.3


def test_the_demos_gust_stage_stays_below_0_db_through_its_squalls():
    stage, wind = Stage(**STAGES["gusts"] | {"streams": "mast"}), Squalls(10).read(20_000)
    stage.run({"wind": wind}, 0, 6850, dt=0.1)
    for start in range(6850, len(wind), 150):
        stage.run({"wind": wind}, start, start + 150, dt=0.1)
        assert stage.gauges()["msd"] < 1
        assert start > 7450 or stage.gauges()["forecast_skill"] > 0


@pytest.mark.parametrize("target", ["wind", "gust"])
def test_gauges_give_the_newest_measurements_and_forecasts(target):
    stage = Stage(target=target, horizon="30min", levels=9)
    last = {name: values[-1] for name, values in stage.run(MAST, dt=DT).items()}
    forecast, upper = ("forecast", "upper") if target == "gust" else ("speed", "speed_upper")
    expected = {
        "wind_speed_meters_per_second": MAST["speed"][-1],
        "wind_gust_meters_per_second": MAST["gust"][-1],
        "wind_direction_degrees": MAST["direction"][-1],
        "forecast_speed_meters_per_second": last[forecast],
        "forecast_upper_meters_per_second": last[upper],
        "forecast_probability_ratio": last["probability"][0],
    }
    gauges = stage.gauges()
    assert {name: gauges[name] for name in expected} == pytest.approx(expected)


def test_other_axes_keep_a_sonics_learning_and_end_a_vanes(caplog):
    resumed, unbroken = edited(*CASES["sonic"], {}, {"axes": "north-west"})
    assert_array_equal(resumed["forecast"], unbroken["forecast"])
    edited(*CASES["logger"], {}, {"axes": "north-west"})
    assert "starts afresh" in caplog.text
