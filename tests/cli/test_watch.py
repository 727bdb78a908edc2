import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zmq

from qstream.core.frame import Frame
from qstream.net.zeromq import write_parts
from tests.cli.calls import T, call


def result(stream, **fields):
    fields = fields or {"forecast": np.array([[1 / 3, np.nan], [2.0, 3.0]])}
    return write_parts(Frame(stream, fields, 7, T, 0.5, is_event="state" in fields))


@pytest.fixture(params=[zmq.PUSH, zmq.XPUB], ids=["push", "pub"])
def watch(request):
    """Runs the command on a sink that sends some messages."""
    with zmq.Context() as context, context.socket(request.param) as sink:
        address = f"tcp://127.0.0.1:{sink.bind_to_random_port('tcp://127.0.0.1')}"
        sink.linger, sink.sndtimeo, sink.rcvtimeo = 0, 60_000, 60_000

        def publish(messages):
            if sink.type == zmq.XPUB:
                sink.recv()
            for parts in messages:
                sink.send_multipart(parts)

        def run(messages, *words):
            with ThreadPoolExecutor() as pool:
                pool.submit(publish, messages)
                return call("watch", address, *words)

        yield run


def test_each_row_is_a_line_in_which_a_name_stays_text(watch):
    status, out, err = watch([[b"junk"], result("a/\x9b2J")], "--count", 2)
    assert status == 0
    assert out.splitlines() == [
        r"2024-03-05T10:00:00.000000Z a/\x9b2J seq=7 forecast_0=0.333333 forecast_1=-",
        r"2024-03-05T10:00:00.500000Z a/\x9b2J seq=8 forecast_0=2 forecast_1=3",
    ]
    assert "Skipped a message" in err


def test_chosen_streams_come_as_json_with_an_alarms_status(watch):
    alarm = result("a/m/alarms/high", state=np.array([1]), value=np.array([1 / 3]))
    _, out, _ = watch([result("a/m"), alarm], "--streams", "*/alarms/*", "--json", "--count", 1)
    assert json.loads(out).items() >= {"status": "raised", "value": 1 / 3}.items()


def test_it_ends_by_itself_on_a_silent_sink(watch):
    assert watch([], "--for", 0.1)[:2] == (0, "")
