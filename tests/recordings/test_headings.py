"""Clocks, units and channels that only a heading or a title tells apart."""

import numpy as np
import openpyxl
import pytest

from qstream import InputError
from testbed.writers import comtrade_cfg, comtrade_dat, three_phases

ONE_PM = 1715691600.0
"""On 2024-05-14, in UTC."""
MINUTES = range(0, 60, 10)


def table(header, row, title=()):
    rows = (f"{row.format(m=m)},{5 + m / 100},{240 + m}" for m in MINUTES)
    return [*title, f"{header},speed,direction", *rows]


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (table("Date,Time,AM/PM", "2024-05-14,01:{m:02},PM"), {}),
        (table("Datum,Zeit", "14.05.2024,13.{m:02}"), {}),
        (table("Year,Month,Day,Time [Local time]", "2024,5,14,13:{m:02}"), {}),
        (table("a,b,c,d,e", "2024,05,14,13,{m:02}"), {"time": tuple("abcde")}),
        (table("Time,DateUTC", "2024-05-14 08:{m:02},2024-05-14 13:{m:02}"), {}),
        (table("time", "2024-05-14 23:{m:02}", ["Time stamps are in UTC+10:00"]), {}),
        (table("time", "2024-05-14 15:{m:02}", ["Time zone: Europe/Berlin"]), {}),
        (table("time", "2024-05-14 13:{m:02}", ["Wind speed at 10 Meters (m/s)"]), {}),
    ],
)
def test_each_form_gives_the_same_samples(read, save, lines, options):
    found = read(save(lines), **options)
    assert found.times.tolist() == [ONE_PM + 60 * m for m in MINUTES]
    assert found.fields["speed"].tolist() == [5 + m / 100 for m in MINUTES]


@pytest.mark.parametrize(
    ("lines", "options", "cause"),
    [
        (table("time", "2024-05-14 13:{m:02}", ["Time Zone", "-7"]), {}, "add --timezone"),
        (table("time,n", "2024-05-14 13:{m:02},x"), {"time": ("time", "n")}, "one time of"),
        (["speed (Bft)", "4", "5"], {}, "Beaufort's scale"),
        (
            ["speed,wind_to_direction", "4,50", "5,60"],
            {"columns": ("speed=1", "direction=2")},
            "blows to",
        ),
        (
            ["Date,Time,speed", "2024-05-14,13:00,5", ",13:10,6", ",13:20,5", "2024-05-15,00:00,5"],
            {},
            "fill it down",
        ),
    ],
)
def test_what_has_no_one_reading_is_refused(read, save, lines, options, cause):
    with pytest.raises(InputError, match=cause):
        read(save(lines), **options)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("WS_100ft,WD_100ft,WS_50m,WD_50m", "3,200,5,243"),
        ("Speed,Direction,Direction", "5,243,WSW"),
        ("wind_m_s,wind_from", "5,243"),
        ('"Wind Speed, m/s (LGR S/N: 1)","Wind Direction, ø (LGR S/N: 1)"', "5,243"),
    ],
)
def test_the_right_columns_are_found(read, save, header, row):
    assert read(save([header, row, row])).values.tolist() == [[5, 243]] * 2


def test_a_cells_format_may_state_its_unit(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["speed", "direction"])
    for row in (2, 3, 4):
        book.active.cell(row, 1, 36).number_format = '0.0" km/h"'
        book.active.cell(row, 2, 240)
    book.save(tmp_path / "mast.xlsx")
    assert read(tmp_path / "mast.xlsx").fields["speed"] == pytest.approx(10)


def test_channels_go_by_their_numbers_and_a_real_column_is_none_of_complex_ones(read, save):
    lines = ["sample,x10_re,x10_im,x11_re,x11_im,x9_re,x9_im", "7,10,1,11,1,9,1", "8,10,1,11,1,9,1"]
    assert read(save(lines), kind="array").values[0].tolist() == [9 + 1j, 10 + 1j, 11 + 1j]


def test_a_live_voltage_that_is_not_read_is_named(read, save):
    wave = np.cos(np.arange(64) / 5)
    assert "--columns V_L2" in read(save(["V_L1,V_L2", *(f"{v},{-v}" for v in wave)])).warnings


def test_a_records_dates_may_be_in_another_order(read, save):
    save(comtrade_dat(three_phases(40)), "bay.dat")
    path = save(comtrade_cfg(40, date="05/14/2024"), "bay.cfg")
    with pytest.raises(InputError, match="add --dates mdy"):
        read(path)
    assert read(path, dates="mdy").times[0] // 86400 == ONE_PM // 86400
