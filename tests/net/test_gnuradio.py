import struct
from contextlib import contextmanager

import numpy as np
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.formats.gnuradio import decode_vectors
from qstream.net.link import Link
from qstream.sinks.gnuradio import GnuRadioSink
from qstream.sources.gnuradio import GnuRadioSource
from tests.net.waiting import offering, take, until

# Captured from the ZMQ PUSH Sink of GNU Radio 3.10.5, with complex vectors of length 2.
VECTORS = [[1 + 2j, 3 + 4j], [5 + 6j, 7 + 8j]]
SAMPLES = bytes.fromhex("0000803f0000004000004040000080400000a0400000c0400000e04000000041")
NO_TAGS = bytes.fromhex("f05f0100000000000000000000000000000000")
RX_TIME = bytes.fromhex(
    "f05f0100000000000000000100000000000000000000000000000002000772785f74696d65"
    "0c000000020b000000006553f100043fd000000000000001"
)
TAG_VALUES = {
    "dictionary": "090702000162044004000000000000090702000161030000000106",
    "complex vector": "0a0a000000020100000000003f8000004000000000000000",
    "complex": "0500000000000000003ff0000000000000",
    "long": "0d0000010000000000",
    "vector": "08000000020000",
    "bytes": "0a00000000030100010203",
    "pair": "07030000000106",
}
RADIO = {"type": "gnuradio", "item": "complex", "length": 2, "fields": {"x": [0, 1], "d": 1}}


def header(offset, *values):
    tags = (bytes(8) + b"\x02\x00\x01k" + bytes.fromhex(value) + b"\x01" for value in values)
    return b"\xf0\x5f\x01" + struct.pack("<QQ", offset, len(values)) + b"".join(tags)


@contextmanager
def block(kind):
    with zmq.Context() as context, context.socket(kind) as socket:
        socket.linger, socket.rcvtimeo, socket.sndtimeo = 0, 30_000, 30_000
        yield socket


@pytest.mark.parametrize(
    ("before", "seq"),
    [(b"", None), (NO_TAGS, 0), (RX_TIME, 0), (header(4096, *TAG_VALUES.values()), 4096)],
)
def test_a_tag_header_is_skipped_and_gives_the_position(before, seq):
    vectors, found = decode_vectors(before + SAMPLES, "complex", 2)
    assert (vectors.tolist(), found) == (VECTORS, seq)


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (header(0, "63") + SAMPLES, "tags"),
        (header(0, "08ffffffff") + SAMPLES, "tags"),
        (RX_TIME[:-5], "tags"),
        (SAMPLES[:-8], "shape"),
        (b"", "shape"),
    ],
)
def test_what_is_not_whole_vectors_is_refused_by_name(payload, reason):
    with pytest.raises(RefusalError) as refusal:
        decode_vectors(payload, "complex", 2)
    assert refusal.value.reason == reason


def test_samples_that_begin_like_a_header_are_samples():
    vectors, seq = decode_vectors(b"\xf0\x5f\x01" + SAMPLES[3:], "complex", 2)
    assert (vectors[1].tolist(), seq) == (VECTORS[1], None)


@settings(derandomize=True, max_examples=200)
@given(st.binary(max_size=60))
def test_any_tag_gives_vectors_or_a_refusal(value):
    try:
        _, seq = decode_vectors(header(5, value.hex()) + SAMPLES, "byte", 1)
    except RefusalError:
        return
    assert seq == 5


@pytest.mark.parametrize(("socket", "kind"), [("pull", zmq.PUSH), ("sub", zmq.XPUB)])
async def test_vectors_become_fields(socket, kind, free_port):
    address, link = f"tcp://127.0.0.1:{free_port()}", Link("radio")
    source = GnuRadioSource(**RADIO, connect=address, socket=socket, rate=8000)
    with block(kind) as radio:
        radio.bind(address)
        async with source.open(link) as batches:
            if socket == "sub":
                await until(lambda: radio.poll(0))
            radio.send(SAMPLES[:-1])
            radio.send(SAMPLES)
            radio.send_multipart([b"key", header(2) + SAMPLES])
            plain, tagged = await take(batches, 2)
    assert (plain.stream, plain.seq, plain.dt, tagged.seq) == ("radio", None, 1 / 8000, 2)
    for frame in (plain, tagged):
        assert frame.fields["x"].tolist() == VECTORS
        assert frame.fields["d"].tolist() == [3 + 4j, 7 + 8j]
        assert all(v.flags.c_contiguous and v.flags.writeable for v in frame.fields.values())
    assert link.rejected == {"shape": 1}


@pytest.mark.parametrize("output", [np.ravel(VECTORS), np.arange(1.0, 9.0).reshape(2, 4)])
async def test_a_result_goes_back_as_one_part_of_raw_vectors(output, free_port):
    address, link = f"tcp://127.0.0.1:{free_port()}", Link("radio")
    sink = GnuRadioSink(type="gnuradio", bind=address, socket="push", streams="beam/radio")
    with block(zmq.PULL) as radio:
        radio.connect(address)
        async with offering(sink, link) as offer:
            offer([Frame("beam/radio", {"other": output}), Frame("beam/radio", {"output": output})])
            await until(lambda: radio.poll(0))
            assert radio.recv_multipart() == [SAMPLES]
    assert link.missed == len(output)


@pytest.mark.parametrize(
    ("places", "advice"), [(2, "from 0 to 1"), ([], "from 0 to 1"), ([[0], [0, 1]], "differ")]
)
def test_places_must_lie_in_the_vector(places, advice):
    with pytest.raises(ValidationError, match=advice):
        GnuRadioSource(**RADIO | {"fields": {"x": places}}, connect="tcp://127.0.0.1:1")


def test_a_sink_can_not_mix_streams():
    with pytest.raises(ValidationError, match="give one result"):
        GnuRadioSink(type="gnuradio", bind="tcp://127.0.0.1:1")
