"""The alarm drill's judge finds a false all-clear, and only that."""

import pytest

from testbed.drills import alarm_judge, alarm_listeners
from testbed.drills.alarm_judge import Cause, Fault, Record, Sensor, Weather
from testbed.drills.alarm_listeners import Command, Word


@pytest.mark.parametrize(
    ("words", "fault", "is_wrong"),
    [
        ({101.5: "raised"}, None, False),
        ({103.0: "raised"}, None, True),
        ({}, None, True),
        ({101.0: "raised", 150.0: "cleared", 150.001: "raised"}, None, True),
        ({111.0: "unknown"}, Fault(Cause.FREEZE, 99.5, 120.0), False),
        ({112.0: "unknown"}, Fault(Cause.FREEZE, 99.5, 120.0), True),
        ({104.0: "raised"}, Fault(Cause.FREEZE, 95.0, 96.0), True),
        ({104.0: "raised"}, Fault(Cause.BROKER, 99.0, 120.0), True),
        ({100.5: "raised"}, Fault(Cause.CRASH, 50.0, 60.0), True),
    ],
)
def test_a_relay_is_judged_on_a_storm_that_begins_at_100(monkeypatch, words, fault, is_wrong):
    class Clock:
        now, strftime, gmtime = 0.0, alarm_judge.time.strftime, alarm_judge.time.gmtime
        monotonic = time = classmethod(lambda clock: clock.now)

    for module in alarm_judge, alarm_listeners:
        monkeypatch.setattr(module, "time", Clock)
    record, relay = Record({"a": Sensor(hold=0, stale=30)}, has_group=False), Command(None)
    Clock.now = 100.0
    record.note_weather("a", Weather.STORM)
    record.faults += [fault] if fault else []
    relay.words["a"] = [Word(*word) for word in ({1.0: "cleared"} | words).items()]
    Clock.now = 200.0
    assert bool(record.judge([relay]).wrong) == is_wrong
