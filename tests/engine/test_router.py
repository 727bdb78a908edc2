import copy

import numpy as np
import pytest

from qstream.core.frame import Frame
from qstream.core.settings import Limits, compile_patterns
from qstream.engine.router import Router
from tests.engine.echo import POISON, Echo, balanced, column, echo, frame, rows


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        ("mast/*", "mast/north/10m", True),
        ("mast/*", "mast", False),
        ("*/10m", "a/10m/b/10m", True),
        ("a*b*c", "acb", False),
        ("m[1]?", "m[1]?", True),
        ("m.", "mx", False),
        ("*a" * 30 + "*b", "a" * 250, False),
    ],
)
def test_only_a_star_is_special_in_a_pattern(pattern, name, matches):
    assert bool(compile_patterns((pattern,)).fullmatch(name)) == matches


def test_each_matching_stage_gets_the_frame_and_the_rest_is_counted():
    pipeline = Router({"all": Echo(streams="m/*"), "one": Echo(streams="m/1")})
    results = pipeline.process([frame([1], stream=s) for s in ("m/1", "m/2", "other")], 0.0)
    assert [result.stream for result in rows(results)] == ["all/m/1", "one/m/1", "all/m/2"]
    assert pipeline.unmatched == 1


def test_a_flood_of_names_stays_within_the_limit():
    pipeline = echo(Limits(streams=10))
    pipeline.process((frame([1], stream=f"wind/{n}") for n in range(5000)), 0.0)
    assert (len(balanced(pipeline)), pipeline.over_limit) == (10, 4990)
    assert pipeline.process([frame([1], stream="wind/0")], 0.0)


def test_a_refused_frame_is_counted_and_becomes_a_gap():
    pipeline = echo()
    wrong_field = Frame("s", {"y": np.ones(2)}, 1)
    frames = [frame([1], 0), wrong_field, frame([[[1]]], 3), frame([[1, 2]], 4), frame([2], 5)]
    results = pipeline.process(frames, 0.0)
    assert (column(results, "sum"), column(results, "skipped")) == ([1, 3], [0, 4])
    assert balanced(pipeline)[0].dropped == {"field": 2, "shape": 2}


def test_a_lasting_change_of_shape_is_followed():
    pipeline = echo()
    results = pipeline.process([frame([1], 0), *(frame([[n, 1]], n) for n in range(1, 6))], 0.0)
    assert [result.seq for result in results] == [0, 3, 4, 5]
    assert [report.used for report in balanced(pipeline)] == [3, 3]


def test_too_large_a_filter_is_refused_before_it_is_built():
    pipeline = echo(Limits(filter_bytes=2000))
    assert not pipeline.process([frame([[1] * 21])], 0.0)
    assert balanced(pipeline)[0].dropped == {"size": 1}


def test_an_exception_resets_that_stream_alone():
    pipeline = echo()
    frames = [frame([1], stream="good"), frame([1]), frame([POISON, np.nan]), frame([5])]
    results = pipeline.process([*frames, frame([1], stream="good")], 0.0)
    assert column(results, "sum") == [1, 1, 5, 2]
    good, bad = balanced(pipeline)
    assert (bad.events["reset"], bad.dropped, good.dropped) == (1, {"error": 2}, {})


def test_an_edit_keeps_the_state_unless_its_meaning_changes():
    stages = {name: Echo() for name in ("same", "wider", "tuned", "changed", "gone")}
    pipeline = Router(stages)
    pipeline.process([frame([1])], 0.0)
    stages = {
        "same": Echo(),
        "wider": Echo(streams=["s", "t"]),
        "tuned": Echo(gain=10),
        "changed": Echo(unit="ft"),
        "new": Echo(),
    }
    pipeline.configure(stages, Limits(), 0.0)
    sums = {r.stream: r.fields["sum"][0] for r in pipeline.process([frame([2])], 0.0)}
    assert sums == {"same/s": 3, "wider/s": 3, "tuned/s": 21, "changed/s": 2, "new/s": 2}


def test_an_evicted_stream_keeps_its_counts_and_resumes():
    saved = {}
    pipeline = Router({"echo": Echo()}, load=saved.get)
    pipeline.process([frame([1], 0)], 0.0)
    ((key, group),) = pipeline.groups.items()
    saved[key] = copy.deepcopy(group.snapshot())
    pipeline.evict(key)
    assert (pipeline.groups, balanced(pipeline)[0].used) == ({}, 1)
    assert column(pipeline.process([frame([1], 0), frame([2], 1)], 0.0), "sum") == [3]
    assert len(balanced(pipeline)) == 1


def test_an_hourly_sensor_is_neither_silent_nor_idle_between_samples():
    pipeline = echo(Limits(idle=60))
    for hour in range(3):
        pipeline.process([frame([hour], stream="slow")], 3600.0 * hour)
        pipeline.process([frame([hour], stream="fast")], 7200.0 + hour)
    slow, fast = pipeline.groups.values()
    now = 3 * 3600.0 + 100
    assert (slow.is_silent(now), slow.is_idle(now)) == (False, False)
    assert (fast.is_silent(now), fast.is_idle(now)) == (True, True)
