"""Columns, units, missing values and fault flags."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qstream.core.errors import InputError
from testbed.writers import stamp, toa5


def flagged(name, words):
    return toa5([(stamp(at / 20), at, 1, 2, 3, word) for at, word in enumerate(words)], [name])


def test_missing_value_codes_are_never_numbers(read, save):
    cells = [1.5, '"NAN"', -9999, -9999.0, -99999, '"INF"', "", 1.7]
    reading = read(save(toa5([(stamp(at), at, ux, 0, 0) for at, ux in enumerate(cells)])))
    assert reading.values[~reading.missing, 0].tolist() == [1.5, 1.7]
    assert (reading.missing.sum(), reading.gaps, reading.warnings) == (6, [], "")


@pytest.mark.parametrize(
    "code",
    ["-999", "999.9", "99.99", "-6999", "7999", "9.96921e36", "#N/A", "---", "-32768", "-888.8"],
)
def test_other_makers_codes(read, save, code):
    reading = read(save(["u,v,w", "1,2,3", f"{code},2,3", "2,2,3"]))
    assert reading.missing.tolist() == [False, True, False]


def test_a_row_with_no_values_keeps_its_place(read, save):
    reading = read(save(["u,v,w", "NaN,NaN,NaN", "1,2,3", "NaN,NaN,NaN", "2,2,3"]))
    assert reading.missing.tolist() == [True, False, True, False]


def test_a_word_among_numbers_is_missing_and_shown(read, save):
    reading = read(save(["u,v,w", "1,2,3", "iced,2,3", "2,2,3"]))
    assert reading.missing.tolist() == [False, True, False]
    assert "'iced'" in reading.warnings


def test_a_bad_speed_or_direction_costs_only_itself(read, save):
    reading = read(save(["speed,direction", "4,270", "0,", "2,360", "-1,90", "3,999", "3,-1"]))
    assert_array_equal(reading.fields["speed"], [4, 0, 2, np.nan, 3, 3])
    assert_array_equal(reading.fields["direction"], [270, np.nan, 0, 90, np.nan, np.nan])


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (["WindDir,WindSpeed (km/h)", "270,14.4"], {}),
        (["ws,wd", "knots,deg", "7.775378,270"], {}),
        (["wind_speed_mph,wind_dir", "8.947745,W"], {}),
        (["speed,direction", "4,270°"], {}),
        (["speed,direction (rad)", "4,4.71238898"], {}),
        (["WS_ms_Max,WS_ms_Avg,WindDir_SD1_WVT,WindDir_D1_WVT", "9,4,12,270"], {}),
        (["Spd80m,Spd40m,Dir40m,Dir80m", "4,3,90,270"], {}),
        (["a,b", "14.4,270"], {"columns": ("a", "b"), "units": "km/h,deg"}),
        (["a,b", "270,14.4"], {"columns": ("speed=b", "direction=a"), "units": "speed=km/h"}),
        (["a,b", "40,27"], {"columns": ("a", "b"), "units": "0.1m/s,direction=10deg"}),
        (["WD,WS", "270,4"], {"columns": ("1", "2")}),
        (["speed,direction", "14.4 km/h,westerly"], {}),
        (["speed 0.1 m/s,dir (10s deg)", "40,27"], {}),
        (["Speed (tenths of m/s),Dir (°)", "40,270"], {}),
        (["WINDSPEEDMPH,WINDDIR", "8.947745,270"], {}),
        (["ff,dd", "4,270"], {}),
        (["Windgeschwindigkeit [km/h];Windrichtung [Grad]", "14,4;270"], {}),
        (["u,v,w,speed,direction", "0,-4,0,4,270"], {}),
    ],
)
def test_a_west_wind_of_four_metres_a_second(read, save, lines, options):
    fields = read(save(lines), **options).fields
    assert_allclose([fields["speed"], fields["direction"]], [[4], [270]], atol=1e-5)


@pytest.mark.parametrize(
    "lines",
    [
        ["U [cm/s],V [cm/s]", "400,0"],
        ["v,temperature,u", "0,21,4"],
        ["u,v,radiation_w_m2,battery_v,WS_1,WS_2", "4,0,500,12,4,4"],
        ["u,v,w,speed,direction", "4,0,0,4,270"],
    ],
)
def test_the_components_of_that_wind(read, save, lines):
    assert read(save(lines)).fields["wind"].tolist() in ([[4, 0]], [[4, 0, 0]])


def test_one_field_holds_components(read, save):
    path = save(["speed,direction,up", "4,270,1"])
    assert read(path, field="mast").fields["mast"].tolist() == [[4, 0]]
    assert read(path, columns=("1", "2", "3")).fields["wind"].tolist() == [[4, 0, 1]]


def test_words_among_numbers(read, save):
    reading = read(save(["speed,direction", "Calm,", "4,W", "4,270", "0,CALM", "4,VRB"]))
    assert_array_equal(reading.values, [[0, np.nan], [4, 270], [4, 270], [0, np.nan], [4, np.nan]])
    assert reading.warnings == ""


def test_what_was_assumed_is_one_line(read, save):
    assert read(save(flagged("diag_sonic", [0, 0, 0]))).assumed == (
        "wind from Ux, Uy, Uz in m/s, faults from diag_sonic; the axes are the sensor's own, "
        "so a compass direction needs axes and north_offset; "
        "time from TIMESTAMP in UTC (no zone is stated: see --timezone); 20 Hz by the stamps"
    )


def test_unknown_columns_are_listed_with_the_option_that_picks_them(read, save):
    path = save(["north_arm,p,q", "1,2,3", "2,3,4"])
    with pytest.raises(InputError, match=r"mast.csv: .*north_arm, p, q.*--columns"):
        read(path)
    assert read(path, columns=("Q", "1")).values.tolist() == [[3, 1], [4, 2]]
    with pytest.raises(InputError, match="no column 'r'"):
        read(path, columns=("p", "r"))


def test_two_columns_of_one_name_are_not_guessed_between(read, save):
    with pytest.raises(InputError, match="--columns u=1,v=v,w=w or --columns u=4,v=v,w=w"):
        read(save(["u,v,w,u", "1,2,3,4"]))


@pytest.mark.parametrize(
    ("name", "words", "faults"),
    [
        ("diag_sonic", [0, 0, 4, 0, 1, 0], [2, 4]),
        ("diag_csat", [0, 8, 0, 0, 61503, 0], [1, 4]),
        # A CSAT3's whole word: a counter in bits 0 to 5, ranges in 6 to 11, and then warnings.
        ("diag_csat", [4094, 4095, 4032, 4033 + 4096, 4034, 4035], [3]),
        ("diag", [62, 63, 0, 1, 2 + 32768, 3], [4]),
        ("sonic_fault", ["FALSE", "TRUE", "FALSE"], [1]),
        ("diag_irga", [251] * 6, []),
    ],
)
def test_plausible_wind_under_a_fault_flag_is_missing(read, save, name, words, faults):
    path = save(flagged(name, words))
    reading = read(path)
    assert np.flatnonzero(reading.missing).tolist() == faults
    assert (f"keeps them): {len(faults)}," in reading.warnings) == bool(faults)
    assert not read(path, flag="none").missing.any()


def test_a_gill_reports_faults_on_one_page_of_its_status(read, save):
    pages = ["1,2", "2,40", "0,1", "3,0", "0,0"]
    lines = ["u,v,w,SA_DIAG_TYPE,SA_DIAG_VAL", *(f"1,2,3,{page}" for page in pages)]
    assert np.flatnonzero(read(save(lines)).missing).tolist() == [2]


def test_a_flag_that_is_always_raised_is_explained(read, save):
    with pytest.raises(InputError, match=r"no row has a whole sample.*--flag none"):
        read(save(flagged("diag_sonic", [2, 2, 2])))


def test_a_gills_gain_and_retries_are_no_faults(read, save):
    codes = ["00", "0A", "01", "0B", "00", "0C", "00"]
    reading = read(save(["u,v,w,status", *(f"1,2,3,{code}" for code in codes)]))
    assert np.flatnonzero(reading.missing).tolist() == [2, 5]
