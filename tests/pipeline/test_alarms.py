import numpy as np
import pytest
from qstream.stages.alarms import STATUS, Alarm, AlarmSettings

from qstream import Flag, Frame
from qstream.stages.forecast import GustVerification


def results(values, flags=0, start=0):
    """A row a second."""
    values = np.array(values, float)
    flags = np.broadcast_to(flags, len(values)).copy()
    return Frame("s", {"level": values, "flag": flags}, start, float(start), 1.0)


def told(events):
    changes = zip(events.times(), events.fields["state"], strict=True) if events else ()
    return [(t, STATUS[state]) for t, state in changes]


def new(**settings):
    return Alarm(AlarmSettings(field="level", **settings))


@pytest.mark.parametrize(("side", "sign"), [("above", 1), ("below", -1)])
def test_it_stays_raised_between_its_two_levels(side, sign):
    alarm = new(**{side: sign * 10}, clear=sign * 8)
    events = alarm.update(results(sign * np.array([0, 10, 11, 9, 11, 8, 9])), 0)
    assert told(events) == [(0, "cleared"), (2, "raised"), (5, "cleared")]


def test_a_crossing_must_last_for_the_hold_time():
    values = [0, 11, 11, 0, 11, 11, 11, 0, 11, 0, 0]
    events = new(above=10, hold=2, clear_hold=1).update(results(values), 0)
    assert told(events) == [(0, "cleared"), (6, "raised"), (10, "cleared")]


def test_flagged_rows_raise_nothing_and_warming_up_is_unknown():
    flags = [Flag.WARMING_UP, 0, Flag.TRANSIENT, 0, Flag.WARMING_UP]
    events = new(above=10).update(results([99, 0, 99, 0, 99], flags), 0)
    assert told(events) == [(1, "cleared"), (4, "unknown")]


def test_silence_makes_it_unknown_until_results_return():
    alarm = new(above=10, stale=5)
    alarm.update(results([11]), now=100)
    assert (alarm.expire(now=104), alarm.status) == (None, "raised")
    assert told(alarm.expire(now=106)) == [(5, "unknown")]
    assert told(alarm.update(results([11], start=20), now=120)) == [(20, "raised")]


def test_it_watches_the_worst_component_unless_one_is_named():
    frame = results([[0, 11]])
    assert told(new(above=10).update(frame, 0)) == [(0, "raised")]
    assert told(new(above=10, component=0).update(frame, 0)) == [(0, "cleared")]


@pytest.mark.parametrize("seed", range(3))
def test_how_results_are_cut_changes_no_event(seed):
    random = np.random.default_rng(seed)
    whole = results(random.normal(size=300), random.choice([0] * 8 + [1, 8], 300))
    first, second = (new(above=0.2, clear=-0.2, hold=1, stale=2) for _ in range(2))
    pieces = [event for n in range(300) for event in told(first.update(whole.cut(n, n + 1), 0))]
    assert pieces == told(second.update(whole, 0))
    assert {status for _, status in pieces} == set(STATUS.values())


@pytest.mark.parametrize("wrong", [{}, {"above": 1, "below": 0}, {"above": 1, "clear": 2}])
def test_levels_that_make_no_sense_are_refused(wrong):
    with pytest.raises(ValueError, match="'above'"):
        new(**wrong)


def test_gusts_that_came_unannounced_and_alarms_that_came_alone_are_counted():
    frame = results(np.isin(np.arange(100), [10, 70]) * 30)
    frame.fields["gust"] = np.isin(np.arange(100), [13, 14, 40]) * 30.0
    frame.fields["valid_time"] = frame.times() + 5
    verification = GustVerification(threshold=20)
    verification.update(frame, new(above=20).update(frame, 0))
    assert verification.summary() == {"gusts": 2, "misses": 1, "alarms": 2, "false_alarms": 1}
