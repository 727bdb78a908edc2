"""Gust alarms through `replay`, against counts made from the file alone."""

import numpy as np
import pandas as pd
import pytest

from tests.cli.calls import breeze, call, replay, write_wind
from tests.tasks.forecast.weather import DT, LAG, START, records

GUSTS = "--target", "gust", "--horizon", "30min", "--alarm-above"
ROWS = np.arange(300)


def write_logger(path, **columns):
    table = pd.DataFrame(columns)
    table.insert(0, "time", pd.to_datetime(START + DT * table.index, unit="s"))
    table.to_csv(path, index=False)
    return path


def events(entry, alarm="high"):
    """Each as its row and its status."""
    listed = entry["alarms"][alarm]["events"]
    return [(round((each["t"] - START) / DT), each["status"]) for each in listed]


def steady(path, storm=(), **changes):
    """6 m/s with gusts of 9, and 20 m/s more in the storm's rows."""
    speed = 6 + np.random.default_rng(0).normal(0, 0.2, len(ROWS)) + 20 * np.isin(ROWS, storm)
    columns = {"speed": speed, "gust": speed + 3, "direction": 240 + ROWS % 7}
    columns |= {name: change(columns[name]) for name, change in changes.items()}
    return write_logger(path / "mast.csv", **columns)


def from_row(row, value):
    return lambda values: np.where(row > ROWS, values, value)


@pytest.mark.parametrize(
    ("storm", "changes", "told"),
    [
        ([200], {}, [(200, "raised"), (201, "cleared")]),
        (ROWS[200:], {}, [(200, "raised")]),
        (ROWS[200:], {"direction": from_row(100, np.nan)}, [(200, "raised")]),
        (ROWS[200:], {"direction": from_row(100, 17)}, [(200, "raised")]),
        (ROWS[200:], {"speed": from_row(100, np.nan)}, [(200, "raised")]),
        ([], {"gust": from_row(200, 25)}, [(200, "raised")]),
    ],
)
def test_a_storm_raises_at_its_first_row_and_counts_as_a_miss(tmp_path, storm, changes, told):
    (entry,) = replay(steady(tmp_path, storm, **changes), *GUSTS, 20)
    assert events(entry) == [(events(entry)[0][0], "cleared"), *told]
    assert [entry["alarms"]["high"][key] for key in ("gusts", "misses")] == [1, 1]


def test_a_storm_needs_no_warming_up(tmp_path):
    assert events(*replay(steady(tmp_path, ROWS), *GUSTS, 20)) == [(0, "raised")]


def test_without_a_gust_the_mean_raises_a_gust_alarm_but_never_clears_it(tmp_path):
    (entry,) = replay(steady(tmp_path, ROWS[200:205], gust=from_row(200, np.nan)), *GUSTS, 20)
    assert events(entry)[1] == (200, "raised")
    assert "cleared" not in dict(events(entry)[1:]).values()


def test_a_reading_that_no_wind_gives_raises_nothing(tmp_path):
    wild = {name: lambda values: np.where(ROWS == 200, 150, values) for name in ("speed", "gust")}
    (entry,) = replay(steady(tmp_path, **wild), *GUSTS, 20)
    assert [status for _, status in events(entry)] == ["cleared"]


def test_a_sonics_lone_glitch_raises_nothing_and_a_squall_does_within_three_seconds(tmp_path):
    wind = breeze(2000)
    wind[500, 0], wind[1000:1040, 0] = 90, 30
    path = write_wind(tmp_path / "sonic.csv", wind)
    for words in ((), ("--target", "gust", "--horizon", "10s")):
        listed = replay(path, *words, "--alarm-above", 20)[0]["alarms"]["high"]["events"]
        raised = [each["time"][14:19] for each in listed if each["status"] == "raised"]
        assert "01:40" <= raised[0] <= "01:42"


def test_a_speed_alone_raises_each_of_two_alarms_with_a_unit(tmp_path):
    path = write_logger(tmp_path / "cup.csv", speed=4 + ROWS % 2 + 8 * (ROWS // 100))
    (entry,) = replay(path, "--alarm-above", 10, "--alarm-above", "38 knots")
    assert [events(entry, name)[-1] for name in entry["alarms"]] == [
        (100, "raised"),
        (200, "raised"),
    ]


def test_what_can_never_work_is_refused_and_a_rounded_horizon_says_so(tmp_path):
    path = write_logger(tmp_path / "cup.csv", speed=4 + ROWS % 3)
    assert "too slow to give a three-second one" in call("replay", path, *GUSTS, 20).err
    assert (
        "no component 3" in call("replay", path, *GUSTS, 20, "--set", "alarms.high.component=3").err
    )
    assert "25min is rounded to 20 min" in call("replay", path, "--horizon", "25min").out


def counted(gust, upper, limit):
    """Episodes, misses and the bound's coverage, from series on a ten-minute grid."""
    over = gust.index[gust > limit].to_series()
    starts = over[~(over.diff() <= pd.Timedelta("30min"))]
    raised = (gust > limit) | (upper > limit)
    warned = raised.rolling(3, min_periods=1).max().shift(fill_value=0) > 0
    peak = gust.rolling(3).max().shift(-3)
    return len(starts), int((~warned[starts]).sum()), (peak <= upper)[(peak + upper).notna()].mean()


def assert_counts(path, column, tmp_path, *words):
    (entry,) = replay(path, *words, *GUSTS, 20, "--out", tmp_path / "out.csv")
    gust = pd.read_csv(path, index_col=0, parse_dates=True)[column].tz_localize("UTC")
    upper = pd.read_csv(tmp_path / "out.csv", index_col="time", parse_dates=True)["upper"]
    gust = gust.asfreq("10min")
    episodes, misses, held = counted(gust, upper.reindex(gust.index), 20)
    assert [entry["alarms"]["high"][key] for key in ("gusts", "misses")] == [episodes, misses]
    assert 0 < misses < episodes
    assert 0.89 <= held <= 0.91
    assert entry["coverage"] == pytest.approx(held, abs=0.001)


def test_episodes_and_misses_equal_a_count_in_pandas(tmp_path):
    path = write_logger(tmp_path / "mast.csv", **records(40_000)[0].fields)
    assert_counts(path, "gust", tmp_path)


def test_the_table_of_triggers_is_what_each_alarm_would_have_done(tmp_path):
    path = write_logger(tmp_path / "mast.csv", **records(6000)[0].fields)
    keys = "alarms", "misses", "false_alarms", "median_lead", "hours_raised"
    words = *GUSTS, 20, "--levels", 20
    triggers = replay(path, *words)[0]["alarms"]["high"]["triggers"]
    rows = {(each["field"], each["above"]): each for each in triggers}
    chance = "--set", "alarms.high.field=probability", "--set", "alarms.high.above=0.2"
    for trigger, more in ((("upper", 20), ()), (("probability", 0.2), chance)):
        alarm = replay(path, *words, *more)[0]["alarms"]["high"]
        assert [alarm[key] for key in keys] == pytest.approx([rows[trigger][key] for key in keys])
    recent = pd.read_csv(path)["gust"].rolling(3, min_periods=1).max() > 16
    assert rows["recent peak", 16]["hours_raised"] == pytest.approx(recent[:-1].sum() / 6)
    assert rows["recent peak", 16]["alarms"] == (recent & ~recent.shift(fill_value=False)).sum()


def test_each_horizon_is_scored_between_from_and_to(tmp_path):
    path, out = write_logger(tmp_path / "mast.csv", **records(3000)[0].fields), tmp_path / "out.csv"
    replay(path, "--horizon", "10min,6h", "--out", out)
    speed, results = pd.read_csv(path)["speed"], pd.read_csv(out)
    (entry,) = replay(path, "--horizon", "10min,6h", "--from", "2024-05-21", "--to", "2024-05-28")
    for k, scores in enumerate(entry["horizons"]):
        error = (results[f"speed_{k}"].shift(scores["horizon"]) - speed)[7 * 144 : 14 * 144]
        assert (scores["mae"], scores["bias"]) == pytest.approx((error.abs().mean(), error.mean()))


def test_neighbours_gives_each_site_the_others(tmp_path):
    sites = dict(zip(("mast", "upwind"), records(4000), strict=True))
    paths = [
        write_logger(tmp_path / f"{name}.csv", site=name, speed=each.fields["speed"])
        for name, each in sites.items()
    ]
    pd.concat(map(pd.read_csv, paths)).to_csv(path := tmp_path / "sites.csv", index=False)
    words = path, "--by", "site", "--horizon", LAG
    alone, helped = (replay(*words, *more)[0] for more in ((), ["--neighbours"]))
    assert helped["speed_skill"] > alone["speed_skill"] + 0.2
    assert "missing_inputs" not in helped


@pytest.mark.parametrize("rows", [1, 2, 300])
@pytest.mark.parametrize("words", [(*GUSTS, 20), ("--horizon", "1h,6h", "--alarm-above", 20)])
def test_any_length_is_plotted(tmp_path, rows, words):
    fields = {name: values[:rows] for name, values in records(300)[0].fields.items()}
    path = write_logger(tmp_path / "mast.csv", **fields)
    replay(path, *words, "--rate", "10min", "--plot", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("name", "level", "told"),
    [
        ("gust-column", 12, [(0, "raised")]),
        ("storm-from-cold", 20, [(0, "raised")]),
        ("squall", 20, [(9, "cleared"), (200, "raised"), (203, "cleared")]),
        ("step", 20, [(9, "cleared"), (200, "raised")]),
        ("dead-vane", 20, [(9, "cleared"), (200, "raised")]),
    ],
)
def test_the_field_cases(recordings, name, level, told):
    assert events(*replay(recordings.parent / f"cases/gusts/{name}.csv", *GUSTS, level)) == told


def test_a_turning_wind_keeps_its_speed(recordings, tmp_path):
    path = recordings.parent / "cases/gusts/turning.csv"
    replay(path, "--horizon", "1h", "--out", tmp_path / "out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["speed"], 10.2, atol=0.21)


def test_a_real_masts_episodes_and_misses(recordings, tmp_path):
    columns = "--columns", "speed=Spd80mN,gust=Spd80mNMax,direction=Dir38mS"
    assert_counts(recordings / "stations/mast_10min.csv.gz", "Spd80mNMax", tmp_path, *columns)


def test_a_real_squall_raises_the_alarm(recordings):
    period = "--from", "2021-08-02T22:00", "--to", "2021-08-02T22:20"
    (entry,) = replay(
        recordings / "stations/lighthouse_10min.parquet", "--alarm-above", 15, *period
    )
    last = entry["alarms"]["high"]["events"][-1]
    assert (last["time"][:16], last["status"]) == ("2021-08-02T22:10", "raised")


@pytest.mark.parametrize("rows_a_day", [1, 48])
def test_a_logger_that_skips_each_night_has_every_event(tmp_path, rows_a_day):
    row = np.arange(144 * 40)
    speed = 5 + row % 7 / 10 + 15 * (row % 1440 == 144)
    table = pd.read_csv(write_logger(tmp_path / "mast.csv", speed=speed))
    table[(row % 144 < rows_a_day) | (row < 144)].to_csv(tmp_path / "mast.csv", index=False)
    out = tmp_path / "events.csv"
    replay(tmp_path / "mast.csv", "--alarm-above", 15, "--events", out)
    told = pd.read_csv(out)
    assert told["seq"].tolist() == list(range(len(told)))
    assert (told["status"] == "raised").sum() == 4
    assert told["status"].iloc[-1] == "cleared"


def test_a_storm_raises_though_the_vertical_component_is_missing(tmp_path):
    wind = breeze(2000)
    wind[1000:, 0], wind[1000:, 2] = 22, np.nan
    (entry,) = replay(write_wind(tmp_path / "sonic.csv", wind), "--alarm-above", 15)
    assert (events(entry)[-1][1], entry["alarms"]["high"]["gusts"]) == ("raised", 1)


def test_a_longer_horizon_never_has_the_lower_peak_and_each_has_its_time(tmp_path):
    path, out = write_logger(tmp_path / "mast.csv", **records(3000)[0].fields), tmp_path / "out.csv"
    replay(path, "--target", "gust", "--horizon", "1h,6h,10min", "--levels", 12, "--out", out)
    results = pd.read_csv(out)
    for name in ("forecast_{}", "upper_{}", "probability_{}_0"):
        assert np.nanmin(np.diff(results[[name.format(k) for k in (2, 0, 1)]])) >= 0
    assert results["valid_time_1"][0] == "2024-05-14T06:00:00.000000Z"
