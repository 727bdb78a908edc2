import csv
import io
import json

import numpy as np
import pytest

from qstream.core.frame import Frame
from qstream.formats.columns import columns, json_rows, typed_columns
from qstream.formats.csv_lines import CsvLines, csv_header


def csv_text(frame, *, header):
    table = typed_columns(frame)
    return (csv_header(table) * header + CsvLines(table).text()).decode()


def test_every_number_comes_back_from_its_text():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=3000) * 10.0 ** rng.integers(-30, 30, 3000)
    numbers[::3] = numbers[::3].round()
    cells = [
        line.rpartition(",")[2]
        for line in csv_text(Frame("a", {"x": numbers}), header=False).split()
    ]
    assert list(map(float, cells)) == numbers.tolist()
    assert all("." in cell or "e" in cell for cell in cells)


def test_parts_are_named_times_are_text_and_the_unknown_is_empty():
    fields = {
        "forecast": np.array([[[0.1, np.nan]], [[np.inf, -2.0]]]),
        "valid_time": np.array([1709632801.0, 1e300]),
        "flag": np.array([0, 8]),
    }
    table = columns(frame := Frame("ahead/a", fields, 3, 1709632800.0, 0.05))
    assert csv_text(frame, header=True).splitlines() == [
        "stream,seq,time,forecast_0_0,forecast_0_1,valid_time,flag",
        "ahead/a,3,2024-03-05T10:00:00.000000Z,0.1,,2024-03-05T10:00:01.000000Z,0",
        "ahead/a,4,2024-03-05T10:00:00.050000Z,,-2.0,,8",
    ]
    assert json.loads(json_rows(table)[0])["forecast_0_1"] is None


def test_an_alarm_says_its_state_in_a_word():
    event = Frame("grid/a/alarms/low", {"state": np.array([1, 0, -1])}, is_event=True)
    assert columns(event)["status"] == ["raised", "cleared", "unknown"]


def test_an_event_has_words_times_and_booleans():
    fields = {
        "kind": np.array([1, 0, 2, 9]),
        "start": np.array([0.5, np.nan, 1, 2]),
        "expires": np.full(4, 60.0),
        "repeat": np.array([1, 0, 0, 0]),
    }
    table = columns(frame := Frame("e", fields, is_event=True, words={"kind": ("", "sag", "=x")}))
    assert table["kind"] == ["sag", None, "=x", None]
    assert json.loads(json_rows(table)[0])["repeat"] is True
    lines = csv_text(frame, header=False).splitlines()
    assert lines[0] == "e,,,sag,1970-01-01T00:00:00.500000Z,1970-01-01T00:01:00.000000Z,true"
    assert lines[1] == "e,,,,,1970-01-01T00:01:00.000000Z,false"
    assert lines[2].startswith("e,,,'=x,")


@pytest.mark.parametrize(
    ("name", "cell"), [("=1+1", "'=1+1"), ("-a/b", "'-a/b"), ('a,"b"\n=c', 'a,"b"\n=c')]
)
def test_a_name_is_one_cell_and_never_a_formula(name, cell):
    text = csv_text(Frame(name, {"x": np.array([-1.0])}), header=False)
    assert list(csv.reader(io.StringIO(text))) == [[cell, "", "", "-1.0"]]
