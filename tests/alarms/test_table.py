import random

import pytest

from qstream.alarms import table as module
from qstream.alarms import text
from qstream.alarms.state import NO_SAMPLES, REMOVED, RESTARTED, STALLED, AlarmName, Level
from qstream.alarms.table import AlarmTable
from qstream.core.errors import InputError
from tests.net.waiting import state_of
from tests.sources.instruments import STAGES, configured


def named(*streams):
    return [f"gusts/{stream}/alarms/high" for stream in streams]


class Clocked:
    """A table, its clock, and each state that it has pushed."""

    def __init__(self, folder, monkeypatch, **groups):
        self.table, self.now, self.pushed = AlarmTable(), 100.0, []
        monkeypatch.setattr(module, "uptime", lambda: self.now)
        self.table.subscribers.append(self.pushed.append)
        self.table.configure(configured(folder, groups=groups).alarm_groups())

    def set(self, **states):
        self.table.update(state_of(name, 0, state, lasts=30) for name, state in states.items())
        return self

    def wait(self, seconds):
        for _ in range(4 * seconds):
            self.now += 0.25
            self.table.sweep()
        return self

    @property
    def states(self):
        return {state.name.stream or state.name.alarm: state.state for state in self.table}

    def events(self, group):
        events = (each.event for each in self.pushed if each.event)
        return [(each.number, each.state) for each in events if each.name.alarm == group]


@pytest.fixture
def clocked(tmp_path, monkeypatch):
    return lambda **groups: Clocked(tmp_path, monkeypatch, **groups)


def test_a_state_expires_as_it_is_read_and_a_group_with_it(clocked):
    at = clocked(both={"alarms": named("a", "b")}).set(a=0).wait(20).set(b=0).wait(9)
    assert at.states == {"both": 0, "a": 0, "b": 0}
    at.now += 2
    assert at.states == {"both": -1, "a": -1, "b": 0}
    assert at.wait(1).events("both") == [(0, 0), (1, -1)]


def test_no_clock_makes_a_state_outlast_its_stale(clocked):
    (at := clocked()).table.update([state_of("a", 0, 0, lasts=3600, stale=5.0)])
    assert at.wait(4).states == {"a": 0} and at.wait(2).states == {"a": -1}


def test_a_group_is_repeated_before_it_expires_while_its_members_are(clocked):
    at = clocked(site={"alarms": "gusts/*"})
    for _ in range(10):
        assert at.set(a=0).wait(10).states["site"] == 0
    repeats = [each.present for each in at.pushed if each.present.name.alarm == "site"]
    assert at.events("site") == [(0, 0)] and 9 < len(repeats) < 20


def test_after_a_stall_only_a_new_storm_is_believed_until_it_resumes(clocked):
    at = clocked(site={"alarms": "gusts/*"}).set(a=0, b=1).wait(1)
    at.now += 12
    assert set(at.states.values()) == {-1} and not at.table.is_working
    assert at.set(a=0, b=0, c=1).states == {"site": 1, "a": -1, "b": -1, "c": 1}
    at.table.resume(STALLED)
    assert at.states == {"site": 1, "a": 0, "b": 0, "c": 1}
    assert [state for _, state in at.events("site")] == [0, 1, -1, 1]


def test_a_named_member_counts_before_it_is_heard_and_no_members_is_unknown(clocked):
    at = clocked(both={"alarms": named("a", "b")}, none={"alarms": "gusts/quay/*"}).set(a=0)
    assert at.states == {"both": -1, "none": -1, "a": 0}
    assert at.table.get(AlarmName.of_group("both")).cause.name.stream == "b"


def test_a_removed_member_leaves_a_pattern_and_a_removed_group_keeps_its_numbers(clocked, tmp_path):
    at = clocked(site={"alarms": "gusts/*"}).set(a=0, b=1)
    at.table.update([state_of("b", 1, -1, reason=REMOVED)])
    at.table.configure([])
    assert at.states == {"a": 0}
    at.table.configure(configured(tmp_path, groups={"site": {"alarms": "*"}}).alarm_groups())
    assert at.events("site") == [(0, 0), (1, 1), (2, 0), (3, -1), (4, 0)]


@pytest.mark.parametrize("seed", range(10))
def test_groups_agree_with_a_plain_count_and_are_never_pushed_as_falsely_cleared(clocked, seed):
    def combined(states, need):
        return 1 if 1 in states else 0 if states and states.count(0) >= need else -1

    at = clocked(
        site={"alarms": ["groups/alarms/crane", "gusts/q*"]},
        crane={"alarms": named("main", "spare"), "need": 1},
    )
    rng, truth, heard = random.Random(seed), {}, {}
    for _ in range(300):
        before, stream = len(at.pushed), rng.choice(["main", "spare", "q1", "q2", "other"])
        truth[stream], heard[stream] = rng.choice([0, 0, 0, 1, -1]), at.now
        at.set(**{stream: truth[stream]})
        now = {name: state if at.now - heard[name] < 30 else -1 for name, state in truth.items()}
        crane = combined([now.get("main", -1), now.get("spare", -1)], 1)
        members = [crane, *(state for name, state in now.items() if name.startswith("q"))]
        expected = now | {"crane": crane, "site": combined(members, len(members))}
        assert at.states == expected
        for state in (each.present for each in at.pushed[before:] if each.present.state == 0):
            assert expected[state.name.stream or state.name.alarm] == 0
        at.wait(rng.choice([0, 0, 4, 16]))


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"a": {"alarms": "groups/alarms/b"}, "b": {"alarms": "groups/alarms/a"}}, "a circle"),
        ({"a": {"alarms": "groups/alarms/a"}}, "a -> a"),
        ({"a": {"alarms": "groups/alarms/*"}}, "group a: 'groups/alarms/\\*' matches no alarm"),
        ({"a": {"alarms": "gusts/x/alarms/hihg"}}, "is no alarm"),
        ({"a": {"alarms": named("x"), "need": 2}}, "needs 2 members"),
    ],
)
def test_a_group_that_can_not_work_is_refused(tmp_path, tables, cause):
    with pytest.raises(InputError, match=cause):
        configured(tmp_path, groups=tables)


def test_groups_are_refused_in_a_cluster_and_beside_a_stage_of_their_name(tmp_path):
    groups = {"site": {"alarms": "*"}}
    with pytest.raises(InputError, match="group site: a cluster has no groups"):
        configured(tmp_path, groups=groups, cluster={})
    with pytest.raises(InputError, match="can't be called 'groups'"):
        configured(tmp_path, groups=groups, stages={"groups": STAGES["gusts"]})


def test_a_group_whose_members_are_still_being_restored_says_so(tmp_path):
    table, group = AlarmTable(), AlarmName.of_group("site")
    table.interrupt(RESTARTED)
    table.configure(configured(tmp_path, groups={"site": {"alarms": named("a")}}).alarm_groups())
    assert table.get(group).reason == RESTARTED
    table.resume(RESTARTED)
    assert table.get(group).reason == NO_SAMPLES


@pytest.mark.parametrize(
    ("label", "said"), [("measured gust", "measured gust"), ("forecast gust", "last value")]
)
def test_a_restored_value_is_called_measured_if_it_can_be_nothing_else(label, said):
    state = state_of("a", 0, 1, level=Level(label=label, measured_label="measured gust"))
    assert text.finding(state) == f"{said} 20"
