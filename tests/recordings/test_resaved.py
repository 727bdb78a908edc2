"""A table saved again, by any mix of habits, is read as the clean one is."""

import csv
import gzip
import io
import random
from datetime import timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qstream.core.errors import InputError
from testbed.writers import START, T0, wind, zipped

SPELLINGS = [
    *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%dT%H:%M:%S.000+00:00", "%Y%m%d%H%M%S"),
    *("%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S", "%Y/%m/%d %H:%M:%S"),
    *("%d-%b-%y %H:%M:%S", "%B %d, %Y %H:%M:%S", "%a %d %b %Y %H:%M:%S GMT"),
]
TITLES = [["Mast 3"], ["Exported", "2024-04-01"], ["Height", "10", "m"], ["# calibrated"], []]


def resave(values, seconds, habits):
    def sometimes():
        return habits.random() < 0.3

    separator, end = habits.choice(",;\t|"), habits.choice(["\n", "\r\n", "\r"])
    spelling, mark = habits.choice(SPELLINGS), habits.choice(".,")
    number = habits.choice(["{}", "{:.2f}", "{:+.3f}", "{:.2E}", " {} "])
    missing = habits.choice(["", "NaN", "NA", "#N/A", "-9999"])
    minus = "−" if sometimes() else "-"

    def cell(value):
        text = number.format(value).replace(".", mark).replace("-", minus)
        return missing if np.isnan(value) else text

    case = habits.choice([str, str.upper, str.title])
    rows = [[case(name) for name in ("time", "u", "v", "w", "note")]]
    if sometimes():
        rows.append(["", "m/s", "m/s", "m/s", ""])
    for second, row in zip(seconds, values, strict=True):
        note = habits.choice(["", "dry", 'a "gust", then; calm', "Tromsø"])
        rows.append([f"{START + timedelta(seconds=int(second)):{spelling}}", *map(cell, row), note])
    order = habits.sample(range(5), 5) if sometimes() else range(5)
    trailing = [""] * sometimes()
    rows = [[row[at] for at in order] + trailing for row in rows]
    for _ in range(3 * sometimes()):
        rows.insert(habits.randint(1, len(rows)), habits.choice([[], [""] * 5]))
    rows[:0] = habits.sample(TITLES, habits.choice([0, 0, 1, 3]))

    text = io.StringIO()
    quoting = csv.QUOTE_ALL if sometimes() else csv.QUOTE_MINIMAL
    csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting).writerows(rows)
    saved = text.getvalue().removesuffix(end * sometimes())
    return saved.encode(
        habits.choice(["utf-8", "utf-8-sig"]) if minus != "-" or sometimes() else "cp1252"
    )


@pytest.mark.parametrize("seed", range(120))
def test_any_mix_of_habits(read, save, block_bytes, seed):
    habits = random.Random(seed)
    count = habits.choice([8, 30, 120])
    values, seconds = wind(count, seed), np.delete(np.arange(count + 1), count // 2)
    values[habits.randrange(count), habits.randrange(3)] = np.nan
    content = resave(values, seconds, habits)
    block_bytes(habits.choice([2000, 2**20]))
    packed = {"a.csv": content, "a.txt.gz": gzip.compress(content), "a.zip": zipped({"a": content})}
    name = habits.choice(list(packed))

    reading = read(save(packed[name], name))
    assert_array_equal(reading.values, values)
    assert_allclose(reading.times, T0 + seconds, rtol=0, atol=1e-6)
    assert (reading.dt, reading.gaps, reading.dropped, reading.warnings) == (1, [1], {}, "")


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2.25,3\n4.5,-5.125,6\n",
        "1.5, 2.25, 3.0\n4.500, -5.125, 6.0\n",
        "1.5,2.25,3,\n4.5,-5.125,6,\n",
        "1,5;2,25;3\n4,5;-5,125;6\n",
        "# u v w\n  1.5    2.25  3\n  4.5  -5.125  6\n",
        '"","u","v","w"\n"1",1.5,2.25,3\n"2",4.5,-5.125,6\n',
        "sep=;\nu;v;w\n1,5;2,25;3\n4,5;-5,125;6\nAverage;3;-1,4375;4,5\n",
        'u,v,w,note\n1.5,2.25,3,"two\nlines"\n4.5,-5.125,6,\n',
    ],
)
def test_other_layouts(read, save, text):
    assert read(save(text)).values.tolist() == [[1.5, 2.25, 3], [4.5, -5.125, 6]]


@pytest.mark.parametrize(
    "cells",
    [
        ["1,234.5", "-987.25", "12,000"],
        ["1.234,5", "-987,25", "12.000"],
        ["1 234,5", "-987,25", "12\u00a0000"],
        ["1'234.5", "(987.25)", "12'000"],
    ],
)
def test_thousands(read, save, cells):
    reading = read(save(["t;voltage", *(f"{at};{cell}" for at, cell in enumerate(cells))]))
    assert reading.values[:, 0].tolist() == [1234.5, -987.25, 12_000]


def test_a_last_line_cut_within_its_last_number(read, save):
    text = "\n".join(["u,v,w", *(f"{u:.2f},{v:.2f},{w:.2f}" for u, v, w in wind(200))])
    assert_array_equal(read(save(text)).values, wind(200))
    reading = read(save(text[:-1]))
    assert_array_equal(reading.values, wind(199))
    assert reading.dropped == {"cut_line": 1}


def test_utf_16_needs_the_option_that_the_message_gives(read, save):
    path = save("u\tv\tw\r\n1\t2\t3\r\n".encode("utf-16"))
    with pytest.raises(InputError, match="--encoding utf-16"):
        read(path)
    assert read(path, encoding="utf-16").values.tolist() == [[1, 2, 3]]
    with pytest.raises(InputError, match="'unicode' is not known"):
        read(path, encoding="unicode")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"time,u,v,w\n", "no rows"),
        (b"u,v,w\n1,5,2,25,3,5\n4,5,5,25,6,5\n", "too many cells"),
        (zipped({"xl/workbook.xml": "<a/>"}), "save it as CSV"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "save it as CSV"),
        (b"1," * 2**20, "a line is longer than the limit"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_refused_by_its_cause(read, save, content, cause):
    with pytest.raises(InputError, match=rf"mast\.csv: .*{cause}"):
        read(save(content))
