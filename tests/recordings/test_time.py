"""Stamps, rates, gaps, restarts, and several files as one stream."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qstream.core.errors import InputError
from testbed.writers import T0, stamp, table, toa5, wind

MIDNIGHT = T0 + 14 * 3600


def assert_times(reading, expected, slack=1e-6):
    assert_allclose(reading.times, expected, rtol=0, atol=slack)


def under(heading, cells):
    return [f"{heading},u,v,w", *(f"{cell},{at}.5,2,3" for at, cell in enumerate(cells))]


def records(numbers, seconds=None):
    pairs = zip(numbers, numbers if seconds is None else seconds, strict=True)
    return toa5([(stamp(t), number, t / 100, 1, 0) for number, t in pairs])


def test_fractions_of_any_length(read, save):
    stamps = [f"2024-03-15 10:00:0{end}" for end in ("0.95", "1", "1.05", "1.1")]
    reading = read(save(under("time", stamps)))
    assert_times(reading, T0 + np.array([0.95, 1, 1.05, 1.1]))
    assert (reading.dt, reading.gaps) == (0.05, [])


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("time", ["2024-03-15 23:59:00", "2024-03-15 24:00:00", "2024-03-16 00:01:00"]),
        ("time", ["2024-03-15 23:59:00", "2024-03-16", "2024-03-16 00:01:00"]),
        ("time", ["3/15/2024 11:59 PM", "3/16/2024 12:00 AM", "3/16/2024 12:01 AM"]),
        ("time", ["15.03.24 23:59", "15.03.24 24:00", "16.03.24 0:01"]),
        ("time", ["15-Mar-2024 23:59", "16-Mar-2024", "16-Mar-2024 00:01"]),
        ("time", ["2024-03-16T00:59+01:00", "2024-03-16T00:00Z", "2024-03-15T19:01-0500"]),
        ("TIMESTAMP", ["202403152359", "202403152400", "202403160001"]),
        ("date,time", ["2024-03-15,23:59", "2024-03-15,24:00", "2024-03-16,00:01"]),
        ("date,time", ["2024-03-15,2359", "2024-03-15,2400", "2024-03-16,1"]),
        ("date,time", ["20240315,235900", "20240316,000000", "20240316,000100"]),
        ("year,doy,hhmm", ["2024,75,2359", "2024,75,2400", "2024,76,1"]),
        ("YY,MM,DD,hh,mm", ["24,3,15,23,59", "24,3,15,24,0", "24,3,16,0,1"]),
        ("time", [f"{MIDNIGHT + step:.0f}" for step in (-60, 0, 60)]),
        ("timestamp", [f"{MIDNIGHT + step:.0f}000" for step in (-60, 0, 60)]),
        ("date", ["45366.9993055556", "45367", "45367.0006944444"]),
    ],
)
def test_time_runs_evenly_through_midnight(read, save, heading, cells):
    reading = read(save(under(heading, cells)))
    assert_times(reading, MIDNIGHT + np.array([-60, 0, 60]))
    assert (reading.dt, reading.gaps) == (60, [])


def test_a_time_of_day_with_no_date_goes_on_past_midnight(read, save):
    reading = read(save(under("time", ["23:59:58", "23:59:59", "00:00:00", "00:00:01"])))
    assert_times(reading, 86398 + np.arange(4))


@pytest.mark.parametrize("start", ["2024-03-30 22:00Z", "2024-10-26 22:00Z"])
@pytest.mark.parametrize("minutes", [10, 60])
def test_a_wall_clock_runs_evenly_across_a_change_of_daylight_saving(read, save, start, minutes):
    moments = [datetime.fromisoformat(start) + timedelta(minutes=minutes * n) for n in range(40)]
    wall = [f"{moment.astimezone(ZoneInfo('Europe/Oslo')):%F %T}" for moment in moments]
    reading = read(save(under("time", wall)), timezone="Europe/Oslo")
    assert_times(reading, [moment.timestamp() for moment in moments])
    assert (reading.gaps, set(reading.runs)) == ([], {0})
    assert "Europe/Oslo" in reading.assumed


def test_stamps_with_no_zone_are_utc_and_that_is_said(read, save):
    path = save(table(range(5)))
    assert read(path).times[0] == T0
    assert "UTC (no zone is stated: see --timezone)" in read(path).assumed
    assert read(path, timezone="+01:00").times[0] == T0 - 3600
    with pytest.raises(InputError, match="Europe/Olso"):
        read(path, timezone="Europe/Olso")


def test_a_stated_zone_wins(read, save):
    path = save(under("time", ["2024-03-15T10:00:00Z", "2024-03-15T10:00:01Z"]))
    assert read(path, timezone="Asia/Tokyo").times[0] == T0


@pytest.mark.parametrize(("heading", "hours"), [("Time_UTC", 0), ('"Date Time, GMT-05:00"', 5)])
def test_a_zone_in_the_heading_wins(read, save, heading, hours):
    path = save(under(heading, ["2024-03-15 10:00:00", "2024-03-15 10:00:01"]))
    assert read(path, timezone="Asia/Tokyo").times[0] == T0 + 3600 * hours


@pytest.mark.parametrize(
    "cells", [["03/04/2024 10:00", "03/04/2024 10:01"], ["03/04/2024", "04/04/2024", "05/04/2024"]]
)
def test_a_date_that_reads_two_ways_is_not_guessed(read, save, cells):
    path = save(under("time", cells))
    with pytest.raises(InputError, match=r"'03/04/2024'.*--dates dmy or --dates mdy"):
        read(path)
    assert datetime.fromtimestamp(read(path, dates="dmy").times[0], UTC).month == 4
    assert datetime.fromtimestamp(read(path, dates="mdy").times[0], UTC).month == 3


def test_the_next_day_settles_the_order_of_a_date(read, save):
    cells = ["03/04/2024 23:58", "03/04/2024 23:59", "04/04/2024 00:00", "04/04/2024 00:01"]
    reading = read(save(under("time", cells)))
    assert (reading.gaps, reading.dt) == ([], 60)
    assert "dates as dmy" in reading.assumed


def test_a_time_that_cannot_be_read_is_named(read, save):
    with pytest.raises(InputError, match=r"'teatime'.*'time'"):
        read(save(under("time", ["teatime", "dusk"])))


def test_a_unit_of_time_in_another_encoding_is_not_taken_for_seconds(read, save):
    path = save("time (µs),u,v,w\n0,1,2,3\n500,2,3,4\n".encode("cp1252"))
    with pytest.raises(InputError, match="--encoding"):
        read(path)
    assert read(path, encoding="cp1252").dt == 0.0005


def test_a_rate_that_is_given_wins(read, save):
    assert read(save(table(range(5))), rate=4).dt == 0.25


@pytest.mark.parametrize("size", [300, 2**20])
def test_lost_rows_are_gaps_of_their_true_length(read, save, block_bytes, size):
    block_bytes(size)
    kept = np.delete(np.arange(200), [17, 50, 51, 52, *range(100, 160)])
    reading = read(save(table(kept / 20)))
    assert_array_equal(reading.seq, kept)
    assert reading.dt == 0.05


@pytest.mark.parametrize("seed", range(4))
def test_jitter_is_no_gap_even_when_it_steps_back(read, save, seed):
    seconds = np.arange(2000) / 10 + np.random.default_rng(seed).normal(0, 0.035, 2000)
    assert np.diff(seconds).min() < 0
    reading = read(save(table(seconds)))
    assert_array_equal(reading.values, wind(2000))
    assert (reading.gaps, set(reading.runs)) == ([], {0})
    assert reading.dt == pytest.approx(0.1, rel=2e-3)


def test_the_rate_is_that_of_the_whole_span_and_not_of_the_usual_step(read, save):
    seconds = np.cumsum(np.tile([0.09] * 8 + [0.11, 0.17], 100))
    reading = read(save(table(seconds)))
    assert reading.dt == pytest.approx(0.1, rel=1e-3)
    assert reading.gaps == []


def test_rows_that_share_a_coarse_stamp_are_spread_over_it(read, save):
    values = wind(200)
    values[40:45] = values[40]  # A steady wind makes no repeats.
    reading = read(save(table(np.arange(200) // 10, values)))
    assert_times(reading, T0 + np.arange(200) / 10)
    assert (reading.dt, reading.dropped) == (0.1, {})


def test_one_wild_stamp_costs_nothing(read, save):
    seconds = np.arange(60.0)
    seconds[30] += 86400 * 400
    reading = read(save(table(seconds)))
    assert_times(reading, T0 + np.arange(60))
    assert (reading.gaps, set(reading.runs)) == ([], {0})


def test_a_clock_that_is_set_back_starts_a_run_and_loses_no_row(read, save):
    reading = read(save(table([*range(100, 140), *range(40)])))
    assert reading.runs == [0] * 40 + [1] * 40
    assert "the clock went back" in reading.warnings


def test_a_change_of_rate_starts_a_run_at_the_new_rate(read, save):
    reading = read(save(table([*np.arange(100) / 10, *(10 + np.arange(100) / 20)])))
    assert [(frame.dt, frame.run) for frame in reading.frames] == [(0.1, 0), (0.05, 1)]
    assert reading.gaps == []


def test_newest_first(read, save):
    header, *rows = table(range(30))
    assert_array_equal(read(save([header, *reversed(rows)])).values, wind(30))


@pytest.mark.parametrize("stride", [1, 30])
def test_a_counters_stride_is_no_gap_but_a_double_one_is(read, save, stride):
    numbers = stride * np.array([0, 1, 2, 3, 5, 6, 7])
    assert read(save(under("record", numbers))).gaps == [1]


def test_a_counter_that_wraps_is_no_restart(read, save):
    reading = read(save(records([65534, 65535, 0, 1], range(4))))
    assert (reading.runs, reading.gaps) == ([0] * 4, [])


def test_a_record_number_that_falls_while_time_goes_on_is_a_restart(read, save):
    reading = read(save(records([7, 8, 9, 0, 1], range(5))))
    assert (reading.runs, reading.dropped) == ([0, 0, 0, 1, 1], {})


def test_files_join_in_time_order_and_count_the_record_that_they_share(read, save):
    reading = read(save(records([9, 10]), "a.dat"), save(records([7, 8, 9]), "b.dat"))
    assert_times(reading, T0 + np.arange(7, 11))
    assert (reading.dropped, reading.gaps, set(reading.runs)) == ({"repeat": 1}, [], {0})


def test_downloads_may_overlap_by_many_blocks(read, save, block_bytes):
    block_bytes(2000)
    header, *rows = table(range(900))
    parts = [rows[:600], rows[200:], rows[300:400]]
    reading = read(*(save([header, *part], f"{at}.csv") for at, part in enumerate(parts)))
    assert_array_equal(reading.values, wind(900))
    assert reading.dropped == {"repeat": 500}


def test_downloads_pasted_into_one_file(read, save):
    reading = read(save(records([7, 8, 9]) + records([9, 10])))
    assert_times(reading, T0 + np.arange(7, 11))
    assert reading.dropped["repeat"] == 1


def test_files_may_order_their_columns_and_choose_their_units_freely(read, save):
    first = save(["time,u,v,w", f"{stamp(0)},1,2,3", f"{stamp(1)},1,2,4"], "a.csv")
    second = save(["w (cm/s);v (cm/s);u (cm/s);time", f"500;200;100;{stamp(2)}"], "b.csv")
    assert read(first, second).values.tolist() == [[1, 2, 3], [1, 2, 4], [1, 2, 5]]


def test_two_sensors_files_are_not_shuffled_together(read, save):
    paths = [save(table(range(30), wind(30, seed)), f"{seed}.csv") for seed in (1, 2)]
    with pytest.raises(InputError, match="the same times with different values"):
        read(*paths)


def test_files_that_each_count_from_zero_join_with_the_option_that_is_suggested(read, save):
    paths = [
        save(["t,u,v,w", *(f"{at / 10},{seed},{at},0" for at in range(30))], f"{seed}.csv")
        for seed in (1, 2)
    ]
    with pytest.raises(InputError, match="--time none"):
        read(*paths)
    assert read(*paths, time=("none",), rate=10).values[:, 0].tolist() == [1] * 30 + [2] * 30


@pytest.mark.parametrize("heading", ["station", "where"])
@pytest.mark.parametrize("interleaved", [False, True])
def test_several_stations_are_not_read_as_one(read, save, heading, interleaved):
    rows = [(t, name, u) for u, name in enumerate(["Åre", "Øre"]) for t in range(20)]
    rows = sorted(rows) if interleaved else rows
    lines = [f"{heading},time,u,v", *(f"{name},{stamp(t)},{u},{t}" for t, name, u in rows)]
    with pytest.raises(InputError, match=f"--by {heading}"):
        read(save(lines))
    reading = read(save(lines), by=heading)
    assert reading["Øre"].values.tolist() == [[1, t] for t in range(20)]
    assert len(read(save("\n".join(lines).encode("latin-1")), by=heading).recording.streams) == 2


@pytest.mark.parametrize(
    ("cells", "zone"),
    [
        (["2024031522", "2024031523", "2024031600"], None),
        (["202403152200.0", "2.024031523E+11", "202403160000.0"], None),
        (["2024-03-15 23:00 CET", "2024-03-16 01:00 CEST", "2024-03-16 00:00 UTC"], None),
        (["3/15/2024 6:00 PM EDT", "3/15/2024 7:00 PM EDT", "3/15/2024 8:00 PM EDT"], None),
        (["2024-03-16 06:00 CST", "2024-03-16 07:00 CST", "2024-03-16 08:00 CST"], "+08:00"),
    ],
)
def test_hours_as_digits_and_zones_as_letters(read, save, cells, zone):
    path = save(under("time", cells))
    assert_times(read(path, timezone=zone), MIDNIGHT + 3600 * np.arange(-2, 1))
    if zone:
        with pytest.raises(InputError, match=r"CST.*--timezone"):
            read(path)


@pytest.mark.parametrize("year", [1970, 2000])
@pytest.mark.parametrize("unset", [range(4), range(5, 9), range(15)])
def test_rows_from_a_clock_that_was_not_set_have_no_valid_time(read, save, year, unset):
    cells = [f"{year}-01-01 00:00:{n:02}" if n in unset else stamp(n) for n in range(20)]
    reading = read(save(under("time", cells)))
    assert_times(reading, [T0 + n for n in range(20) if n not in unset])
    assert reading.dropped == {"unreadable": len(unset)}


def test_the_hour_that_comes_twice_in_a_file_that_is_newest_first(read, save):
    start = datetime(2024, 10, 26, 22, tzinfo=UTC)
    moments = [start + timedelta(minutes=20 * n) for n in range(20)]
    wall = [f"{moment.astimezone(ZoneInfo('Europe/Oslo')):%F %T}" for moment in moments]
    reading = read(save(under("time", wall[::-1])), timezone="Europe/Oslo")
    assert_times(reading, [moment.timestamp() for moment in moments])


@pytest.mark.parametrize("step", [1, 18])
@pytest.mark.parametrize("wrong", [30, 31, 32])
def test_of_three_copies_the_one_that_differs_is_outvoted(read, save, step, wrong):
    values = wind(60).repeat(3, axis=0)
    values[wrong, 0] += 40
    reading = read(save(table(step * np.arange(60).repeat(3), values)))
    assert_array_equal(reading.values, wind(60))
    assert (reading.dt, reading.dropped) == (step, {"repeat": 120})
    assert "one was kept: 1," in reading.warnings


@pytest.mark.parametrize("clock", [True, False])
def test_a_header_that_comes_again_in_another_order(read, save, clock):
    rows = ["u,v,time", f"1,2,{stamp(0)}", f"3,4,{stamp(1)}", "v,x,u,time", f"6,0,5,{stamp(2)}"]
    reading = read(save([row if clock else row.rpartition(",")[0] for row in rows]))
    assert (reading.values.tolist(), reading.dropped) == ([[1, 2], [3, 4], [5, 6]], {})


@pytest.mark.parametrize("change", [('"m/s"', '"cm/s"'), ("Ux", "Ts")])
def test_a_header_that_comes_again_with_another_unit_or_name_is_refused(read, save, change):
    with pytest.raises(InputError, match="changes the column 'Ux'"):
        read(save(records([7, 8, 9]) + records([10, 11]).replace(*change)))


@pytest.mark.parametrize("size", [500, 2**20])
def test_many_small_files_are_the_same_rows_in_one(read, save, block_bytes, size):
    block_bytes(size)
    header, *rows = table(range(200))
    parts = [rows[first : first + 10] for first in range(0, 200, 10)]
    parts[3] = parts[3][::-1]
    parts[8] += parts[9][:1]
    parts[12] = [*parts[12], rows[130][:27]]
    order = np.random.default_rng(0).permutation(20)
    reading = read(*(save([f"Day {at}", header, *parts[at]], f"{at}.csv") for at in order))
    assert_array_equal(reading.values, wind(200))
    assert (reading.gaps, reading.dropped) == ([], {"repeat": 1, "cut_line": 1})
    assert "12.csv" in reading.warnings


@pytest.mark.parametrize("spelling", ["%y%m%d%H", "%Y%j%H%M"])
def test_other_packed_dates_are_not_taken_for_seconds(read, save, spelling):
    moments = (datetime.fromtimestamp(T0 + 3600 * hour, UTC) for hour in range(30))
    with pytest.raises(InputError, match="looks like a date's digits"):
        read(save(under("time", [f"{moment:{spelling}}" for moment in moments])))
