"""In a daemon, old rows can raise an alarm but not clear it."""

import numpy as np
import pytest

from qstream import Frame
from qstream.config import parse
from qstream.engine.router import Router

NOW, DAY = 1.8e9, 86400.0
STAGES = {"wind": {"task": "forecast", "rate": 1, "alarms": {"high": {"above": 15}}}}


def states(speeds, behind, *, seconds_a_row, run=None):
    router, events = Router(parse({"stages": STAGES}).stages), []
    for n, speed in enumerate(speeds):
        wind = {"speed": np.array([speed + n % 3 / 10])}
        frame = Frame("mast", wind, None, NOW - behind + n, run=run)
        events += router.process([frame], NOW + n * seconds_a_row).alarm_events()
    return [event.state for event in events]


CALM_STORM_CALM = [4] * 300 + [25] * 20 + [4] * 300


def test_a_backlog_raises_and_never_clears():
    assert states(CALM_STORM_CALM, 2 * DAY, seconds_a_row=0.02) == [1]


@pytest.mark.parametrize(
    ("behind", "seconds_a_row", "run"),
    [(0.6 * DAY, 0.02, None), (2 * DAY, 0.02, "7/0/played"), (400 * DAY, 1, None)],
    ids=["a wrong zone", "a played recording", "a wrong clock"],
)
def test_what_is_no_backlog_clears(behind, seconds_a_row, run, caplog):
    assert states(CALM_STORM_CALM, behind, seconds_a_row=seconds_a_row, run=run) == [0, 1, 0]
    assert caplog.text.count("over a day behind") == (seconds_a_row == 1)
