import msgpack
import numpy as np
import pytest

from qstream import Frame
from qstream.core.settings import Limits
from qstream.engine.router import Router
from qstream.formats import message
from qstream.formats.batches import encode_batch
from tests.engine.echo import Echo, frame


@pytest.mark.parametrize("seed", range(5))
def test_a_batch_gives_the_same_messages_as_its_frames_one_by_one(seed):
    random, frames = np.random.default_rng(seed), []
    for n in range(60):
        rows = int(random.choice([1, 1, 1, 3, 70][: 1 + seed]))
        t = (1.7e9 + n, 1.7e9 + n + np.arange(rows), None)[random.integers(min(seed, 2) + 1)]
        run = (None, "a", 7)[n % 3 * (seed > 2)]
        values = random.normal(size=(rows, 2))
        frames.append(frame(values, 2**40 * n, f"s{n}", t=t, dt=0.5 if seed % 2 else None, run=run))
    (batch,) = Router({"echo": Echo()}).process(frames, 5.0).batches
    for chosen in (batch, batch.select([3, 4, 50])):
        expected = [msgpack.unpackb(message.encode(each)) for each in chosen]
        assert list(map(msgpack.unpackb, encode_batch(chosen))) == expected


def test_a_subscriber_can_tell_an_alarm_and_read_its_codes():
    words = {"reason": ("", "silent")}
    sent = Frame("a", {"reason": np.array([1])}, 0, 1.0, is_event=True, is_alarm=True, words=words)
    got = message.decode("a", message.encode(sent), Limits(), widen=False)
    assert (got.is_event, got.is_alarm, got.words) == (True, True, words)
    assert not message.decode("a", message.encode(sent), Limits()).is_event
