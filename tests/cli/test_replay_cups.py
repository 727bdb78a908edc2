"""Cups that seize, rest or catch a short gust, through `replay`."""

import numpy as np
import pandas as pd
import pytest

from qstream import Flag
from tests.cli.calls import call, replay
from tests.tasks.forecast.weather import START, intermittent

LIMIT = 20
GUSTS = "--target", "gust", "--alarm-above", LIMIT


def played(tmp_path, speed, dt, *words, **columns):
    """The alarm's states by row, and the results."""
    times = pd.to_datetime(START + dt * np.arange(len(speed)), unit="s")
    path, out = tmp_path / "cup.csv", tmp_path / "out.csv"
    pd.DataFrame({"time": times, "speed": speed, **columns}).to_csv(path, index=False)
    (entry,) = replay(path, *GUSTS, "--horizon", f"{max(60, 3 * dt)}s", "--out", out, *words)
    events = entry["alarms"]["high"]["events"]
    return {round((each["t"] - START) / dt): each["status"] for each in events}, pd.read_csv(out)


def blowing(mean, rows, seed=0):
    return (mean * np.exp(np.random.default_rng(seed).normal(0, 0.04, rows))).round(1)


@pytest.mark.parametrize("dt", [0.25, 1, 600])
@pytest.mark.parametrize("run_down", [[], [6.0]])
def test_a_cup_that_seizes_in_a_storm_gives_no_all_clear(tmp_path, dt, run_down):
    calms = np.tile([0.4, 0.7, 0.3, 0, 0, 0, 0, 0.2], 20)
    rising = blowing(np.linspace(1, 26, 300), 300)
    speed = np.concatenate([calms, rising, run_down, np.zeros(2000)])
    states, results = played(tmp_path, speed, dt, **{"gust": 1.3 * speed} if dt > 3 else {})
    assert list(states.values())[-2:] == ["raised", "unknown"]
    assert (results["flag"][-2000:] & Flag.STUCK).all()


@pytest.mark.parametrize("dt", [1, 600])
@pytest.mark.parametrize("readings", [[0.8], [0, 0.1, 0.2], [0] * 5 + [0.7, 0.9], [0] * 9 + [2, 3]])
def test_nor_does_one_that_then_twitches(tmp_path, dt, readings):
    speed = np.concatenate([blowing(26, 300), np.resize(readings, 900), blowing(4, 200)])
    states, results = played(tmp_path, speed, dt, **{"gust": 1.1 * speed} if dt > 3 else {})
    assert [state for row, state in states.items() if row < 1200] == ["raised", "unknown"]
    assert list(states.values())[-1] == "cleared"
    assert not results["flag"][-100:].any()


@pytest.mark.parametrize("dt", [1, 600])
def test_a_wind_that_dies_away_is_a_calm(tmp_path, dt):
    calms = np.tile([0.4, 0.7, 0.3, 0, 0, 0, 0, 0.2], 20)
    storm = blowing(26 * np.sin(np.linspace(0.02, 3.12, 600)), 600)
    speed = np.concatenate([calms, storm, np.zeros(500)])
    states, results = played(tmp_path, speed, dt, **{"gust": 1.3 * speed} if dt > 3 else {})
    assert "unknown" not in states.values()
    assert list(states.values())[-1] == "cleared"
    assert not results["flag"][-500:].any()


def test_a_cup_that_rests_at_its_offset_is_in_a_calm(tmp_path):
    fields = intermittent(6000).fields
    states, _ = played(tmp_path, fields["speed"], 600, gust=fields["gust"])
    assert (fields["speed"] == fields["speed"].min()).mean() > 0.2
    assert "unknown" not in [state for row, state in states.items() if row > 500]


@pytest.mark.parametrize("own_gust", [False, True])
def test_results_hold_the_gust_that_raised_the_alarm(tmp_path, own_gust):
    speed = blowing(9, 600)
    gust = speed + 1 if own_gust else speed
    gust[300:303] = 24, 27, 25
    states, results = played(tmp_path, speed, 1, **{"gust": gust} if own_gust else {})
    assert states[300] == "raised"
    assert (results["flag"][300:303] == Flag.SPIKE).all()
    assert results["gust"][300:303].tolist() == [24, 27, 25]
    assert results["speed"].notna().all()
    np.testing.assert_array_equal(results["peak"], results["gust"].rolling(60, min_periods=1).max())
    assert results["forecast"].max() < 15


def test_the_table_has_the_alarm_as_it_is_set_and_the_hours_that_it_was_unknown(tmp_path):
    speed = blowing(np.where(np.arange(3000) % 40 == 30, 17, 8), 3000)
    table = pd.DataFrame({"speed": speed, "gust": 1.4 * speed})
    table.insert(0, "time", pd.to_datetime(START + 600 * table.index, unit="s"))
    table.drop(range(1000, 1600)).to_csv(path := tmp_path / "mast.csv", index=False)
    words = path, *GUSTS, "--horizon", "30min", "--set", "alarms.high.clear_hold=8h"
    alarm = replay(*words)[0]["alarms"]["high"]
    lasted = pd.DataFrame(alarm["events"]).assign(hours=lambda e: e["t"].diff().shift(-1) / 3600)
    warming_up = (lasted["t"][0] - START) / 3600
    assert alarm["hours_unknown"] == pytest.approx(
        warming_up + lasted.groupby("status")["hours"].sum()["unknown"]
    )
    assert alarm["hours_unknown"] > 99

    rows = {(each["field"], each["above"]): each for each in alarm["triggers"]}
    assert alarm["alarms"] < rows["upper", LIMIT]["alarms"]
    assert rows["upper", 0.7 * LIMIT]["hours_raised"] < 500 - alarm["hours_unknown"]
    lines = call("replay", *words).out.splitlines()
    (own,) = (line.split() for line in lines if line.strip().startswith("this alarm"))
    assert (own[6], own[-1]) == (str(alarm["alarms"]), f"{alarm['hours_raised']:,.2f}")


def test_a_trigger_gets_no_lead_on_the_gust_that_set_it_off(tmp_path):
    speed = blowing(np.where(np.arange(1000) % 5, 12, 17), 1000)
    table = pd.DataFrame({"speed": speed, "gust": 1.4 * speed})
    table.insert(0, "time", pd.to_datetime(START + 600 * table.index, unit="s"))
    table.to_csv(path := tmp_path / "mast.csv", index=False)
    triggers = replay(path, *GUSTS, "--horizon", "30min")[0]["alarms"]["high"]["triggers"]
    leads = {each["above"]: each["median_lead"] for each in triggers if each["field"] != "upper"}
    assert leads[LIMIT] == 0
    assert leads[0.7 * LIMIT] > 3600


def test_the_field_cases(recordings, tmp_path):
    cups, out = recordings.parent / "cases/cups", tmp_path / "out.csv"
    words = "--target", "gust", "--horizon", "60s", "--alarm-above", "40 knots", "--out", out
    (entry,) = replay(cups / "seized-after-calm.csv", *words)
    assert [each["status"] for each in entry["alarms"]["high"]["events"]][-1] == "unknown"
    replay(cups / "short-gust.csv", *words)
    assert pd.read_csv(out)[["speed", "gust", "peak"]].max().tolist() == [27, 27, 27]
