"""A table is read as what it is, or refused with options of which one gives the right result."""

import random
import re
import shlex

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qstream.cli.reading import split
from qstream.core.errors import InputError
from testbed.writers import START, T0, stamp

COUNT = 24
SPEED = (5 + 2 * np.sin(np.arange(COUNT))).round(1)
GUST = SPEED + 3
DIRECTION = 200.0 + 10 * (np.arange(COUNT) % 7)
HOURS = T0 + 3600 * np.arange(COUNT)
KNOT = 1852 / 3600


def lines(columns, separator=","):
    rows = zip(*(np.broadcast_to(cells, COUNT) for cells in columns.values()), strict=True)
    return [separator.join(columns), *(separator.join(map(str, row)) for row in rows)]


def times(spelling):
    return [f"{START + np.timedelta64(hour, 'h').item():{spelling}}" for hour in range(COUNT)]


def table(**columns):
    return lines({"time": times("%F %T"), **columns})


def assert_wind(reading, gust=False, slack=1e-9):
    assert list(reading.fields)[: 2 + gust] == ["speed", *["gust"] * gust, "direction"]
    expected = [SPEED, *[GUST] * gust, DIRECTION]
    assert_allclose(reading.values[:, : 2 + gust].T, expected, atol=slack)
    assert_allclose(reading.times, HOURS, rtol=0, atol=1e-3)
    assert reading.warnings == ""


def suggested(refusal):
    """Each option in a message, as the reader's keywords."""
    for name, value in re.findall(r"--(columns|units) ('[^']*'|[^\s;]+)", str(refusal.value)):
        value = shlex.split(value.rstrip(","))[0]
        yield {name: split(value) if name == "columns" else value}


def tenths(values):
    return np.rint(10 * values).astype(int)


POINTS = np.array(["SSW", "SW", "WSW"])[np.arange(COUNT) % 3]
LAYOUTS = {
    "NDBC": lambda: [
        "#YY  MM DD hh mm WDIR WSPD GST  MWD ATMP",
        "#yr  mo dy hr mn degT m/s  m/s degT degC",
        *lines(
            {
                "t": times("%Y %m %d %H %M"),
                "d": DIRECTION,
                "s": SPEED,
                "g": GUST,
                "w": 17,
                "a": "MM",
            },
            " ",
        )[:0:-1],
    ],
    "DWD hourly": lambda: lines(
        {"STATIONS_ID": 44, "MESS_DATUM": times("%Y%m%d%H"), "QN_3": 10}
        | {"   F": SPEED, "   D": DIRECTION, "FX_911": GUST, "eor": "eor"},
        ";",
    ),
    "KNMI": lambda: [
        "# BRON: KNMI",
        "# FH = Uurgemiddelde windsnelheid (in 0.1 m/s)",
        *lines(
            {"# STN": "  260", "YYYYMMDD": [f"202403{15 + (9 + n) // 24}" for n in range(COUNT)]}
            | {"   HH": (9 + np.arange(COUNT)) % 24 + 1, "   DD": DIRECTION.astype(int)}
            | {"   FF": 10, "   FH": tenths(SPEED), "   FX": tenths(GUST), "    T": 81, "  U": 90}
        ),
    ],
    "ASOS": lambda: lines(
        {"station": "DSM", "valid": times("%F %H:%M"), "tmpf": 50, "drct": DIRECTION}
        | {"sknt": SPEED / KNOT, "gust": GUST / KNOT, "peak_wind_gust": "M", "peak_wind_drct": "M"}
    ),
    "Environment Canada": lambda: lines(
        {"Longitude (x)": -75.7, "Latitude (y)": 45.3, "Climate ID": 6106001}
        | {"Date/Time (UTC)": times("%F %H:%M"), "Year": 2024, "Month": 3, "Day": times("%d")}
        | {"Wind Dir (10s deg)": DIRECTION / 10, "Wind Dir Flag": "", "Wind Chill": -3}
        | {"Wind Spd (km/h)": SPEED * 3.6, "Spd of Max Gust (km/h)": GUST * 3.6}
    ),
    "NRG": lambda: [
        *(f"Channel:\t{n}\nScale Factor:\t0.765\nUnits:\tm/s\n" for n in range(120)),
        "Data",
        *lines(
            {"Timestamp": times("%F %T"), "Ch1_Anem_40.00m_SW_Avg_m/s": 2}
            | {"Ch2_Anem_60.00m_WSW_Avg_m/s": SPEED, "Ch2_Anem_60.00m_WSW_Max_m/s": 30}
            | {"Ch2_Anem_60.00m_WSW_Gust_m/s": GUST, "Ch1_Anem_40.00m_SW_Gust_m/s": 4}
            | {"Ch13_Vane_38.00m_N_Avg_Deg": 90, "Ch14_Vane_58.00m_N_Avg_Deg": DIRECTION}
            | {"Ch14_Vane_58.00m_N_GustDir_Deg": 9, "Ch15_Analog_3.00m_N_Avg_C": 12},
            "\t",
        ),
    ],
    "EddyPro": lambda: [
        "file_info,,,unrotated_wind,,,rotated_wind,,,",
        "filename,date,time,u_unrot,v_unrot,w_unrot,u_rot,wind_speed,max_wind_speed,wind_dir",
        ",[yyyy-mm-dd],[HH:MM]," + "[m+1s-1]," * 6 + "[deg_from_north]",
        *lines(
            {
                "f": "a.ghg",
                "d": times("%F"),
                "t": times("%H:%M"),
                "u": 1,
                "v": 2,
                "w": 0,
                "r": 2,
                "s": SPEED,
            }
            | {"g": GUST, "b": DIRECTION}
        )[1:],
    ],
    "WeeWX": lambda: lines(
        {"dateTime": HOURS.astype(int), "usUnits": 16, "interval": 60, "windchill": 3}
        | {"windGustDir": 9, "windSpeed": SPEED * 3.6, "windGust": GUST * 3.6, "windDir": DIRECTION}
    ),
    "Meteostat": lambda: table(wdir=DIRECTION, wspd=SPEED * 3.6, wpgt=GUST * 3.6),
    "GSOD": lambda: table(WDSP=SPEED / KNOT, MXSPD=40, GUST=GUST / KNOT, wddir=DIRECTION),
    "Campbell": lambda: table(
        AirTC_Avg=9, WS_ms_Avg=SPEED, WS_ms_Max=GUST, WS_ms_Min=1, WindDir_D1_WVT=DIRECTION
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("case", [str, str.upper, str.lower])
def test_a_publishers_layout_needs_no_option(read, save, name, case):
    assert_wind(read(save(list(map(case, LAYOUTS[name]())))), gust=True)


@pytest.mark.parametrize("name", ["NDBC", "KNMI", "EddyPro"])
def test_downloads_of_a_layout_pasted_together(read, save, name):
    reading = read(save(LAYOUTS[name]() * 2))
    assert_wind(reading, gust=True)
    assert reading.dropped == {"repeat": COUNT}


def test_davis_has_two_rows_of_names_and_no_unit(read, save):
    clock = [text.lower()[:-1] for text in times("%I:%M %p")]
    rows = {
        "d": times("%m/%d/%y"),
        "t": clock,
        "o": 7,
        "h": 8,
        "s": SPEED,
        "p": POINTS,
        "r": 1,
        "g": GUST,
        "q": "N",
    }
    heading = [
        "\t\tTemp\tHi\tWind\tWind\tWind\tHi\tHi",
        "Date\tTime\tOut\tTemp\tSpeed\tDir\tRun\tSpeed\tDir",
    ]
    path = save([*heading, *lines(rows, "\t")[1:]])
    with pytest.raises(InputError, match=r"Davis does not write the unit.*--units mph"):
        read(path)
    reading = read(path, units="mph")
    assert_allclose(reading.values.T[:2], np.array([SPEED, GUST]) * 0.44704)
    assert_array_equal(reading.fields["direction"][:3], [202.5, 225, 247.5])
    assert_array_equal(reading.times, HOURS)


def test_in_home_assistants_history_a_state_holds_until_it_changes(read, save):
    rows = [f"sensor.roof_wind_bearing,{d},{stamp(t)}Z" for t, d in ((0.01, 90), (120, 180))]
    rows += [f"sensor.roof_temperature,9,{stamp(t)}Z" for t in (7, 95)]
    speeds = enumerate([18, 36, "unavailable", 54])
    rows += [f"sensor.roof_wind_speed,{speed},{stamp(60 * at)}Z" for at, speed in speeds]
    path = save(["entity_id,state,last_changed", *rows])
    with pytest.raises(InputError, match="--units km/h"):
        read(path)
    reading = read(path, units="km/h")
    assert_allclose(reading.values, [[5, 90], [10, 90], [np.nan, 180], [15, 180]])
    assert_array_equal(reading.times, T0 + 60 * np.arange(4))


def test_a_long_table_has_its_own_units_and_holds_no_value(read, save):
    variables = [("wind_speed", SPEED / KNOT, "kt"), ("wind_dir", DIRECTION, ""), ("T", GUST, "C")]
    rows = [
        f"{time},{name},{value},{unit}"
        for name, values, unit in variables
        for time, value in zip(times("%d.%m.%Y %H:%M"), values, strict=True)
    ]
    assert_wind(read(save(["time,variable,value,unit", *rows])))
    reading = read(save(["time,variable,value,unit", *rows[: COUNT + 3], *rows[COUNT + 4 :]]))
    assert np.flatnonzero(reading.missing).tolist() == [3]
    with pytest.raises(InputError, match="several rows for one time"):
        read(save(["time,variable,value,unit", *rows, *rows]))


def with_units_row(row, **columns):
    header, *rows = table(**columns)
    return [header, row, *rows]


@pytest.mark.parametrize(
    "text",
    [
        table(speed=SPEED * 3.6, unit="km/h", direction=DIRECTION),
        table(**{"speed 1/10 m/s": tenths(SPEED), "direction": DIRECTION}),
        with_units_row(",0.1 m/s,deg", speed=tenths(SPEED), direction=DIRECTION),
        table(gust_time=times("%F %H:07:09"), speed=SPEED, direction=DIRECTION),
    ],
    ids=["column", "name", "row", "another clock"],
)
def test_a_unit_or_a_clock_is_found_wherever_it_stands(read, save, text):
    assert_wind(read(save(text)))
    assert_wind(read(save([",".join(line.split(",")[::-1]) for line in text])))


@pytest.mark.parametrize("title", ["Wind speed in knots", ",kt,deg (speed)", "# units: kt"])
def test_a_unit_in_the_title_is_asked_about(read, save, title):
    path = save([title, *table(speed=SPEED / KNOT, direction=DIRECTION)])
    with pytest.raises(InputError, match="--units knots"):
        read(path)
    assert_wind(read(path, units="knots"))


def test_points_of_the_compass_show_which_column_is_the_direction(read, save):
    reading = read(save(table(Wind=POINTS, Speed=[f"{speed} m/s" for speed in SPEED])))
    assert_array_equal(reading.values[:3].T, [SPEED[:3], [202.5, 225, 247.5]])


@pytest.mark.parametrize("names", [("rh", "speed", "direction"), ("RH", "SPEED", "DIRECTION")])
def test_a_header_that_comes_again_with_a_new_column(read, save, names):
    later = table(**dict(zip(names, (80, SPEED, DIRECTION), strict=True)))
    assert_wind(read(save([*table(speed=SPEED, direction=DIRECTION)[:9], later[0], *later[9:]])))


def test_a_header_with_none_of_the_old_names_is_not_taken_for_a_damaged_row(read, save):
    first = table(speed=SPEED, direction=DIRECTION)
    with pytest.raises(InputError, match="a new header"):
        read(save([*first[:9], "stamp,WD,WS", *table(a=DIRECTION, b=SPEED)[9:]]))


def test_a_long_preamble_of_numbers(read, save):
    preamble = [f"{n},0.5,7,8" for n in range(400)]
    assert_wind(read(save([*preamble, "", *table(speed=SPEED, direction=DIRECTION)])))


@pytest.mark.parametrize(
    "clock",
    [
        {"time (CET)": [stamp(3600 * (hour + 1)) for hour in range(COUNT)]},
        {"local_time": [stamp(3600 * (h + 5)) for h in range(COUNT)], "utc_time": times("%F %T")},
        {"time": times("%y/%m/%d %H:%M")},
        {"time": HOURS / 86400 + 719529},
        {"time": HOURS / 86400 + 2440587.5},
        {"time (hours since 1970-01-02)": HOURS / 3600 - 24},
        {"dt": HOURS.astype(int)},
    ],
    ids=range(7),
)
def test_other_clocks(read, save, clock):
    assert_wind(read(save(lines(clock | {"speed": SPEED, "direction": DIRECTION}))))


def test_a_zone_in_a_column_is_not_taken_for_utc(read, save):
    with pytest.raises(InputError, match="--timezone Europe/Oslo"):
        read(save(table(timezone="Europe/Oslo", speed=SPEED)))


@pytest.mark.parametrize(
    ("text", "axes"),
    [
        (table(u=SPEED, v=-GUST, w=0.1, Ts=20), None),
        (["Gill WindMaster", *table(u=SPEED, v=-GUST, w=0.1)], "north-west"),
        (table(speed=SPEED, relative_wind_direction=DIRECTION), None),
    ],
    ids=range(3),
)
def test_a_sensors_own_north_is_not_taken_for_the_compass(read, save, text, axes):
    recording = read(save(text)).recording
    assert (recording.by_compass, recording.orientation.get("axes")) == (False, axes)


def test_99_does_not_hide_that_directions_are_in_tens(read, save):
    with pytest.raises(InputError, match="direction=10deg"):
        read(save(table(speed=SPEED, direction=np.r_[99, DIRECTION[1:] / 10])))


def test_a_speed_stuck_at_a_converters_full_scale_is_no_wind(read, save):
    dead = np.arange(COUNT) >= 12
    assert_array_equal(read(save(table(speed=np.where(dead, 102.3, SPEED)))).missing, dead)
    with pytest.raises(InputError, match=r"--missing 51\.1"):
        read(save(table(speed=np.where(dead, 51.1, SPEED))))


def test_a_unit_that_changes_within_a_weewx_archive_is_obeyed(read, save):
    reading = read(save(table(usUnits=[1] * 12 + [17] * 11 + [5], windSpeed=SPEED)))
    assert_allclose(reading.values[:, 0], SPEED * np.r_[[0.44704] * 12, [1] * 11, np.nan], 1e-3)
    assert "no known unit" in reading.warnings


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"speed": SPEED, "direction": np.radians(DIRECTION)}, {}),
        ({"speed": SPEED, "direction": DIRECTION / 10}, {}),
        ({"speed": SPEED, "direction": DIRECTION * 10}, {}),
        ({"speed": tenths(SPEED), "direction": DIRECTION}, {}),
        ({"speed": 100 * SPEED, "direction": DIRECTION}, {}),
        ({"a": SPEED, "b": DIRECTION}, {"columns": ("a", "b")}),
        ({"a": DIRECTION, "b": SPEED}, {"columns": ("a", "b")}),
        ({"speed (m/s)": tenths(SPEED), "direction": DIRECTION}, {}),
        ({"speed": SPEED, "direction": DIRECTION / 10 + 1e-12}, {}),
        ({"wind speed км/ч": SPEED * 3.6, "direction": DIRECTION}, {}),
        ({"a": SPEED * 3.6, "b": DIRECTION}, {"columns": ("a", "b"), "units": "km/h"}),
        ({"HourlyWindSpeed": SPEED / 0.44704, "HourlyWindDirection": DIRECTION}, {}),
        ({"WS_1": SPEED, "WS_2": SPEED / 2, "WD": DIRECTION}, {}),
        ({"speed": SPEED, "vane a": DIRECTION - 9, "vane b": DIRECTION}, {}),
    ],
    ids=range(14),
)
def test_where_two_readings_remain_a_suggested_option_gives_the_right_one(
    read, save, columns, options
):
    path = save(table(**columns))
    with pytest.raises(InputError) as refusal:
        read(path, **options)
    right = 0
    for option in suggested(refusal):
        try:
            assert_wind(read(path, **options | option))
            right += 1
        except (AssertionError, InputError):
            pass
    assert right == 1


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"speed (Bft)": 4}, {}, "Beaufort's scale"),
        ({"speed (m/s x 10)": 40}, {}, "not known"),
        ({"wind_speed_x10": 40}, {}, "not known"),
        ({"speed dm/s": 40}, {}, "'dm/s'"),
        ({"speed": 4, "direction (mil)": 4000}, {}, "'mil'"),
        ({"speed": 4}, {"units": "furlongs"}, "unknown unit 'furlongs'"),
        ({"speed": 4}, {"units": "m/s,rad"}, "don't fit"),
        ({"speed": 4}, {"units": "gust=mph"}, "'gust'"),
        ({"speed": 4}, {"units": "speed=deg"}, "unknown unit"),
        ({"speed": 4}, {"missing": ("ERR",)}, "--missing takes numbers"),
        ({"a": 4}, {"columns": ("speed=a", "gust=a")}, "only one role"),
        ({"a": 4}, {"columns": ("direction=a",), "kind": "wind"}, "a speed or a gust"),
        ({"a": 4}, {"columns": ("sped=a",), "kind": "wind"}, "unknown role 'sped'"),
        ({"a": 4, "b": 5}, {"columns": ("speed=a", "b")}, "every column"),
        ({"a": 4}, {"columns": ("speed=time",)}, "tells the time"),
        ({"speed": SPEED * 3.6, "gust": GUST / 2}, {}, "mostly below the speed"),
        ({"speed (m/s)": 200 + SPEED}, {}, "no likely speed"),
        ({"WS_80m": SPEED, "WS_40m": SPEED}, {"columns": ("2", "3")}, "can't tell"),
    ],
    ids=range(18),
)
def test_what_does_not_fit_is_refused_by_name(read, save, columns, options, cause):
    with pytest.raises(InputError, match=cause):
        read(save(table(**columns)), **options)


@pytest.mark.parametrize("code", [-1000, 1000, 9000, -100, 999.9, -6999, -77.77, 5555])
def test_a_run_of_one_round_number_far_from_the_rest_is_a_code(read, save, code):
    dead = np.arange(COUNT) >= 9
    reading = read(save(table(u=np.where(dead, code, SPEED), v=np.where(dead, code, 1))))
    assert_array_equal(reading.missing, dead)


def test_a_bare_vector_may_have_any_scale(read, save):
    u = np.r_[999, 1000, 1000, 1000, 99, 200 * SPEED[5:]]
    assert_array_equal(read(save(table(u=u, v=DIRECTION))).values[:, 0], u)


def test_a_storm_is_no_code_but_a_wind_past_any_on_record_is_a_fault(read, save):
    speeds = np.r_[[14.4] * 12, [100] * 10, 99, 500]
    reading = read(save(table(speed=speeds)), units="km/h")
    assert_allclose(reading.values[:, 0], np.r_[speeds[:-1] / 3.6, np.nan])
    assert "no speed could have" in reading.warnings


def test_a_run_that_could_be_a_code_or_a_storm_is_asked_about(read, save):
    path = save(table(speed=np.r_[SPEED[:12], [99.9] * 12]))
    with pytest.raises(InputError, match=r"--missing 99\.9.*--missing none"):
        read(path, units="km/h")
    assert read(path, units="km/h", missing=("99.9",)).missing.sum() == 12
    assert read(path, units="km/h", missing=("none",)).missing.sum() == 0


@pytest.mark.parametrize("code", [-5, -100, 361, 500])
def test_one_direction_off_the_compass_is_a_code_but_many_are_bearings(read, save, code):
    dead = np.arange(COUNT) >= 9
    reading = read(save(table(speed=SPEED, direction=np.where(dead, code, DIRECTION))))
    assert_array_equal(reading.missing, dead)
    assert_wind(read(save(table(speed=SPEED, direction=DIRECTION - 360))))


def test_codes_that_the_user_names(read, save):
    path = save(["speed,direction", "4,270", "77,270", "4,0"])
    values = read(path, missing=("77", "0", "NA")).values
    assert_array_equal(values, [[4, 270], [np.nan, 270], [4, np.nan]])


DECOYS = {
    **dict.fromkeys(["Temp (Deg C)", "AirTC_Avg", "T", "DewPoint (°C)", "Wind Chill", "D"], 12.5),
    **dict.fromkeys(["Direct radiation (W/m2)", "Dir_rad_Wm2", "radiation", "SWdir"], 70),
    **dict.fromkeys(["day", "DD", "doy", "Min", "hour", "F", "U (%)", "x", "y"], 15),
    **dict.fromkeys(["Batt_V", "BattV_Min", "V", "battery (V)", "status", "w"], 12),
    **dict.fromkeys(["RotorSpeed", "speed_of_sound", "Wave direction", "MWD", "WS_flag"], 45),
    **dict.fromkeys(["Wind Run", "WindDir_SD", "Gust direction", "wind_speed_min"], 3),
    **dict.fromkeys(["Speed (rpm)", "CurrentSpeed", "sun direction", "time_of_gust"], 50),
}
WINDS = [
    {"speed": SPEED, "direction": DIRECTION},
    {"WS (km/h)": 3.6 * SPEED, "WD (deg)": DIRECTION, "WindGust (km/h)": 3.6 * GUST},
    {"Spd80m": SPEED, "Spd40m": 2, "Spd80mMax": GUST, "Dir38m": 90, "Dir78m": DIRECTION},
    {"Ux": SPEED, "Uy": -GUST, "Uz": 0.5},
    {"wind_speed": SPEED},
    {"u": SPEED, "v": -GUST, "w": 0.5},
]


@pytest.mark.parametrize("seed", range(12))
def test_shuffled_columns_and_decoys_give_the_clean_result_or_a_refusal(read, save, seed):
    chance, wind = random.Random(seed), WINDS[seed % len(WINDS)]
    clean, refusals = read(save(table(**wind))), 0
    for _ in range(8):
        wander = np.random.default_rng(seed).random(COUNT).round(1)
        decoys = {name: DECOYS[name] + wander for name in chance.sample([*DECOYS], 6)}
        columns = [*(decoys | wind | {"time": times("%F %T")}).items()]
        case = chance.choice([str, str.upper, str.lower])
        shuffled = {case(name): cells for name, cells in chance.sample(columns, len(columns))}
        if len(shuffled) < len(columns):
            continue
        try:
            reading = read(save(lines(shuffled, chance.choice(",;\t"))))
        except InputError:
            refusals += 1
            continue
        assert list(reading.fields) == list(clean.fields), list(shuffled)
        assert_array_equal(reading.values, clean.values, str(list(shuffled)))
        assert_array_equal(reading.times, clean.times, str(list(shuffled)))
    assert refusals <= 3


def test_a_task_of_ones_own_reads_the_columns_of_its_fields(read, save):
    path = save(table(level=SPEED, a=GUST, b=DIRECTION))
    fields = read(path, kind="columns", inputs=("level", "x"), columns=("x=a", "x=b")).fields
    assert_array_equal(fields["level"], SPEED)
    assert_array_equal(fields["x"].T, [GUST, DIRECTION])
    assert_array_equal(
        read(path, kind="columns", inputs=("x",), columns=("b",)).values.T[0], DIRECTION
    )
    with pytest.raises(InputError, match="--columns x=COLUMN: there is no column 'x'"):
        read(path, kind="columns", inputs=("x",))
