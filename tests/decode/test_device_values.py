"""A device's values have the roles, units, words and codes of a file's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qstream.decode.options import Options
from qstream.recordings.recording import open_recording
from tests.decode.test_devices import POLAR, T, example, feed, read, reasons, table, winds

JOIN = {"s": "s", "d": "d"}


@pytest.mark.parametrize(
    ("speed", "direction", "expected"),
    [
        ("5,7", "WSW", [5.7, 247.5]),
        ("18 km/h", "north-east", [5, 45]),
        ("Calm", "VRB", [0, np.nan]),
        (4, -1, [4, np.nan]),
        (4, 999, [4, np.nan]),
        (99.9, "241°", [np.nan, 241]),
        (121, -90, [np.nan, 270]),
        ("unavailable", "gale", [np.nan, np.nan]),
    ],
)
def test_a_value_is_read_as_in_a_file(tmp_path, speed, direction, expected):
    assert_allclose(winds(read(feed(fields=POLAR), {"s": speed, "d": direction})), [expected])
    path = tmp_path / "mast.csv"
    path.write_text(f"speed;direction\n3 m/s;200\n{speed};{direction}\n", "utf-8")
    assert_allclose(winds(open_recording([path], Options()))[1], expected)


def test_a_value_that_is_not_understood_is_logged_once_and_not_quoted(caplog):
    read(feed(fields=POLAR), *[{"s": 4, "d": "horse"}] * 3)
    (message,) = caplog.messages
    assert "'d'" in message
    assert "horse" not in message


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"wind": {"speed": "s", "unit": "mph"}}, {"speed": 4.4704}),
        ({"wind": {"gust": "wind_max_km_h"}}, {"gust": 10}),
        ({"speed": "s", "gust": "wind_max_km_h"}, {"speed": 10, "gust": 10}),
        (
            {"wind": {"speed": "s", "direction": "d", "unit": "m/s,rad"}},
            {"speed": 10, "direction": 241},
        ),
        (
            {"wind": {"speed": "s", "deviation": "d", "unit": "0.1m/s"}},
            {"speed": 1, "deviation": 0.4206},
        ),
    ],
)
def test_each_role_is_a_field_of_its_own(fields, expected):
    (frame,) = read(feed(fields=fields), {"s": 10, "wind_max_km_h": 36, "d": 4.206})
    assert {name: values.shape for name, values in frame.fields.items()} == dict.fromkeys(
        expected, (1,)
    )
    assert_allclose(winds([frame])[0], list(expected.values()), rtol=1e-4)


def test_a_field_of_another_name_or_with_a_vertical_part_is_components():
    fields = {"mast": POLAR["wind"], "wind": POLAR["wind"] | {"vertical": "up"}}
    (frame,) = read(feed(fields=fields), {"s": 4, "d": 270, "up": 1})
    assert {k: v.tolist() for k, v in frame.fields.items()} == {
        "mast": [[4, 0]],
        "wind": [[4, 0, 1]],
    }


def test_directions_that_may_be_radians_are_not_taken_for_degrees(caplog):
    frames = read(feed(fields=POLAR), *({"s": 4, "d": d} for d in (4.21, 4.22, 12.5, 4.2)))
    assert_array_equal(winds(frames)[:, 1], [np.nan, np.nan, 12.5, 4.2])
    assert "direction=rad" in caplog.text


def test_signal_k_is_in_radians():
    fields = {"wind": {"speed": "wind.speedTrue", "direction": "wind.directionTrue"}}
    frames = read(feed(fields=fields), {"wind": {"speedTrue": 4, "directionTrue": np.pi}})
    assert winds(frames).tolist() == [[4, 180]]


@pytest.mark.parametrize("joined", [True, False])
def test_a_direction_that_is_sent_only_when_it_changes_is_held(joined):
    reader = feed(fields=POLAR, join=JOIN if joined else {}, hold="d", hold_for="1min")
    parts = [("d", 90, 0), ("s", 1, 1), ("s", 2, 11), ("d", 180, 15), ("s", 3, 21), ("s", 4, 99)]
    frames = [
        frame
        for key, value, at in parts
        for frame in read(
            reader, value if joined else {key: value}, topic="a" + f"/{key}" * joined, at=at
        )
    ]
    assert_array_equal(winds(frames), [[1, 90], [2, 90], [3, 180], [4, np.nan]])


def test_a_held_value_is_its_own_streams():
    reader = feed(fields=POLAR, stream="{id}", hold="d")
    frames = read(reader, {"id": "a", "s": 1, "d": 90}, {"id": "b", "s": 2}, {"id": "a", "s": 3})
    assert_array_equal(winds(frames), [[1, 90], [2, np.nan], [3, 90]])


@pytest.mark.parametrize("delay", [1, 5])
def test_esphomes_sensors_may_be_seconds_apart(delay):
    reader = example("esphome")
    assert read(reader, "14.4", topic="mast/sensor/wind_speed/state") == []
    frames = read(reader, "WSW", topic="mast/sensor/wind_direction/state", at=delay)
    assert_allclose(winds(frames), [[4, 247.5]])


def test_parts_that_never_meet_are_logged_and_the_speed_is_kept(caplog):
    reader = feed(fields=POLAR, join=JOIN)
    outcomes = [*read(reader, "4", topic="a/s"), *read(reader, "90", topic="a/d", at=1)]
    assert reasons([*outcomes, *reader.expire(2)]) == [None, "field"]
    assert "join_within" in caplog.text


@pytest.mark.parametrize("fields", [{"speed": "@"}, {"level": "@"}, POLAR])
@pytest.mark.parametrize("word", ["unavailable", "unknown"])
def test_a_bare_word_for_no_value_is_a_missing_sample(fields, word):
    assert np.isnan(winds(read(feed(fields=fields), word))).all()


def test_campbells_records_need_no_number():
    message = table([1, 2])
    for record in message["data"]:
        del record["no"]
    assert [(f.seq, f.t) for f in read(example("campbell"), message)] == [
        (None, T + 1),
        (None, T + 2),
    ]
