import json
import random

import pytest

from qstream.alarms import text
from qstream.alarms.state import GRAVITY, RAISED, STATUS
from qstream.notifier.destination import compose
from qstream.notifier.digest import Digest
from qstream.notifier.services import Notification
from tests.net.waiting import state_of
from tests.notifier.sites import last_told


def take(digest, stream, number, now):
    state = state_of(stream, 0, number)
    message = Notification(state.status, text.title(state), text.sentence(state))
    if digest.take(stream, number, message, now) and number == RAISED:
        digest.note_storm(stream, text.title(state, "was"), text.sentence(state, "was"))


def deliver(digest, now, longest=32768):
    messages = []
    while due := digest.due(now):
        message, records = compose(due, longest)
        digest.note_delivered(records, now)
        messages.append(message)
    return messages


@pytest.mark.parametrize("seed", range(5))
def test_flapping_is_summed_up_and_never_leaves_a_false_all_clear(seed):
    rng, digest, told = random.Random(seed), Digest(600.0), []
    for second in map(float, range(1000, 4600)):
        take(digest, "a", state := rng.choice((-1, 0, 1)), second)
        told += deliver(digest, second)
        assert state == 0 or told[-1].status in ("raised", STATUS[state])
        digest = Digest.load(600.0, json.loads(json.dumps(digest.save())))
    told += deliver(digest, 6000.0)
    assert len(told) <= 21 and told[-1].status == STATUS[state]
    assert sum("It has changed" in message.text for message in told) >= 6


@pytest.mark.parametrize("longest", [160, 1600, 32768])
@pytest.mark.parametrize("seed", range(5))
def test_after_an_outage_every_change_is_named_gravest_first_within_the_limit(seed, longest):
    rng, digest, truth, storms = random.Random(seed), Digest(600.0), {}, set()
    for _ in range(rng.randrange(3, 300)):
        stream, state = f"mast {rng.randrange(80)}", rng.choice((-1, 0, 1))
        if state or stream in truth:
            take(digest, stream, state, 1000.0)
            truth[stream] = state
            storms |= {stream} if state == RAISED else set()
    texts = [message.text for message in deliver(digest, 1000.0, longest)]
    lines = "\n".join(texts).splitlines()
    assert max(map(len, texts)) <= longest and len(lines) == len(truth)
    assert {name: last_told(texts, name) for name in truth} == {
        name: STATUS[state] for name, state in truth.items()
    }
    order = [next(name for name in truth if last_told([line], name)) for line in lines]
    assert [name in storms for name in order] == ["raised" in line for line in lines]
    gravity = [GRAVITY[RAISED if name in storms else truth[name]] for name in order]
    assert gravity == sorted(gravity, reverse=True)


def test_a_doubtful_message_is_tried_thrice_and_then_once_for_each_summary():
    digest, tries = Digest(600.0), []
    take(digest, "a", RAISED, 1000.0)
    for now in range(1000, 2500):
        if due := digest.due(now):
            digest.note_doubtful(due, now)
            tries.append(now)
    assert tries == [1000, 1001, 1002, 1602, 2202]


def test_an_untold_calm_is_not_told_once_it_is_no_longer_known():
    digest = Digest(600.0)
    take(digest, "a", RAISED, 1000.0)
    deliver(digest, 1000.0)
    take(digest, "a", 0, 1001.0)
    take(digest, "b", RAISED, 1001.0)
    take(digest, "b", 0, 1001.0)
    for stream in "ab":
        digest.suspend(stream)
    (message,) = deliver(digest, 1002.0)
    assert message.text.startswith("high was raised at b") and "cleared" not in message.text


def test_a_storm_that_stands_is_told_before_one_that_has_passed():
    digest = Digest(600.0)
    for stream, state in ("a", RAISED), ("a", 0), ("b", RAISED):
        take(digest, stream, state, 1000.0)
    assert [message.status for message in deliver(digest, 1000.0)] == ["raised", "cleared"]
