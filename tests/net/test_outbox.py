import random
import weakref
from contextlib import nullcontext

import numpy as np
import pytest

from qstream.core.frame import Frame
from qstream.core.settings import Limits
from qstream.daemon.ports import Outlet, Ports
from qstream.formats import message
from qstream.monitoring.status import Status
from qstream.net import outbox as events
from qstream.net.background import retry
from qstream.net.link import Link, SinkSettings
from qstream.net.outbox import Outbox
from qstream.net.queue import encoded_pieces
from tests.net.waiting import alarm, said


def everything(outbox):
    return list(map(said, outbox.take(np.inf)))


class Queued:
    """An outbox behind the alarm table, as in a daemon, with no sink that empties it."""

    def __init__(self, link):
        self.ports = Ports(status := Status())
        outlet = self.ports._outlets["out"] = Outlet(Idle(type="idle"), link, status.alarms)
        self.outbox, self.alarms, self.offer = outlet.outbox, status.alarms, self.ports.offer


class Idle(SinkSettings):
    def describe(self):
        return "nowhere"

    def sending(self, outbox):
        return nullcontext()


async def test_a_queued_repeat_gives_way_to_a_newer_state():
    queued = Queued(Link("out"))
    queued.offer([alarm("a", 1, 0, repeat=1), alarm("b", 1, 0, repeat=1), alarm("a", 2, 1)])
    queued.offer([newest := alarm("b", 1, 0, repeat=1, lasts=999)])
    change, repeat = queued.outbox.take()
    assert (said(change), said(repeat)) == (("a", 2, 1, 0), ("b", 1, 0, 1))
    assert repeat.fields["expires"] == newest.fields["expires"]


async def test_past_the_limit_the_oldest_events_go_but_never_an_alarms_newest(monkeypatch):
    monkeypatch.setattr(events, "MOST_EVENTS", 3)
    queued = Queued(link := Link("out"))
    queued.offer([alarm("quiet", 1, 1), *(alarm("busy", seq, seq % 2) for seq in range(10))])
    assert [state[:2] for state in everything(queued.outbox)] == [
        ("quiet", 1),
        *(("busy", seq) for seq in (6, 7, 8, 9)),
    ]
    assert (link.missed, link.missed_events) == (6, 6)


async def test_an_alarm_that_has_gone_to_another_worker_is_not_repeated():
    queued = Queued(Link("out"))
    queued.offer([alarm("a", 1, 0, repeat=1), alarm("b", 1, 0, repeat=1)])
    queued.alarms.forget(lambda last: last.name.stream == "a")
    assert everything(queued.outbox) == [("b", 1, 0, 1)]


async def test_an_event_that_has_expired_is_followed_by_unknown():
    queued = Queued(Link("out"))
    queued.offer([alarm("a", 4, 0, lasts=-1)])
    assert everything(queued.outbox) == [("a", 4, 0, 0), ("a", None, -1, 1)]


@pytest.mark.parametrize("rows", [10, 100_000])
def test_queued_rows_do_not_hold_their_batch_in_memory(rows):
    outbox, batch = Outbox(Link("out")), np.ones((4, rows))
    outbox.offer([Frame("a/b", {"x": batch[0]}, 0, batch[1])])
    batch = weakref.ref(batch)
    assert batch() is None
    assert sum(frame.fields["x"].sum() for frame in outbox.take(np.inf)) == rows


@pytest.mark.parametrize("seed", range(30))
async def test_whatever_fails_the_last_word_is_true_and_every_row_is_counted(seed, monkeypatch):
    monkeypatch.setattr(events, "MOST_EVENTS", 4)
    rng, queued = random.Random(seed), Queued(link := Link("out", Limits(queue_bytes=4000)))
    outbox = queued.outbox
    truth, held, delivered, offered = {}, [], [], 0

    def deliver(count):
        delivered.extend(held[:count])
        outbox.settle(sum(map(len, held[:count])))
        del held[:count]

    for _ in range(300):
        name, action = rng.choice("abcdef"), rng.randrange(8)
        if action < 3:
            truth[name] = truth.get(name, (0,))[0] + 1, rng.choice((1, 0, -1))
            queued.offer([Frame("r/r", {"x": np.ones(2)}, offered), alarm(name, *truth[name])])
            offered += 3
        elif action == 3 and name in truth:
            queued.offer([alarm(name, *truth[name], repeat=1)])
        elif action == 4:
            held += outbox.take(rng.choice((1, 5000)))
        elif action == 5:
            deliver(rng.randrange(3))
        elif action == 6:
            outbox.put_back(held)
            held.clear()
        elif rng.random() < 0.2:
            outbox.announce()
    held += outbox.take(np.inf)
    deliver(len(held))

    states = [said(frame) for frame in delivered if frame.is_alarm]
    changes = [state for state in states if not state[3]]
    rows = [frame.seq for frame in delivered if not frame.is_alarm]
    assert {name: (seq, state) for name, seq, state, _ in states} == truth
    assert {name: (seq, state) for name, seq, state, _ in changes} == truth
    for name in truth:
        numbers = [state[1] for state in states if state[0] == name]
        assert numbers == sorted(numbers)
    assert rows == sorted(set(rows))
    assert 2 * len(rows) + len(changes) + link.missed == offered
    assert (outbox.in_flight, link.queued_bytes) == (0, 0)


def test_encoded_pieces_fit_and_join_up():
    frame = Frame("a", {"x": np.arange(1000.0)}, 5, np.arange(1000.0))
    pieces, payloads = zip(*encoded_pieces(frame, message.encode, 300), strict=True)
    assert max(map(len, payloads)) <= 300
    assert np.array_equal(np.concatenate([p.fields["x"] for p in pieces]), frame.fields["x"])
    assert all(piece.seq == 5 + piece.t[0] for piece in pieces)


async def test_retry_goes_on_after_the_named_errors_only(caplog):
    errors = [KeyError("a bug"), TimeoutError(), OSError("down")]

    async def attempt():
        raise errors.pop()

    with pytest.raises(KeyError):
        await retry("reach it", attempt, longest=0.001)
    assert [text.rpartition(": ")[2] for text in caplog.messages] == ["down", "TimeoutError"]
