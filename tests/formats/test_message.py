import random
from collections import defaultdict

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.core.settings import Limits
from qstream.formats.batches import decode_batches
from qstream.formats.message import decode, encode, stream_name

LIMITS = Limits()


def read(**message):
    return decode("s", msgpack.packb(message), LIMITS)


def block(dtype="<f8", shape=(1, 3), data=bytes(24)):
    return {"dtype": dtype, "shape": shape, "data": data}


def test_a_frame_comes_back_whole():
    x, t = np.arange(6).reshape(3, 2) * (1 + 2j), np.array([1.0, 2.5, 3.0])
    frame = decode("s", encode(Frame("s", {"x": x}, 7, t, 0.5, "r", {"h": x[0]})), LIMITS)
    assert (frame.seq, frame.dt, frame.run) == (7, 0.5, "r")
    for got, sent in ((frame.fields["x"], x), (frame.t, t), (frame.truth["h"], x[0])):
        np.testing.assert_array_equal(got, sent)


def test_a_number_or_a_flat_list_is_one_sample_and_null_is_missing():
    fields = read(fields={"wind": [1, 2.5, None], "d": 4}).fields
    np.testing.assert_array_equal(fields["wind"], [[1, 2.5, np.nan]])
    np.testing.assert_array_equal(fields["d"], [4])


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "<i2", "|u1", ">c8"])
def test_blocks_are_widened_into_writable_arrays(dtype):
    sent = np.arange(6).reshape(2, 3).astype(dtype)
    x = read(fields={"x": block(dtype, (2, 3), sent.tobytes())}).fields["x"]
    assert x.dtype == (np.complex128 if "c" in dtype else np.float64)
    assert x.flags.writeable
    np.testing.assert_array_equal(x, sent)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ({}, "malformed"),
        ({"fields": {}}, "shape"),
        ({"fields": {"x": 1}, "v": 2}, "version"),
        ({"fields": {"x": "1.5"}}, "malformed"),
        ({"fields": {"x": [[1, 2]]}}, "malformed"),
        ({"fields": {"x": []}}, "malformed"),
        ({"fields": {"x": block("O")}}, "dtype"),
        ({"fields": {"x": block(["<f8"])}}, "dtype"),
        ({"fields": {"x": block(shape=(2**40, 3))}}, "shape"),
        ({"fields": {"x": block(shape=(-1, -3))}}, "shape"),
        ({"fields": {"x": block(shape=(2**40, 0), data=b"")}}, "shape"),
        ({"fields": {"x": block(shape=(), data=bytes(8))}}, "shape"),
        ({"fields": {"x": block(shape=(3,)), "d": 1}}, "shape"),
        ({"fields": {str(n): 1 for n in range(65)}}, "size"),
        ({"fields": {"x": 1}, "seq": -1}, "malformed"),
        ({"fields": {"x": 1}, "t": float("nan")}, "malformed"),
        ({"fields": {"x": 1}, "t": block(shape=(3,))}, "shape"),
        ({"fields": {"x": 1}, "dt": 0}, "malformed"),
        ({"fields": {"x": 1}, "run": "r" * 1000}, "malformed"),
        ({"fields": {"x": 1}, "truth": {"h": 1}}, "malformed"),
        ({"fields": {"x": [1] * 4097}}, "malformed"),
        ({"fields": {"x": 1}, "junk": bytes(2**24)}, "size"),
    ],
)
def test_a_bad_message_is_refused_by_name(message, reason):
    with pytest.raises(RefusalError) as refusal:
        read(**message)
    assert refusal.value.reason == reason


@pytest.mark.parametrize("raw", [b"", b"\xff", b"n" * 257])
def test_a_bad_name_is_refused(raw):
    with pytest.raises(RefusalError, match="name"):
        stream_name(raw, LIMITS)


def test_a_refusal_names_the_field_and_quotes_no_text():
    with pytest.raises(RefusalError, match="'gust': expected") as refusal:
        read(fields={"speed": 1, "gust": "S3CRET"})
    assert "S3CRET" not in str(refusal.value)


@pytest.mark.parametrize("seed", range(20))
def test_a_batch_reads_as_its_messages_do_one_by_one(seed):
    rng, sent = random.Random(seed), []
    values = [1.5, None, [1, 2, None], block(), block(shape=(3, 1)), block("<f4", (2, 3)), "text"]
    keys = {"seq": [3, None, -1], "t": [2.5, None, block(shape=(3,))], "dt": [0.5, None]}
    keys |= {"run": ["r", 7, None, [1]], "truth": [{"h": block()}, None]}
    forms = [
        {"fields": {name: rng.choice(values) for name in rng.sample("xy", rng.choice([1, 2]))}}
        for _ in range(rng.choice([1, 2, 6]))
    ]
    for _ in range(60):
        extras = {key: rng.choice(each) for key, each in keys.items() if rng.random() < seed / 40}
        name = rng.choice([b"a", b"b", b"c"] + [b"\xff", b""] * (seed % 3 == 0))
        sent.append((name, msgpack.packb(rng.choice(forms) | extras)))

    expected, refused = {}, {}
    for index, (name, payload) in enumerate(sent):
        try:
            expected[index] = encode(decode(stream_name(name, LIMITS), payload, LIMITS))
        except RefusalError as refusal:
            expected[index] = refusal.reason
    batches = decode_batches(*zip(*sent, strict=True), LIMITS, refused.__setitem__)
    got, orders = {index: refusal.reason for index, refusal in refused.items()}, defaultdict(list)
    for batch in batches:
        for index, origin in enumerate(batch.segments["origin"].tolist()):
            frame = batch.as_sent(index)
            frame.fields = {
                name: frame.fields[name] for name in msgpack.unpackb(sent[origin][1])["fields"]
            }
            got[origin] = encode(frame)
            orders[frame.stream].append(origin)
    assert got == expected
    assert all(order == sorted(order) for order in orders.values())


def test_deep_nesting_is_refused():
    with pytest.raises(RefusalError, match="nested"):
        decode("s", b"\x81\xa1k" + b"\x91" * 100_000, LIMITS)


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=40))
def test_stray_bytes_are_refused(payload):
    with pytest.raises(RefusalError):
        decode("s", payload, LIMITS)
