"""A partition's results as a function of its log, and the placing of streams. No server is used."""

import itertools
import zlib

import numpy as np
import pytest

from qstream import InputError
from qstream.cluster.entries import ANNOUNCE, FrameBundle
from qstream.cluster.log import LogEntry
from qstream.cluster.state import PartitionState
from qstream.config import parse
from qstream.config.placement import Partitioning
from qstream.formats import message
from qstream.monitoring.status import ClusterStatus
from qstream.net.link import Link
from tests.engine.echo import frame

START = 1e9
ALARM = {"high": {"above": 1.0, "hold": 0.1, "stale": 2}}
STAGES = {
    "each": {"streams": "s/*", "alarms": ALARM},
    "chained": {"streams": "each/*", "alarms": ALARM},
    "round": {"ring": ["s/0", "s/1"], "wait": 0.3, "alarms": ALARM},
    "joined": {"streams": ["s/2", "s/3"], "inputs": ["s/0", "each/s/1"], "wait": 0.3},
}


def configured(stages):
    tables = {name: {"task": "tests.engine.echo:Echo"} | keys for name, keys in stages.items()}
    return parse({"stages": tables, "limits": {"idle": 5}})


def started(config, parts=()):
    state = PartitionState(0, config, ClusterStatus(Link("cluster"), 1))
    for part in parts:
        state.restore(part)
    return state


def as_log(events):
    """Entries from pairs of a time and either frames or raw data."""
    for position, (time, data) in enumerate(events, 1):
        if not isinstance(data, bytes):
            messages = [(each.stream, message.encode(each)) for each in data]
            data = FrameBundle("writer", position, messages).encode()
        yield LogEntry("qstream.frames.0", data, position, START + time, 0)


def random_events(rng):
    """Four sensors, with losses, repeats, long frames, a silence and takeovers."""
    time, seqs, before = 0.0, [0] * 4, []
    for number in range(300):
        time += 30 if number == 150 else rng.exponential(0.02)
        frames = []
        for k in rng.integers(4, size=rng.integers(4)):
            rows = rng.choice([1, 2, 5, 300], p=[0.6, 0.2, 0.19, 0.01])
            seq = seqs[k] + rng.choice([0, 3], p=[0.95, 0.05])
            values, seqs[k] = rng.normal(np.sin(time), 0.5, rows), seq + rows
            frames.append(frame(values, int(seq), f"s/{k}", t=START + 0.05 * seq, dt=0.05))
        yield (
            time,
            ANNOUNCE if rng.random() < 0.02 else frames + before * (rng.random() < 0.05) or b"",
        )
        before = frames


def results_of(state, entries):
    return list(itertools.chain.from_iterable(state.apply(entries)))


def encoded(results):
    return [(entry, each.stream, message.encode(each)) for entry, each in results]


@pytest.mark.parametrize("seed", range(30))
def test_results_depend_neither_on_batching_nor_on_takeovers(seed):
    rng, config = np.random.default_rng(seed), configured(STAGES)
    entries = list(as_log(random_events(rng)))
    alone, together, passed = (started(config) for _ in range(3))
    expected = encoded(result for entry in entries for result in results_of(alone, [entry]))
    assert {name.partition("/")[0] for _, name, _ in expected} == set(STAGES)
    assert encoded(results_of(together, entries)) == expected

    found, cuts = [], [0, *sorted(rng.integers(len(entries), size=12)), len(entries)]
    for start, stop in itertools.pairwise(cuts):
        found += encoded(results_of(passed, entries[max(start - 2, 0) : stop]))
        passed = started(config, list(passed.save()))
    assert found == expected


def states(results):
    """Each alarm row as its number, its state, and whether it is a repeat."""
    alarms = (each for _, each in results if each.is_alarm)
    return [
        (each.seq, *(each.fields[name].item() for name in ("state", "repeat"))) for each in alarms
    ]


def test_a_new_owner_withdraws_a_stale_all_clear_before_it_announces():
    config = configured({"each": {"streams": "s/*", "alarms": ALARM}})
    calm, soon, late = as_log([(0, [frame([0.0], 0, "s/0")]), (0.2, ANNOUNCE), (9, ANNOUNCE)])
    state = started(config)
    assert states(results_of(state, [calm])) == [(0, 0, 0)]
    state = started(config, state.save())
    assert states(results_of(state, [soon])) == [(0, 0, 1)]
    assert states(results_of(started(config, state.save()), [late])) == [(1, -1, 0), (1, -1, 1)]


def test_an_all_clear_does_not_survive_a_restart_with_a_lower_level():
    before, after = (
        configured({"each": {"streams": "s/*", "alarms": {"high": {"above": level}}}})
        for level in (5, 1)
    )
    sample, takeover = as_log([(0, [frame([3.0], 0, "s/0")]), (0.2, ANNOUNCE)])
    state = started(before)
    assert states(results_of(state, [sample])) == [(0, 0, 0)]
    found = states(results_of(started(after, state.save()), [takeover]))
    assert {(number, state) for number, state, _ in found} == {(1, -1)}


@pytest.mark.parametrize(
    ("stages", "together", "apart"),
    [
        (
            {"x": {"ring": ["a", "b"]}, "y": {"ring": ["c", "d"]}, "z": {"ring": ["d", "b"]}},
            "abcd",
            "e",
        ),
        ({"x": {"streams": ["b", "c"], "inputs": ["a"]}}, "abc", "d"),
        ({"x": {"streams": "m*", "inputs": ["b", "a"]}}, ["a", "b", "m1", "m2"], ["n1"]),
        (
            {"x": {"streams": "m*", "inputs": ["a"]}, "y": {"ring": ["m1", "z"]}},
            ["a", "m7", "z"],
            "b",
        ),
        (
            {"x": {"streams": "m*", "inputs": ["a"]}, "y": {"streams": "*1", "inputs": ["b"]}},
            "ab",
            "c",
        ),
        (
            {"x": {"streams": "m*", "inputs": ["a"]}, "y": {"streams": "n*", "inputs": ["b"]}},
            "am",
            "b",
        ),
        ({"x": {}, "y": {"ring": ["x/a", "x/b"]}}, "ab", "c"),
        ({"x": {"streams": "m*"}, "y": {"streams": "x/*", "inputs": ["x/m0"]}}, ["m0", "m1"], "n"),
        ({"x": {}, "y": {"streams": "x/*"}, "z": {"inputs": ["x/{}"]}}, "a", "bc"),
    ],
)
def test_streams_that_meet_go_by_their_least_name_and_others_by_their_own(stages, together, apart):
    placed = Partitioning(configured(stages).stages, 2**32)
    assert set(map(placed.of, together)) == {zlib.crc32(together[0].encode())}
    assert [placed.of(name) for name in apart] == [zlib.crc32(name.encode()) for name in apart]


def test_results_stay_in_their_inputs_partition():
    placed = Partitioning(configured(STAGES | {"joined": {}}).stages, 2**32)
    assert placed.of_input("chained/each/s/3") == placed.of("s/3") != placed.of("s/1")
    assert placed.of_input("round/ring") == placed.of("s/1")


def test_side_streams_that_cannot_be_placed_are_refused_by_name():
    stages = configured({"pairs": {"streams": "mast/*", "inputs": ["{}/top"]}}).stages
    with pytest.raises(InputError, match=r"stage pairs: .*'mast/\*/top'"):
        Partitioning(stages, 16)
