import json
import re
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from qstream.config import load, parse
from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.core.settings import Limits
from qstream.decode.delivery import Delivery
from qstream.decode.feed import Feed
from qstream.decode.parsers.document import Document
from qstream.engine.router import Router
from qstream.net.link import Received

EXAMPLES = Path(__file__).parents[2] / "deploy" / "examples" / "devices"
T = 1709632800.0
WIND = {"wind": ["u", "v", "w"]}
POLAR = {"wind": {"speed": "s", "direction": "d"}}


class Reader:
    """A feed, with its samples and its refusals in one list."""

    def __init__(self, settings, limits):
        self._outcomes = []
        self.feed = Feed(settings, limits, self._refuse, is_paced=False)

    def _refuse(self, refusal, _):
        self._outcomes += [*Received.of_batches(self.feed.take(), 0), refusal]

    def read(self, topic, message, at):
        list(self.feed.read(Delivery(topic, [message], at, 0.0)))
        return self._take()

    def expire(self, now):
        self.feed.expire(now)
        return self._take()

    def _take(self):
        frames = list(Received.of_batches(self.feed.take(), 0))
        outcomes, self._outcomes = self._outcomes + frames, []
        return outcomes


def feed(limits=None, **keys):
    return Reader(Document(**{"fields": WIND} | keys), limits or Limits())


def example(device):
    (source,) = load(EXAMPLES / f"{device}.toml").sources.values()
    return Reader(source, Limits())


def read(feed, *payloads, topic="mast", at=0.0):
    texts = [p if isinstance(p, str) else json.dumps(p) for p in payloads]
    return [outcome for text in texts for outcome in feed.read(topic, text.encode(), at)]


def winds(frames):
    """Components, or a speed and a direction."""
    return np.concatenate([np.column_stack(list(frame.fields.values())) for frame in frames])


def reasons(outcomes):
    return [getattr(outcome, "reason", None) for outcome in outcomes]


def forecast(frames):
    """The samples that a stage used, and those that it dropped."""
    pipeline = Router(parse({"stages": {"ahead": {"task": "forecast"}}}).stages)
    pipeline.process(frames, T)
    (report,) = pipeline.reports()
    return report.used, {reason: count for reason, count in report.dropped.items() if count}


@pytest.mark.parametrize(
    ("device", "stream", "t", "seq"),
    [
        ("tempest", "tempest/ST-00000512", T, None),
        ("rtl_433", "rtl_433/Acurite-5n1/1204", T, None),
        ("weewx", "weather/loop", T, None),
        ("ecowitt", "ecowitt/roof", T, None),
        ("tasmota", "tele/mast/SENSOR", None, None),
        ("esphome", "mast", None, None),
        ("campbell", "cs/v1/data/cr1000x/4711/Sonic/cj", T, 12),
    ],
)
def test_each_example_reads_the_westerly_in_its_own_heading(device, stream, t, seq):
    messages = re.findall(r"^#   (\S+)  (.+)$", (EXAMPLES / f"{device}.toml").read_text(), re.M)
    reader = example(device)
    (frame,) = [f for topic, text in messages for f in read(reader, text, topic=topic)]
    assert (frame.stream, frame.t, frame.seq) == (stream, t, seq)
    np.testing.assert_allclose(winds([frame])[0], [4, 0, 0] if seq else [4, 270], atol=1e-3)


def test_rtl_433_needs_no_model():
    reading = {"time": "2024-03-05 10:00:00", "id": 3, "wind_avg_km_h": 18, "wind_dir_deg": 90}
    (frame,) = read(example("rtl_433"), reading)
    assert frame.stream == "rtl_433/sensor/3"
    np.testing.assert_allclose(winds([frame]), [[5, 90]], atol=1e-12)


def test_other_kinds_of_message_on_a_feed_are_passed_over():
    strike = {"serial_number": "ST-1", "type": "evt_strike", "evt": [T, 27, 3848]}
    assert reasons(read(example("tempest"), strike)) == ["filtered"]
    assert reasons(read(example("rtl_433"), {"id": 3, "temperature_C": 4})) == ["filtered"]
    assert reasons(read(example("tasmota"), {"BME280": {"Pressure": 999}})) == ["filtered"]


@pytest.mark.parametrize(
    "unreadable",
    [
        *("nan", "NaN", "-nan", "inf", "-Infinity", "null", "true", "{}", "[]", "1e999", "9" * 400),
        *('"nan"', '"NAN"', '"INF"', '""', '"--"', "-9999", '"-9999.0"', "-99999", "7999"),
    ],
    ids=lambda text: text[:10],
)
def test_an_unreadable_value_is_missing_and_never_zero(unreadable):
    frames = read(feed(), f'{{"u":{unreadable},"v":2,"w":0}}')
    np.testing.assert_array_equal(winds(frames), [[np.nan, 2, 0]])


def test_a_stage_counts_unreadable_values_and_uses_the_rest():
    texts = [f'{{"u":{u},"v":2,"w":0}}' for u in ("1", "nan", "NaN", "null", '"nan"', "1")]
    assert forecast(read(feed(), *texts)) == (2, {"missing": 4})


def test_nulls_are_a_missing_sample_but_absent_keys_are_a_refusal():
    nulls, other = read(feed(), dict.fromkeys("uvw"), {"U": 1, "V": 2, "W": 0})
    assert np.isnan(nulls.fields["wind"]).all()
    assert str(other) == "found nothing at u, v, w"


def test_a_dropped_direction_keeps_the_speed():
    loops = [{"dateTime": str(T), "windSpeed_mph": speed} for speed in ("0.0", "100")]
    np.testing.assert_array_equal(
        winds(read(example("weewx"), *loops)), [[0, np.nan], [44.704, np.nan]]
    )


def test_the_unit_may_come_from_the_message():
    sensor = {"TX20": {"Speed": {"Act": 36}, "Dir": {"Deg": 180}}}
    knots, odd = read(example("tasmota"), sensor | {"SpeedUnit": "kn"}, sensor | {"SpeedUnit": "?"})
    np.testing.assert_allclose(winds([knots]), [[18.52, 180]])
    assert odd.reason == "field"
    reading = {"time": T, "id": 1, "wind_avg_m_s": 0.5, "wind_dir_deg": 0}
    assert winds(read(example("rtl_433"), reading)).tolist() == [[0.5, 0]]


def test_fields_take_the_shape_of_what_their_paths_find():
    (frame,) = read(
        feed(fields={"voltage": "phases[].v", "d": "d"}), '{"phases":[{"v":7999},{"v":2}],"d":3}'
    )
    assert (frame.fields["voltage"].tolist(), frame.fields["d"].tolist()) == ([[7999, 2]], [3])


def test_a_fault_flag_makes_a_plausible_sample_missing():
    samples = [{"u": 1, "v": 2, "w": 0, "diag": diag} for diag in (0, 16)]
    frames = read(feed(valid="diag == `0`"), *samples)
    assert np.isnan(winds(frames)).all(axis=1).tolist() == [False, True]


def test_a_form_is_read_like_json():
    reader = feed(payload="form", time="dateutc", fields=POLAR)
    (frame,) = read(reader, "PASSKEY=AB&dateutc=2024-03-05+10%3A00%3A00&s=4&d=270")
    assert (frame.t, winds([frame]).tolist()) == (T, [[4, 270]])


@pytest.mark.parametrize(
    ("stamp", "zone"),
    [
        (T * 1000, "UTC"),
        (str(int(T * 1e9)), "Asia/Tokyo"),
        ("2024-03-05T10:00:00Z", "Asia/Tokyo"),
        ("2024-03-05 11:00:00", "Europe/Berlin"),
        ("2024-03-05T04:30:00.000", "-05:30"),
    ],
)
def test_times_are_read_as_devices_write_them(stamp, zone):
    (frame,) = read(feed(time="t", timezone=zone), {"u": 1, "t": stamp})
    assert frame.t == T


@pytest.mark.parametrize("now", [1729989000.0, 1729992600.0])
def test_the_hour_that_comes_twice_is_the_present_one(now, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: now + 2)
    (frame,) = read(feed(time="t", timezone="Europe/Berlin"), {"u": 1, "t": "2024-10-27 02:30"})
    assert frame.t == now


def table(numbers, names=("Ux", "Uy", "Uz")):
    def record(n):
        values = {"Ux": 3 + n / 10, "Uy": -n / 10, "Uz": 0.1, "Ts": 20}
        return {"time": T + n, "no": n, "vals": [values[name] for name in names]}

    return {"head": {"fields": [{"name": n} for n in names]}, "data": list(map(record, numbers))}


def test_records_that_are_sent_again_are_not_learned_again():
    frames = read(example("campbell"), table([7, 8, 9]), table([8, 9, 10]), table([7]))
    assert forecast(frames) == (4, {"repeat": 3})


def test_a_repeat_is_known_by_its_time_alone():
    samples = [{"t": T + n, "u": n, "v": 2, "w": 0} for n in (0, 1, 1, 2, 0)]
    assert forecast(read(feed(time="t"), *samples)) == (3, {"repeat": 2})


def test_columns_are_found_by_name_and_a_bad_record_costs_only_itself():
    message = table([1, 2, 3], names=("Ts", "Uz", "Uy", "Ux"))
    message["data"][0]["vals"].pop()
    message["data"][1]["vals"] = [None] * 4
    short, *frames = read(example("campbell"), message)
    assert short.reason == "shape"
    np.testing.assert_array_equal(winds(frames), [[np.nan] * 3, [3.3, -0.3, 0.1]])


def test_a_record_sees_the_keys_around_it():
    reader = feed(records="samples", stream="{topic}/{id}")
    (frame,) = read(reader, {"id": 7, "w": 0, "u": 9, "samples": [{"u": 1, "v": 2}]})
    assert (frame.stream, frame.fields["wind"].tolist()) == ("mast/7", [[1, 2, 0]])


def test_a_reading_sent_three_times_across_a_tick_is_one_sample():
    reading = {"id": 7, "wind_avg_km_h": 9.0, "wind_dir_deg": 45.0}
    outcomes = read(example("rtl_433"), *(reading | {"time": T + n} for n in (0, 0, 1, 18)))
    assert reasons(outcomes) == [None, "repeat", "repeat", None]


@pytest.mark.parametrize("order", ["sd", "ds"])
def test_two_topics_20_ms_apart_are_one_sample(order):
    reader, values = feed(fields=POLAR, join={"s": "s", "d": "d"}), {"s": "4", "d": "270"}
    first, second = order
    assert read(reader, values[first], topic=f"a/{first}", at=0.0) == []
    assert read(reader, "9", topic=f"b/{second}", at=0.01) == []
    (frame,) = read(reader, values[second], topic=f"a/{second}", at=0.02)
    assert (frame.stream, winds([frame]).tolist()) == ("a", [[4, 270]])


def test_a_part_is_never_joined_to_a_stale_one():
    reader = feed(fields=POLAR, join={"s": "s", "d": "d"})
    parts = [("d", "90", 0), ("s", "4", 3), ("s", "5", 3.1), ("d", "270", 3.2), ("s", "off", 4)]
    frames = [f for key, text, at in parts for f in read(reader, text, topic=f"a/{key}", at=at)]
    assert reader.feed.deadline == 4.5
    frames += reader.expire(4.5)
    assert reasons(frames) == ["field", None, None, "field"]
    np.testing.assert_array_equal(winds(frames[1:3]), [[4, np.nan], [5, 270]])


def test_memory_does_not_grow_with_the_number_of_topics():
    reader = feed(Limits(streams=10), fields={"x": "s"}, join={"s": "s", "d": "d"}, repeat_within=1)
    read(reader, "1", "1", topic="first/s")
    tracemalloc.start()
    released = sum(len(read(reader, "1", topic=f"wind/{n}/s")) for n in range(3000))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (released, reader.feed.unfinished) == (2991, 10)
    assert held < 250_000  # A hundred bytes for each topic would be more.


@pytest.mark.parametrize("depth", [17, 100_000])
def test_deep_nesting_is_refused(depth):
    assert reasons(read(feed(), "[" * depth + "]" * depth)) == ["nesting"]
    assert reasons(read(feed(), {"u": 1, "note": "[" * depth})) == [None]


def test_long_text_is_refused_unread():
    assert reasons(read(feed(), '{"u":1}' + " " * 2**20)) == ["size"]


def test_no_refusal_quotes_the_payload(caplog):
    secret = {"PASSKEY": "horse", "u": 1, "n": "horse"}
    outcomes = read(feed(), '{"PASSKEY":"horse",')
    for keys in ({"time": "n"}, {"seq": "n"}, {"where": "abs(@)"}, {"stream": "{@}"}):
        outcomes += read(feed(**keys), secret)
    assert len(list(filter(None, reasons(outcomes)))) == 4
    assert "`time` gives no time" in caplog.text
    assert "horse" not in "".join(map(str, outcomes)) + caplog.text


KEYS = ["data", "head", "fields", "name", "vals", "no", "time", "Ux", "id", "wind_avg_m_s", "TX23"]
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from([*KEYS, "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=12,
)
READERS = [example(name) for name in ("campbell", "rtl_433", "tasmota")]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(DOCUMENTS, DOCUMENTS, st.sampled_from(KEYS))
def test_any_document_gives_frames_or_refusals(whole, value, key):
    logger = table([1])
    logger["data"][0][key] = value
    radio = {"time": T, "id": 1, "wind_avg_m_s": 1, "wind_dir_deg": 0, key: value}
    for reader in READERS:
        for outcome in read(reader, whole, logger, radio):
            assert isinstance(outcome, Frame | RefusalError)


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"fields": {"wind": ["wind-speed"]}}, "needs quotes"),
        ({"fields": {"wind": {"direction": "d"}}}, "a speed or a gust"),
        ({"fields": {"wind": ["speed", "wind_dir"]}}, 'direction = "wind_dir"'),
        ({"fields": {"wind": {"speed": "s", "unit": "m/s,rad"}}}, "don't fit"),
        ({"fields": {"wind": {"speed": "s", "unit": "m/s or so"}}}, "unknown unit"),
        ({"fields": {"mast": {"speed": "s", "gust": "g"}}}, "only the field wind"),
        ({"fields": POLAR, "hold": "direction"}, "no key that the fields read"),
        ({"fields": POLAR, "hold": ["s", "d"]}, "every key"),
        ({"fields": {"wind": {"components": "u", "unit": "bft"}}}, "unknown unit"),
        ({"fields": WIND, "timezone": "Mars/Olympus"}, "expected a zone"),
        ({"seq": "n"}, "seq needs fields"),
        ({"fields": WIND, "units": "mph"}, "for a source with no fields"),
    ],
)
def test_a_wrong_mapping_is_explained(keys, advice):
    with pytest.raises(ValidationError, match=advice):
        Document(**keys)
