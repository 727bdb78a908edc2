import asyncio
import itertools
import random
import resource
import shutil
import sqlite3
import threading
import time
from contextlib import closing, contextmanager, nullcontext

import numpy as np
import pytest

from qstream import InputError
from qstream.core.settings import Limits
from qstream.daemon import checkpointer
from qstream.daemon.store import Store, database, events
from qstream.daemon.store.checkpoints import CheckpointStore
from qstream.engine.snapshot import Key
from qstream.formats import checkpoint
from testbed.live import LiveDaemon
from tests.daemon.lives import Life, contents
from tests.engine.echo import Echo, frame

MANY = [f"mast/{number}" for number in range(30)]
ALARMED = {"echo": Echo(alarms={"high": {"above": 15, "clear": 12}})}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "a state? #1"


def sql(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


@contextmanager
def full_disk():
    """No file can be written, as the kernel enforces it."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


async def save_twice(folder, streams="s"):
    async with Life(folder) as life:
        await life.add(1, streams)
        await life.add(10, streams)


async def changes(life, *values):
    results = await life.take([frame([value]) for value in values])
    return [(event.number, event.state) for event in results.alarm_events()]


def test_arrays_and_plain_values_come_back_as_they_were():
    arrays = [
        np.arange(12.0).reshape(3, 4).T,
        np.array([1 + 2j, np.nan]),
        np.zeros((0, 3), np.uint32),
        np.array(True),
        np.arange(3, dtype=">i2"),
        np.array([(1, ([2, 3], 4))], [("a", "i8"), ("b", [("c", "f4", 2), ("d", "f8")])]),
    ]
    plain = {"": 1, "Tromsø": [None, 2**63, -np.inf], "by number": {1: "a"}}
    back = checkpoint.decode(checkpoint.encode(plain | {"arrays": arrays}))
    for got, given in zip(back.pop("arrays"), arrays, strict=True):
        np.testing.assert_array_equal(got, given, strict=True)
        assert got.flags.writeable
    assert back == plain


def test_other_bytes_are_not_a_checkpoint_and_a_newer_one_is_not_damage():
    with pytest.raises(InputError, match="does not start like"):
        checkpoint.decode(b"\x80\x04" + bytes(100))
    data = checkpoint.encode({})
    with pytest.raises(checkpoint.NewerFormatError, match="format 4") as refusal:
        checkpoint.decode(data[:19] + b"\x04" + data[20:])
    assert not isinstance(refusal.value, ValueError)


async def test_only_what_changed_is_written_and_any_name_is_kept(folder):
    names = ["a", "A", "../x", "o'; DROP TABLE checkpoints; --", "nul\0l", "1", "01", "Tromsø"]
    async with Life(folder) as life:
        for value, name in enumerate(names):
            await life.add(value, [name])
        assert life.counts.written == len(names)
        modes = {path.stat().st_mode & 0o777 for path in folder.iterdir()}
        assert (folder.stat().st_mode & 0o777, modes) == (0o700, {0o600})
    async with Life(folder) as life:
        assert await life.add(10, names) == list(range(10, 10 + len(names)))


async def test_a_long_log_is_left_at_a_stop_and_read_at_the_next_start(folder, monkeypatch):
    monkeypatch.setattr(database, "_LONG_LOG_BYTES", 2**16)
    await save_twice(folder, MANY)
    assert (folder / "checkpoints-1.sqlite-wal").stat().st_size > 2**16
    async with Life(folder) as life:
        assert set(await life.add(100, MANY)) == {111}


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
    ],
    ids=["empty", "cut", "one bit"],
)
async def test_a_damaged_row_is_set_aside_and_the_previous_one_used(folder, damage):
    await save_twice(folder, "st")
    newest = folder / "checkpoints-1.sqlite"
    damaged = damage(sql(newest, "SELECT data FROM checkpoints WHERE stream = 's'")[0][0])
    sql(newest, "UPDATE checkpoints SET data = ? WHERE stream = 's'", damaged)
    async with Life(folder) as life:
        assert await life.add(100, "st") == [101, 111]
        assert life.counts.damaged == 1
    async with Life(folder) as life:
        assert (await life.add(100, "st"), life.counts.damaged) == ([201, 211], 0)
    assert [path.read_bytes() for path in folder.glob("*.damaged-*")] == [damaged]


@pytest.mark.parametrize(
    ("damage", "least_whole"),
    [
        (lambda data: b"", 0),
        (lambda data: b"not a database" * 10 + data[140:], 0),
        (lambda data: data[: len(data) // 2], 5),
        (lambda data: data[: 2 * 2**14] + bytes(2**14) + data[3 * 2**14 :], 0),
    ],
    ids=["empty", "header", "cut", "index"],
)
async def test_a_damaged_file_is_set_aside_and_costs_at_most_one_save(
    folder, damage, least_whole, monkeypatch
):
    monkeypatch.setattr(checkpointer, "_FEW_SAMPLES", 0)  # So that the rows fill many pages.
    await save_twice(folder, MANY)
    newest = folder / "checkpoints-1.sqlite"
    newest.write_bytes(damaged := damage(newest.read_bytes()))
    async with Life(folder) as life:
        sums = await life.add(100, MANY)
        assert set(sums) <= {101, 111} and sums.count(111) >= least_whole
        assert life.counts.damaged
    assert damaged in [path.read_bytes() for path in folder.glob(f"{newest.name}.damaged-*")]
    async with Life(folder) as life:
        assert await life.add(0, MANY) == sums
        assert life.counts.damaged == 0


async def test_random_damage_never_costs_more_than_one_save(tmp_path):
    streams, chance = MANY[:6], random.Random(0)
    await save_twice(tmp_path / "sound", streams)
    for trial in range(20):
        folder = shutil.copytree(tmp_path / "sound", tmp_path / str(trial))
        path = chance.choice(sorted(folder.glob("*.sqlite")))
        data = bytearray(path.read_bytes())
        for _ in range(chance.randint(1, 4)):  # Pages keep their structure at their two ends.
            at = chance.randrange(0, len(data), 2**14) + chance.randint(-120, 300)
            at = min(max(at, 64), len(data) - 8)  # Before that is the format's version.
            data[at : at + 8] = chance.randbytes(8)
        path.write_bytes(data)
        async with Life(folder) as life:
            sums = await life.add(100, streams)
            assert set(sums) <= {101, 111}, trial
        async with Life(folder) as life:
            assert await life.add(0, streams) == sums, trial


@pytest.mark.parametrize("name", ["checkpoints-1.sqlite", "events.sqlite"])
async def test_a_newer_format_is_refused_and_nothing_is_touched(folder, name):
    await save_twice(folder)
    sql(folder / name, "PRAGMA user_version = 4")
    (folder / "lock").unlink()
    (folder / "checkpoints-0.sqlite").write_bytes(b"unreadable to this release")
    before = contents(folder)
    with pytest.raises(checkpoint.NewerFormatError, match=f"{name} has checkpoint format 4"):
        Life(folder)
    assert contents(folder) == before


async def test_a_removed_folder_is_made_again_even_with_streams_that_left_memory(folder):
    async with Life(folder, ALARMED) as life:
        await life.add(20, "abc")
        life.router.evict(Key("echo", "c"))
        shutil.rmtree(folder)
        await life.add(1, "a")
        assert (life.counts.failed, life.counts.damaged) == (0, 0)
        assert len(life.checkpointer.history()) == 4
        with pytest.raises(OSError, match="another daemon"):
            Life(folder)
        shutil.rmtree(folder)
    async with Life(folder) as life:
        assert await life.add(100, "abc") == [121, 120, 120]


async def test_a_full_disk_is_counted_and_the_next_pass_catches_up(folder, caplog):
    async with Life(folder) as life:
        await life.add(1)
        with full_disk():
            assert await life.add(10) == [11]
        assert life.counts.failed == 1 and "filtering goes on" in caplog.text
        async with life.after_crash() as other:
            assert await other.add(100) == [101]
        assert await life.save() is None
        async with life.after_crash() as other:
            assert await other.add(100) == [111]
            assert other.counts.damaged == life.counts.damaged == 0


async def test_a_start_on_a_full_disk_resumes_and_saves_once_there_is_room(folder):
    await save_twice(folder)
    with full_disk():
        life = Life(folder)
        assert await life.add(100) == [111]
    async with life:
        assert life.counts.failed and not life.counts.damaged
    async with Life(folder) as life:
        assert await life.add(0) == [111]


async def test_a_failed_last_save_is_an_error(folder):
    life = Life(folder)
    await life.add(1)
    await life.add(1, save=False)
    with full_disk(), pytest.raises(OSError, match="the last save failed"):
        await life.checkpointer.close(life.router)


def test_a_daemon_whose_last_save_fails_exits_with_1(tmp_path):
    with LiveDaemon(tmp_path) as daemon:
        daemon.state.rename(tmp_path / "moved")
        daemon.state.write_text("a file in its place")
        assert daemon.stop() == 1
    assert "the last save failed" in daemon.log and "Traceback" not in daemon.log


async def test_a_task_that_cannot_be_saved_costs_no_other(folder):
    class Unsavable(Echo):
        def save(self, stream):
            return {"sum": np.array([object()])}

    with pytest.raises(OSError, match="plain values and arrays"):
        async with Life(folder, {"bad": Unsavable(), "echo": Echo()}) as life:
            await life.add(1)
    async with Life(folder) as life:
        assert await life.add(10) == [11]


async def test_a_pass_that_is_cancelled_is_made_up_for(folder, monkeypatch):
    monkeypatch.setattr(checkpointer, "_WRITE_BYTES", 1)
    async with Life(folder) as life:
        await life.add(1, MANY, save=False)
        await life.run_until(lambda: not life.router.groups["echo", MANY[1]].unsaved)
    async with Life(folder) as life:
        assert set(await life.add(10, MANY)) == {11}


@pytest.mark.parametrize("failing", range(4))
async def test_a_pass_that_fails_midway_is_made_up_for(folder, monkeypatch, failing):
    calls, write = itertools.count(), CheckpointStore.write

    def write_but_one(*given):
        with full_disk() if next(calls) == failing else nullcontext():
            write(*given)

    monkeypatch.setattr(checkpointer, "_WRITE_BYTES", 1)
    monkeypatch.setattr(CheckpointStore, "write", write_but_one)
    async with Life(folder) as life:
        await life.add(1, "abcd", save=False)
        assert isinstance(await life.save(), OSError)
        assert life.counts.written == failing
    assert life.counts.written == 4
    async with Life(folder) as life:
        assert await life.add(10, "abcd") == [11] * 4


async def test_an_idle_stream_leaves_memory_only_once_it_is_saved(folder):
    async with Life(folder, limits=Limits(idle=1)) as life:
        await life.take([frame([1])], now=1000.0)
        life.checkpointer.interval = 0.01
        with full_disk():
            await life.run_until(lambda: life.counts.failed > 4)
        assert life.router.groups
        await life.run_until(lambda: life.router.evicted)
        assert await life.add(10) == [11]


async def test_names_that_sent_one_sample_take_little_room(folder):
    async with Life(folder) as life:
        await life.add(1, list(map(str, range(300))))
    assert sum(path.stat().st_size for path in folder.iterdir()) < 300 * 2000


async def test_two_daemons_cannot_share_a_folder(folder):
    async with Life(folder):
        with pytest.raises(OSError, match="another daemon"):
            Life(folder)


@pytest.mark.parametrize("checkpointed", [True, False])
async def test_a_crash_neither_loses_an_alarms_state_nor_reuses_its_numbers(folder, checkpointed):
    async with Life(folder, ALARMED) as life:
        assert await changes(life, 4, 20) == [(0, 0), (1, 1)]
        if checkpointed:
            await life.save()
        assert await changes(life, 4) == [(2, 0)]
        async with life.after_crash() as other:
            assert await changes(other, 20) == [(3, -1), (4, 1)]
            assert [event.number for event in other.checkpointer.history()] == [4, 3, 2, 1, 0]


async def test_hysteresis_outlasts_an_unknown_state_and_a_crash(folder):
    async with Life(folder, ALARMED) as life:
        await life.take([frame([20])], now=1000.0)
        await life.checkpointer.record(life.router.tick(2000.0).alarm_events())
        async with life.after_crash() as other:
            assert await changes(other, 13) == [(2, 1)]


async def test_a_dead_sensor_is_noticed_after_a_crash_with_no_checkpoint(folder):
    async with Life(folder, ALARMED) as life:
        await life.take([frame([4])], now=1000.0)
        async with life.after_crash() as other:
            await other.run_until(lambda: other.router.groups)
            (event,) = other.router.tick(2000.0).alarm_events()
            assert (event.number, event.state) == (1, -1)


async def test_an_unknown_state_is_announced_after_a_crash_with_no_checkpoint(folder):
    async with Life(folder, ALARMED) as life:
        await life.take([frame([4])], now=1000.0)
        await life.checkpointer.record(life.router.tick(2000.0).alarm_events())
        async with life.after_crash() as other:
            await other.run_until(lambda: other.router.groups or other.router.evicted)
            (said,) = other.router.tick(time.time())
            assert (said.seq, said.fields["state"][0], said.fields["repeat"][0]) == (1, -1, 1)


async def test_events_do_not_wait_for_a_pass(folder, monkeypatch):
    reached, free, write = threading.Event(), threading.Event(), CheckpointStore.write
    monkeypatch.setattr(checkpointer, "RECORD_SECONDS", 60)
    monkeypatch.setattr(
        CheckpointStore, "write", lambda *given: (reached.set(), free.wait(), write(*given))
    )
    async with Life(folder, ALARMED) as life:
        await changes(life, 4)
        saving = asyncio.create_task(life.save())
        await asyncio.to_thread(reached.wait)
        await changes(life, 20)
        with Store(folder) as reader:
            seen = [event.state for event in reader.events.history(10)], reader.checkpoints.keys()
        free.set()
        await saving
        assert seen == ([1, 0], [])


async def test_events_that_meet_a_stalled_or_full_disk_go_out_and_are_stored_later(
    folder, monkeypatch
):
    free, flush = threading.Event(), events.EventStore.flush
    async with Life(folder, ALARMED) as life:
        await life.save()
        with full_disk():
            assert await changes(life, 4) == [(0, 0)]
            await life.save()
        assert life.counts.failed and not life.checkpointer.history()
        monkeypatch.setattr(events.EventStore, "flush", lambda s: (free.wait(), flush(s)))
        monkeypatch.setattr(checkpointer, "RECORD_SECONDS", 0.01)
        assert await changes(life, 20) == [(1, 1)]
        monkeypatch.setattr(checkpointer, "RECORD_SECONDS", 3600)  # It must not wait again.
        assert await changes(life, 4) == [(2, 0)]
        free.set()
    with Store(folder) as store:
        assert [event.number for event in store.events.history(10)] == [2, 1, 0]


async def test_events_that_are_offered_again_are_stored_once(folder):
    async with Life(folder, ALARMED) as life:
        first = (await life.take([frame([4])])).alarm_events()
        second = life.router.process([frame([20])], time.time()).alarm_events()
        await life.checkpointer.record(first + second)
        assert life.checkpointer.history() == second + first


async def test_the_history_is_bounded_but_keeps_each_alarms_newest(folder, monkeypatch):
    monkeypatch.setattr(events, "HISTORY", 5)
    async with Life(folder, ALARMED) as life:
        await life.add(20, "q", save=False)
        await changes(life, *[4, 20] * 10)
        assert [event.number for event in life.checkpointer.history()] == [19, 18, 17, 16, 15]
        with Store(folder) as store:
            assert store.load(Key("echo", "q"))["alarms"]["high"]["state"] == 1


@pytest.mark.parametrize("tasks", [{"echo": Echo()}, {"other": Echo()}])
async def test_an_alarm_that_was_removed_between_two_lives_ends_as_unknown(tmp_path, tasks):
    async with Life(tmp_path, {"echo": Echo(alarms={"high": {"above": 5}})}) as life:
        await life.add(1.0)
    async with Life(tmp_path, tasks) as life:
        told = []
        await life.run_until(
            lambda: told.extend(life.router.tick(time.time()).alarm_events()) or told
        )
    assert [(each.alarm, each.number, each.reason) for each in told] == [("high", 1, "removed")]
