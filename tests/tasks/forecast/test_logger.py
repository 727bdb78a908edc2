"""The forecaster on a logger's means, scored apart from its own figures."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qstream
from qstream import Flag, InputError
from testbed import stations
from tests.tasks.forecast.weather import DT, LAG, START, intermittent, records

MAST, UPWIND = records(20_000)
SPEED = MAST.fields["speed"]


def skills(record=MAST, neighbours={}, horizons=(1, 6, 36), span="second half"):  # noqa: B006
    return np.array([each[span] for each in stations.speed_figures(record, neighbours, horizons)])


def with_fields(record=MAST, **fields):
    return record._replace(fields=record.fields | fields)


def test_the_time_of_day_is_used():
    untimed = qstream.forecast(MAST.fields, 36).speed  # With no rate, there is no clock.
    rows = stations.second_half(MAST, SPEED)
    assert skills()[2] > stations.skill(SPEED, untimed, 36, rows) + 0.05


def test_a_station_upwind_helps_and_eight_useless_ones_do_not_harm():
    alone = skills(horizons=(LAG,))
    assert skills(MAST, {"upwind": UPWIND}, (LAG,)) > alone + 0.3
    assert skills(MAST, stations.useless(MAST, 8), (LAG,)) > alone - 0.015


@pytest.mark.parametrize("name", ["gust", "direction", "deviation"])
@pytest.mark.parametrize("fault", ["missing", "noise", "stuck"])
def test_an_input_that_is_missing_or_useless_does_next_to_no_harm(name, fault):
    noise = np.random.default_rng(1).uniform(0, 100, len(SPEED))
    values = {"missing": np.nan * noise, "noise": noise, "stuck": 0 * noise + 5}[fault]
    bare = MAST._replace(fields={"speed": SPEED})
    assert_allclose(skills(with_fields(bare, **{name: values})), skills(bare), atol=0.015)


def test_an_input_that_wakes_after_a_long_rest_makes_no_burst():
    resting = np.where(np.arange(len(SPEED)) < 3000, 5 + 1e-13 * SPEED, UPWIND.fields["speed"])
    speed = stations.run(MAST, {"upwind": with_fields(UPWIND, speed=resting)}, horizon=6)["speed"]
    assert speed.max() < 2 * SPEED.max()


@pytest.mark.parametrize("seed", range(5))
def test_a_first_month_is_no_worse_than_persistence(seed):
    assert min(skills(records(4400, seed)[0], span="first month")) > -0.01


@pytest.mark.parametrize("rest", [0, 0.37])
def test_the_screen_costs_no_skill_on_calms_and_sudden_winds(rest):
    record = intermittent(12_000, rest=rest)
    speed = record.fields["speed"]
    rows = stations.second_half(record, speed)
    screened, bare = (stations.run(record, horizon=[1, 36], screen=s) for s in (True, False))
    for k, horizon in enumerate((1, 36)):
        ours, best = (
            stations.skill(speed, r["speed"][:, k], horizon, rows) for r in (screened, bare)
        )
        assert ours > best - 0.003


def test_it_is_causal():
    later = np.where(np.arange(len(SPEED)) < 9000, 1.0, 0.5)
    other = with_fields(speed=SPEED * later, gust=MAST.fields["gust"] * later)
    upwind = with_fields(UPWIND, speed=UPWIND.fields["speed"] * later)
    first, second = (
        stations.run(own, {"upwind": side}, horizon=[1, 36], levels=12)
        for own, side in ((MAST, UPWIND), (other, upwind))
    )
    for name in first:
        assert_array_equal(first[name][:9000], second[name][:9000])


def test_results_do_not_depend_on_the_unit():
    small = with_fields(speed=SPEED / 1024, gust=MAST.fields["gust"] / 1024)
    usual = stations.run(MAST, horizon=6, levels=12)
    scaled = stations.run(small, horizon=6, levels=12 / 1024)
    for name, unit in (("speed", 1024), ("speed_upper", 1024), ("probability", 1)):
        assert_allclose(scaled[name] * unit, usual[name], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("target", ["wind", "gust"])
def test_nor_on_how_the_stream_is_cut(target):
    settings = {"target": target, "horizon": ["10min", "8h"], "levels": [10, 15]}
    whole = stations.run(records(1500)[0], **settings)
    fields, pipeline = (
        records(1500)[0].fields,
        qstream.Pipeline({"a": {"task": "forecast", **settings}}),
    )
    edges = np.unique([0, 1, 2, *np.random.default_rng(0).integers(1500, size=60), 1500])
    pieces = [
        pipeline.run({k: v[a:b] for k, v in fields.items()}, t=START + DT * a, dt=DT)["a/stream"]
        for a, b in itertools.pairwise(edges)
    ]
    for name, values in whole.items():
        assert_array_equal(np.concatenate([each.fields[name] for each in pieces]), values)


def assert_honest(figures):
    assert figures["calibration"] < 0.03
    assert 0.88 <= figures["least held"] <= figures["most held"] <= 0.92


def test_probabilities_and_bounds_hold_in_light_wind_and_in_strong():
    assert_honest(stations.gust_figures(records(60_000)[0]))


def test_the_speed_is_never_negative_in_a_calm():
    calm = MAST._replace(fields={"speed": np.maximum(SPEED - 6, 0)})
    assert stations.run(calm, horizon=[1, 36])["speed_lower"].min() == 0


@pytest.mark.parametrize("reading", [np.nan, 200.0])
def test_a_dead_or_stuck_vane_is_flagged_and_costs_only_the_direction(reading):
    direction = np.where(np.arange(len(SPEED)) < 5000, MAST.fields["direction"], reading)
    results = stations.run(with_fields(direction=direction), horizon=6)
    assert set(results["flag"][5100:]) == {Flag.BAD_VANE}
    assert np.isnan(results["direction"][5100:]).all()
    assert all(skills(with_fields(direction=direction)) > skills() - 0.015)


def test_a_gust_target_is_refused_where_means_are_all_there_is():
    with pytest.raises(InputError, match="too slow to give a three-second one"):
        qstream.forecast({"speed": SPEED}, "30min", target="gust", rate="10min")


def test_a_gust_that_comes_once_an_hour_is_still_bounded():
    gust = np.where(np.arange(len(SPEED)) % 6, np.nan, MAST.fields["gust"])
    upper = stations.run(with_fields(gust=gust), target="gust", horizon="1h")["upper"]
    peak = np.fmax.reduce([stations.later(gust, k + 1) for k in range(6)])
    assert np.mean((peak <= upper)[1000:-6]) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    ("read", "targets"),
    [(stations.read_mast, (0.085, 0.165, 0.276)), (stations.read_lighthouse, (0.02, 0.08, 0.25))],
)
def test_real_stations(recordings, read, targets):
    record = read(recordings)
    figures = list(stations.speed_figures(record, {}, stations.HORIZONS))
    assert all(np.array([each["second half"] for each in figures]) >= targets)
    assert min(each["first month"] for each in figures) >= -0.01
    assert figures[2]["whole"] >= 0.16
    speed, forecast = record.fields["speed"], stations.run(record, horizon="6h")["speed"]
    both = np.isfinite(speed + stations.later(speed, 36))
    assert forecast[both].mean() == pytest.approx(stations.later(speed, 36)[both].mean(), rel=0.03)


def test_real_airports_gain_from_each_other(recordings):
    airports = stations.read_airports(recordings)
    for name, own in airports.items():
        others = {other: each for other, each in airports.items() if other != name}
        assert skills(own, others, (1,)) >= 0.21
        assert skills(own, others | stations.useless(own, 8), (1,)) >= 0.21 - 0.015


def test_a_real_masts_gusts(recordings):
    figures = stations.gust_figures(stations.read_mast(recordings))
    assert figures["brier"] <= 0.016
    assert figures["pinball"] <= 0.241
    assert_honest(figures)
