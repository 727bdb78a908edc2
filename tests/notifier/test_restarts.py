"""What people are told as daemons come and go, each with a sink that has its predecessor's file."""

import asyncio
import re

import pytest

from qstream.alarms.state import CLEARED, EXPIRED, RAISED, RESTARTED, SILENT, STOPPED, UNKNOWN
from qstream.net.background import running, until
from qstream.notifier import notifications
from qstream.notifier.protocol import NotifySetup, StatusReport
from testbed.live import free_port
from testbed.readers import Webhook
from tests.net.waiting import state_of


@pytest.fixture
def live(tmp_path, monkeypatch):
    """One daemon's life, in which an alarm has these states. Gives the messages that it cost."""
    monkeypatch.setattr(notifications, "_SETTLE_SECONDS", 0.0)
    monkeypatch.setattr(notifications, "_BRIEF_SECONDS", 0.0)

    async def life(states):
        sink = notifications.Notifications("phone", setup, tmp_path)
        async with running(sink.run()):
            for state, reason in (*states, (UNKNOWN, STOPPED)):
                sink.take(state_of("a", 0, state, reason=reason))
                sink.review(StatusReport([], reason not in (RESTARTED, STOPPED), {}, 0))
                await until(lambda: sink.is_done, 30)

    def run(*states):
        before = len(phone.texts)
        asyncio.run(life(states))
        return [re.split("[:,.]", text)[0] for text in phone.texts[before:]]

    with Webhook(free_port()) as phone:
        setup = NotifySetup(re.compile(".*"), (phone.url,), 600.0)
        yield run


START, CALM, STORM = (UNKNOWN, RESTARTED), (CLEARED, ""), (RAISED, "")


def test_in_a_crash_loop_an_all_clear_is_never_the_last_word(live):
    assert sum(len(live(START, CALM)) for _ in range(5)) <= 5
    assert live(START, STORM, CALM) == [
        "high is raised at a",
        "high is cleared at a",
        "qstream has stopped",
    ]


def test_a_crash_loop_in_a_storm_is_no_flood(live):
    lives = [live(START, STORM) for _ in range(8)]
    assert all("high is raised at a" in told for told in lives[:3])
    assert not any(lives[4:])


def test_an_alarm_that_was_raised_is_named_if_its_sensor_died_during_the_outage(live):
    live(STORM)
    assert "high is unknown at a" in live(START, (UNKNOWN, SILENT))


def test_a_first_state_that_has_expired_does_not_wait_for_the_summary(live):
    assert live((UNKNOWN, EXPIRED))[0] == "high is unknown at a"
