import copy
import logging

import numpy as np
import pytest

from qstream import Flag
from qstream.alarms.state import STATUS
from qstream.core.settings import Limits
from qstream.engine.router import Router
from qstream.engine.snapshot import Key, with_event
from tests.engine.echo import Echo, frame

CALM, STORM = 4.0, 20.0


class Watch:
    """A router with one alarm, ticked ten times a second, and all that the alarm has said."""

    def __init__(self, stage=None, saved=None, now=0.0, **alarm):
        self.stage, self.now, self.events, self.frames = stage or {}, now, [], []
        self.router = Router(self.tasks(alarm), Limits(idle=5), load=lambda _: saved)

    def tasks(self, alarm):
        rule = alarm if "below" in alarm else {"above": 15, **alarm}
        return {"echo": Echo(alarms={"high": rule}, **self.stage)}

    def note(self, results):
        self.events += results.alarm_events()
        self.frames += [(self.now, event.frame) for event in results.events]

    def send(self, *frames):
        self.note(self.router.process(frames, self.now))
        return self

    def wait(self, seconds):
        for _ in range(round(10 * seconds)):
            self.now = round(self.now + 0.1, 6)
            self.note(self.router.tick(self.now))
        return self

    def feed(self, values, clock=lambda now: now, numbered=True, dt=1.0, every=1.0, **rest):
        """A sample a second, numbered by our own clock."""
        for value in values:
            seq = round(self.now / every) if numbered else None
            self.send(frame([value], seq, t=clock(self.now), dt=dt, **rest)).wait(every)
        return self

    def edit(self, **alarm):
        self.router.configure(self.tasks(alarm), self.router.limits, self.now)
        return self.wait(0.1)

    @property
    def told(self):
        return [(event.t, STATUS[event.state]) for event in self.events]

    @property
    def state(self):
        return self.told[-1][1]

    def snapshot(self):
        (group,) = self.router.groups.values()
        return copy.deepcopy(group.snapshot())


def series(values, **rest):
    return frame(values, 0, t=0.0, dt=1.0, **rest)


@pytest.mark.parametrize(("side", "sign"), [("above", 1), ("below", -1)])
def test_it_stays_raised_between_its_two_levels(side, sign):
    watch = Watch(**{side: sign * 10}, clear=sign * 8)
    watch.send(series(sign * np.array([0, 10, 11, 9, 11, 8, 9])))
    assert watch.told == [(0, "cleared"), (2, "raised"), (5, "cleared")]


def test_a_crossing_must_last_for_the_hold_time():
    watch = Watch(above=10, hold=2, clear_hold=1).send(
        series([0, 11, 11, 0, 11, 11, 11, 0, 11, 0, 0])
    )
    assert watch.told == [(0, "cleared"), (6, "raised"), (10, "cleared")]


def test_a_flagged_field_raises_nothing_and_warming_up_is_unknown():
    flags = [Flag.WARMING_UP, 0, Flag.TRANSIENT, 0, Flag.WARMING_UP]
    watch = Watch(field="sum").send(series([99, -99, 99, -99, 99], bad=flags))
    assert watch.told == [(1, "cleared"), (4, "unknown")]


@pytest.mark.parametrize("flag", [Flag.SPIKE, Flag.WARMING_UP, Flag.STUCK])
def test_a_measured_value_raises_whatever_its_flag_but_a_flagged_one_never_clears(flag):
    watch = Watch().send(series([STORM, CALM, CALM, CALM], bad=[flag, flag, flag, 0]))
    assert watch.told == [(0, "raised"), (3, "cleared")]


def test_lone_flagged_outliers_do_not_add_up_to_a_hold():
    watch = Watch(hold=2).send(series([CALM, STORM, CALM, STORM, CALM], bad=[0, 2, 2, 2, 2]))
    assert watch.told == [(0, "cleared")]


@pytest.mark.parametrize(("late", "raised"), [((3, 4, 5), True), ((3, 5, 7), False)])
def test_a_storm_that_came_late_raises_if_it_lasted(late, raised):
    watch = Watch(hold=2)
    watch.send(*(frame([CALM], n, t=float(n), dt=1.0) for n in range(10) if n not in late))
    watch.send(*(frame([STORM], n, t=float(n), dt=1.0) for n in late))
    assert watch.state == ("raised" if raised else "cleared")
    assert watch.wait(1).send(frame([CALM] * 3, 10, t=10.0, dt=1.0)).state == "cleared"


@pytest.mark.parametrize("stage", [{"needs_rate": True}, {"inputs": ("other",), "wait": 60}])
def test_a_sample_that_waits_raises_without_waiting(stage):
    watch = Watch(stage).send(frame([STORM], t=0.0)).wait(0.1)
    assert watch.state == "raised"
    assert next(watch.router.reports()).queued == 1


def test_a_refused_frame_still_raises():
    assert Watch({"needs_rate": True}).send(frame([STORM], 0)).state == "raised"


def test_silence_makes_it_unknown_until_results_return():
    watch = Watch(stale=5).feed([STORM]).wait(3.9)
    assert watch.state == "raised"
    watch.wait(0.3).feed([STORM])
    assert watch.told == [(0, "raised"), (5, "unknown"), (5.2, "raised")]
    assert watch.events[1].reason == "silent"


@pytest.mark.parametrize("dt", [1.0, None])
@pytest.mark.parametrize("numbered", [True, False])
def test_outages_never_lengthen_the_wait_for_unknown(numbered, dt):
    watch = Watch().feed([CALM] * 10, numbered=numbered, dt=dt)
    for _ in range(4):
        assert watch.wait(28).state == "cleared"
        assert watch.wait(6).state == "unknown"
        watch.feed([CALM] * 3, numbered=numbered, dt=dt)


@pytest.mark.parametrize("dt", [1.0, None])
@pytest.mark.parametrize("numbered", [True, False])
def test_nor_do_stamps_from_next_year(numbered, dt):
    feed = {"numbered": numbered, "dt": dt}
    watch = Watch().feed([CALM] * 10, **feed).feed([CALM] * 5, lambda now: now + 3e7, **feed)
    assert watch.feed([CALM] * 5, **feed).state == "cleared"
    assert watch.wait(30).state == "unknown"


def test_a_logger_that_uploads_now_and_then_is_not_stale_in_between():
    watch = Watch()
    for upload in range(6):
        watch.send(frame([CALM] * 100, 100 * upload, t=100.0 * upload, dt=1.0)).wait(100)
    assert [t for t, state in watch.told if t > 250] == []
    assert watch.wait(201).state == "unknown"


def after_two_backlogs():
    """Each is the 100 s that a steady sensor sent while nobody read."""
    watch = Watch().feed([CALM] * 5)
    for _ in range(2):
        began = watch.now
        watch.wait(100).send(frame([CALM] * 100, round(began), t=began, dt=1.0)).feed([CALM] * 2)
    return watch


def test_backlogs_after_outages_do_not_make_a_steady_sensor_a_slow_one():
    assert after_two_backlogs().feed([CALM] * 6).wait(31).state == "unknown"


def test_nor_do_they_keep_it_cleared_through_a_restart():
    before = after_two_backlogs()
    watch = Watch(saved=before.snapshot(), now=before.now + 1)
    watch.router.boot_time = 0.0
    watch.send(frame([np.nan], round(watch.now), t=watch.now, dt=1.0))
    assert (before.state, watch.state) == ("cleared", "unknown")


def test_a_sensor_that_dies_while_its_stage_warms_up_is_said_to_be_silent():
    watch = Watch().feed([CALM] * 40, bad=[Flag.WARMING_UP])
    assert watch.frames[-1][1].states[0].reason == "warming up"
    assert watch.wait(45).frames[-1][1].states[0].reason == "silent"


def test_nor_is_a_field_that_every_sixth_row_has():
    flags = np.where(np.arange(120) % 6, Flag.NO_GUST, 0)
    flags[60:] = Flag.NO_GUST
    watch = Watch().send(frame([CALM] * 120, 0, t=0.0, dt=600.0, bad=flags))
    assert watch.told[-2:] == [(12 * 600, "cleared"), ((54 + 18) * 600, "unknown")]


@pytest.mark.parametrize("dt", [1.0, None])
@pytest.mark.parametrize("clock", [lambda now: 7.0, lambda now: -now, lambda now: 100 * now])
def test_no_clock_keeps_a_hold_from_ending(clock, dt):
    watch = Watch(hold=5).feed([CALM] * 3, dt=dt).feed([STORM] * 7, clock, dt=dt)
    assert watch.state == "raised"


def test_times_in_milliseconds_are_named_and_hide_no_storm(caplog):
    watch = Watch(now=1.7e9, hold=2).feed([CALM, *[STORM] * 4], lambda now: 1e3 * now, False)
    assert watch.state == "raised"
    assert "milliseconds" in caplog.text


def test_two_devices_under_one_name_are_named_and_hide_no_storm(caplog):
    watch = Watch(hold=2)
    for n in range(20):
        watch.send(frame([STORM], n, dt=1.0), frame([STORM + 1], 9000 + n, dt=1.0)).wait(1)
    assert watch.state == "raised"
    assert "two devices" in caplog.text


def test_frames_that_are_refused_are_unusable_and_not_silence():
    watch = Watch(stale=5).feed([CALM] * 2)
    for _ in range(7):
        watch.send(frame([[[CALM]]], stream="s"), frame([[[CALM]]], stream="new")).wait(1)
    said = {each.stream: each.states[-1].reason for _, each in watch.frames}
    assert set(said.values()) == {"unusable samples"} and len(said) == 2


def test_an_edit_keeps_the_state_and_the_numbers():
    watch = Watch(clear=12).feed([CALM, STORM, 13]).edit(clear=12, clear_hold=2).feed([13, 13])
    assert watch.state == "raised"
    watch.edit(above=16).wait(30)
    assert [(event.number, event.state) for event in watch.events] == [(0, 0), (1, 1), (2, -1)]


@pytest.mark.parametrize("edit", [{"above": 3}, {"field": "sum"}, {"below": 1}])
def test_an_edit_that_voids_the_evidence_withdraws_the_all_clear(edit):
    watch = Watch().feed([CALM]).edit(**edit)
    assert (watch.state, watch.events[-1].reason) == ("unknown", "changed")


def test_a_removed_alarm_ends_as_unknown():
    watch = Watch().feed([CALM])
    watch.router.configure({"echo": Echo()}, watch.router.limits, watch.now)
    assert (watch.wait(0.1).state, watch.events[-1].reason) == ("unknown", "removed")


def test_a_stream_stays_in_memory_until_its_alarm_is_unknown():
    watch = Watch().feed([CALM]).wait(20)
    (group,) = watch.router.groups.values()
    assert not group.is_idle(watch.now)
    assert group.is_idle(watch.wait(11).now)


def test_a_sensor_that_died_while_the_daemon_was_down_is_unknown_at_the_start():
    after = Watch(now=9000.0)
    after.router.resume(Watch().feed([CALM]).snapshot(), after.now)
    assert [frame.fields["state"][0] for _, frame in after.wait(0.1).frames] == [-1]


def test_events_since_the_last_checkpoint_are_neither_forgotten_nor_renumbered():
    before = Watch().feed([STORM])
    saved = before.snapshot()
    saved = with_event(saved, before.feed([CALM]).events[-1])
    after = Watch(saved=saved, now=before.now).feed([STORM])
    assert [(event.number, event.state) for event in after.events] == [(2, 1)]


def test_each_of_many_streams_has_its_own_state_as_others_come_and_go():
    watch = Watch().send(*(frame([5.0 * n], 0, str(n)) for n in range(5)))
    watch.router.evict(Key("echo", "1"))
    watch.wait(20).send(frame([CALM], 1, "2")).wait(20)
    said = {each.stream.split("/")[1]: each.fields["state"][-1] for _, each in watch.frames}
    assert said == {"0": -1, "1": 0, "2": 0, "3": -1, "4": -1}


def test_a_named_stream_that_is_never_heard_is_unknown():
    watch = Watch({"streams": "mast"})
    watch.router.expect(0.0)
    ((_, said),) = watch.wait(1).frames
    assert (said.stream, said.fields["state"][0]) == ("echo/mast/alarms/high", -1)


@pytest.mark.parametrize(("every", "alarm"), [(1.0, {}), (10.0, {"stale": 12}), (100.0, {})])
def test_a_state_is_repeated_before_it_expires_and_expires_with_its_evidence(every, alarm):
    watch = Watch(**alarm).feed([CALM] * 12, dt=every, every=every)
    (_, event), *repeats = watch.frames
    assert {(each.seq, each.fields["repeat"][0]) for _, each in repeats} == {(event.seq, 1)}
    expiry = [each.fields["expires"][0] for _, each in watch.frames]
    assert all(now < expires for (now, _), expires in zip(repeats, expiry, strict=False))
    assert max(expiry) <= 11 * every + alarm.get("stale", max(30, 3 * every))


def test_it_watches_the_worst_node_and_warns_of_a_component_that_is_not_there(caplog):
    assert Watch().send(series([[CALM, STORM]])).state == "raised"
    with caplog.at_level(logging.ERROR):
        assert Watch(component=3).send(series([CALM])).told == []
    assert "no component 3" in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_how_results_are_cut_changes_no_event(seed):
    random = np.random.default_rng(seed)
    whole = series(random.normal(size=300), bad=random.choice([0] * 8 + [1, 8], 300))
    first, second = (Watch(above=0.2, clear=-0.2, hold=1, stale=2) for _ in range(2))
    for n in range(300):
        first.send(whole.cut(n, n + 1))
    assert first.told == second.send(whole).told
    assert {status for _, status in first.told} == set(STATUS.values())


def test_a_level_may_have_a_unit():
    watch = Watch(above="40 knots", clear="72 km/h").send(series([20.5, 20.6, 20.1, 20.0]))
    assert watch.told == [(0, "cleared"), (1, "raised"), (3, "cleared")]


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({}, "'above'"),
        ({"above": 1, "below": 0}, "'above'"),
        ({"above": 1, "clear": 2}, "'above'"),
        ({"above": "3 kV"}, "no unit of this field"),
        ({"above": "high"}, "expected a level"),
        ({"above": 1, "field": "summ"}, "did you mean 'sum'"),
    ],
)
def test_levels_that_make_no_sense_are_refused(wrong, cause):
    with pytest.raises(ValueError, match=cause):
        Echo(alarms={"high": wrong})


@pytest.mark.parametrize("numbered", [True, False])
def test_a_calm_backlog_clears_no_storm(numbered):
    watch = Watch(now=1e5, clear_hold=5).feed([STORM] * 5, numbered=numbered)
    watch.send(frame([CALM] * 600, 50_000 if numbered else None, t=5e4, dt=1.0))
    watch.feed([STORM] * 3, numbered=numbered)
    assert [state for _, state in watch.told] == ["raised"]
    assert watch.feed([CALM] * 7, numbered=numbered).state == "cleared"


def test_a_clock_that_was_set_back_clears_once_the_storm_is_stale():
    watch = Watch(now=1e5).feed([STORM] * 5)
    assert watch.feed([CALM] * 25, clock=lambda now: now - 3600).state == "raised"
    assert watch.feed([CALM] * 10, clock=lambda now: now - 3600).state == "cleared"


def test_a_stream_that_its_source_names_is_unknown_until_it_is_heard():
    watch = Watch()
    watch.router.expect(0.0, ["sensor"])
    ((_, first),) = watch.wait(0.1).frames
    assert (first.stream, first.fields["state"][0]) == ("echo/sensor/alarms/high", -1)


@pytest.mark.parametrize("flag", [Flag.MISSING, Flag.SPIKE, Flag.STUCK])
def test_a_later_stage_takes_no_flagged_row_for_evidence(flag):
    stages = {"a": Echo(), "b": Echo(streams="a/*", alarms={"high": {"above": 15}})}
    results = Router(stages).process([series([CALM] * 60, bad=[0] * 10 + [flag] * 50)], 1.0)
    assert [STATUS[event.state] for event in results.alarm_events()] == ["cleared", "unknown"]
