"""All that a file says is weighed, and a conflict is asked about."""

import numpy as np
import openpyxl
import pytest

from qstream.core.errors import InputError
from tests.sources.instruments import nmea
from tests.sources.test_ways_in import ISO, ROWS, SPEEDS, T0, clock, table


def test_a_written_date_beats_a_count_from_another_epoch(read, save):
    since_2000 = T0 - 946684800
    rows = table(
        "Date,Timestamp (s),speed", lambda n, s, _: f"{clock(n, ISO)},{since_2000 + 600 * n},{s}"
    )
    assert read(save(rows)).times[0] == T0
    rows = table(
        "Date,Timestamp (s),speed",
        lambda n, s, _: f"{clock(n, '%Y-%m-%d')},{since_2000 + 600 * n},{s}",
    )
    assert read(save(rows)).times[[0, -1]].tolist() == [T0, T0 + 600 * (ROWS - 1)]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("Quality (%)", 96, 12),
        ("Data availability", 0.98, 0.1),
        ("QC", "good", "bad"),
        ("valid", 1, 0),
    ],
)
def test_a_column_of_quality_is_obeyed(read, save, name, good, bad):
    path = save(table(f"speed,{name}", lambda n, s, _: f"22,{bad}" if n == 7 else f"{s},{good}"))
    assert np.flatnonzero(read(path).missing).tolist() == [7]
    assert not read(path, flag="none").missing.any()


def test_codes_of_quality_are_asked_about_if_they_mark_the_storms(read, save):
    path = save(table("speed,qc", lambda n, s, _: "22,2" if n == 7 else f"{s},0"))
    with pytest.raises(InputError, match="--flag qc"):
        read(path)
    assert np.flatnonzero(read(path, flag="qc").missing).tolist() == [7]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Source,CH1\nSecond,Volt", lambda n: f"{n / 2000 - 0.01:.5f}"),
        ("X,CH1,Start,Increment\nSequence,Volt,-1.0e-02,5.0e-04", str),
    ],
)
def test_an_oscilloscopes_times(read, save, header, row):
    reading = read(save(table(header, lambda n, *_: f"{row(n)},{np.sin(n):.3f}")))
    np.testing.assert_allclose(reading.times, np.arange(ROWS) / 2000 - 0.01, atol=1e-9)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (
            table("speed,dir,speed,dir,speed,dir", lambda _, s, d: ",".join([f"{s},{d}"] * 3)),
            "several ways",
        ),
        (table("wv (m/s),wd (deg)", lambda _, s, d: f"{s},{d}"), r"speed=wv \(m/s\),direction=wd"),
        (table("height,speed", lambda n, s, _: f"{40 + 20 * (n % 4)},{s}"), "block of heights"),
        (b"CDF\x01" + bytes(60), "NetCDF"),
        (b"$WIMWV,231,R,10.5,N,A\n" * 5, "--checksum optional"),
    ],
    ids=["names repeated", "units alone", "profiles", "NetCDF", "no checksums"],
)
def test_a_refusal_names_its_cause(read, save, content, advice):
    with pytest.raises(InputError, match=advice):
        read(save(content))


def test_a_log_of_nmea_may_begin_with_anything(read, save):
    lines = b"0,N*12\n!AIVDM,1,1,,A,1,0*17\n" + nmea("WIMWV,90,R,5,M,A") + b"$WIMWV,90,R,6,M,A\n"
    assert read(save(lines, "log.txt"), checksum="optional").fields["speed"].tolist() == [5, 6]


def test_cells_are_not_split_at_their_spaces(read, save, tmp_path):
    rows = [[clock(n, "%d %b %Y %H:%M"), s, "North mast"] for n, s in enumerate(SPEEDS)]
    rows.insert(0, ["Time", "Wind speed", "Where it is"])
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "mast.xlsx")
    for path in (tmp_path / "mast.xlsx", save(["\t".join(map(str, row)) for row in rows])):
        assert (read(path).times[0], read(path).fields["speed"].tolist()) == (T0, SPEEDS)
