import asyncio
import csv
import os
import resource
import threading
import time

import numpy as np
import pytest
import sigmf
from hypothesis import given, settings
from hypothesis import strategies as st

from qstream.config import parse
from qstream.core.errors import InputError
from qstream.core.frame import Frame
from qstream.core.settings import Limits
from qstream.engine.router import Router
from qstream.net.link import Link
from qstream.sinks import rotation
from qstream.sinks.csv import CsvSink
from qstream.sinks.rotation import Volume, folder_of
from qstream.sinks.sigmf import SigmfSink
from tests.net.waiting import alarm, offering, until
from tests.sources.instruments import table_of

T = 1709632800.0


def result(seq, rows=1, stream="ahead/mast", width=2):
    values = (seq + np.arange(rows)[:, None]) / 3 * np.ones(width)
    return Frame(stream, {"forecast": values}, seq, T + seq, 1.0)


def tables(folder):
    files = sorted(folder.glob("*.csv"))
    return [list(csv.DictReader(path.read_text().splitlines())) for path in files]


def positions(folder):
    return [[int(row["seq"]) for row in table] for table in tables(folder)]


def opened(folder, link, **keys):
    return offering(CsvSink(type="csv", directory=folder, **keys), link)


async def write(offer, link, frame):
    before = link.messages + link.missed
    offer([frame])
    await until(lambda: link.messages + link.missed > before)


async def test_each_stream_has_its_own_file_with_every_digit(tmp_path):
    link = Link("files")
    async with opened(tmp_path, link) as offer:
        offer([result(0), result(0, stream="ahead/../../x"), result(1, rows=9000)])
    (table,) = tables(tmp_path / "ahead/mast")
    assert [float(row["forecast_1"]) for row in table] == [seq / 3 for seq in range(9001)]
    assert tables(tmp_path / "ahead/%2E%2E/%2E%2E/x")[0][0]["stream"] == "ahead/../../x"
    assert (link.missed, link.queued_bytes) == (0, 0)


async def test_a_new_file_begins_on_new_columns_size_and_restart(tmp_path):
    link = Link("files")
    async with opened(tmp_path, link, max_bytes=1024) as offer:
        await write(offer, link, result(0))
        await write(offer, link, result(1, rows=30))
        offer([result(31), result(32, width=3)])
    async with opened(tmp_path, link) as offer:
        offer([result(33, width=3)])
    assert positions(tmp_path / "ahead/mast") == [list(range(31)), [31], [32], [33]]


async def test_files_turn_at_midnight(tmp_path, monkeypatch):
    link = Link("files")
    async with opened(tmp_path, link) as offer:
        for hours in (0, 13, 14):
            monkeypatch.setattr(time, "time", lambda hours=hours: T + 3600 * hours)
            await write(offer, link, result(hours))
    names = sorted(path.name for path in (tmp_path / "ahead/mast").iterdir())
    assert names == ["20240305T100000Z.csv", "20240306T000000Z.csv"]
    assert positions(tmp_path / "ahead/mast") == [[0, 13], [14]]


@pytest.mark.parametrize("wrong_by", [60, -60, 0])
async def test_keep_deletes_only_what_is_old_by_the_running_time_too(
    tmp_path, monkeypatch, caplog, wrong_by
):
    folder, link, dated = tmp_path / "ahead/mast", Link("files"), set()
    folder.mkdir(parents=True)
    (folder / "notes.csv").touch()
    os.utime(folder / "notes.csv", (0, 0))
    caplog.set_level("INFO")
    for day in range(20):  # The sink starts anew each day, and on one of them its clock is wrong.
        now = T + 86400 * (day + wrong_by * (day == 12))
        monkeypatch.setattr(time, "time", lambda now=now: now)
        monkeypatch.setattr(rotation, "uptime", lambda: 0.0)
        async with opened(tmp_path, link, keep="5d") as offer:
            await write(offer, link, result(day))
            monkeypatch.setattr(rotation, "uptime", lambda: 86400.0)
        for path in set(folder.glob("2*.csv")) - dated:
            os.utime(path, (now, now))
            dated.add(path)
        kept = {seq for table in positions(folder) for seq in table}
        assert kept >= set(range(max(day - 5, 0), day + 1))
    assert kept - {12} == set(range(14, 20))
    assert (folder / "notes.csv").exists()
    assert caplog.text.count("deleted") == 20 - len(kept)


async def test_a_file_that_was_taken_away_is_followed_by_one_with_a_header(tmp_path):
    link = Link("files")
    async with opened(tmp_path, link) as offer:
        await write(offer, link, result(0))
        (tmp_path / "ahead").rename(tmp_path / "moved")
        offer([result(1)])
    assert positions(tmp_path / "ahead/mast") == [[1]]


async def test_a_full_disk_costs_counted_rows_and_leaves_no_half_row(tmp_path):
    link, usual = Link("files"), resource.getrlimit(resource.RLIMIT_FSIZE)
    async with opened(tmp_path, link) as offer:
        await write(offer, link, result(0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, usual[1]))
        try:
            await write(offer, link, result(1, rows=4000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert (link.missed, link.connected) == (4000, False)
        await write(offer, link, result(4001))
        assert link.connected
    assert positions(tmp_path / "ahead/mast") == [[0, 4001]]


async def test_many_streams_of_single_samples_cost_few_writes(tmp_path, monkeypatch):
    writes, write = [], Volume._write
    monkeypatch.setattr(Volume, "_write", lambda *both: writes.append(write(*both)))
    fields = {name: np.ones(1) for name in "abcdefghi"}
    async with offering(CsvSink(type="csv", directory=tmp_path), link := Link("files")) as offer:
        offer([Frame(f"a/{n}", fields, seq) for seq in range(20) for n in range(200)])
    assert (link.messages, link.missed, len(writes)) == (4000, 0, 200)


async def test_a_hung_disk_stalls_nothing_and_every_row_is_counted(tmp_path, monkeypatch):
    link, thaw = Link("files", Limits(queue_bytes=10_000)), threading.Event()
    monkeypatch.setattr(Volume, "_write", lambda *_: thaw.wait())
    async with asyncio.timeout(10), opened(tmp_path, link) as offer:
        for seq in range(100):
            offer([result(seq)])
            await asyncio.sleep(0)
        assert link.missed > 0
        assert link.queued_bytes <= 11_000
    thaw.set()
    assert link.missed == 100


async def test_a_folder_that_can_not_be_made_is_an_error_at_the_start(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(InputError, match=r"can't write in .*taken"):
        async with opened(tmp_path / "taken", Link("files")):
            pass


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.text("/.%2Eø\0-\\", max_size=6) | st.text(min_size=70), unique=True))
def test_every_name_has_a_folder_of_its_own_below_the_directory(names):
    folders = list(map(folder_of, names))
    assert len(set(folders)) == len(names)
    for folder in folders:
        assert not folder.is_absolute()
        assert all("." not in part and len(part.encode()) < 255 for part in folder.parts)


async def record(folder, *frames):
    async with offering(SigmfSink(type="sigmf", directory=folder), Link("recording")) as offer:
        offer(list(frames))
    (path,) = folder.rglob("*.sigmf-meta")
    recording = sigmf.fromfile(str(path))
    recording.validate()
    return recording


async def test_a_gap_in_a_sigmf_recording_starts_a_capture(tmp_path):
    output = np.array([1 + 2j, 3 - 4j])
    beams = [Frame("beam/a", {"output": output}, seq, T + seq / 8, 1 / 8) for seq in (0, 2, 12)]
    recording = await record(tmp_path, *beams, result(0))
    assert recording.read_samples().tolist() == 3 * output.tolist()
    assert recording.get_global_field("core:sample_rate") == 8
    assert [tuple(map(capture.get, sorted(capture))) for capture in recording.get_captures()] == [
        ("2024-03-05T10:00:00.000000Z", 0, 0),
        ("2024-03-05T10:00:01.500000Z", 12, 4),
    ]


async def test_a_quaternion_is_recorded_as_its_two_polarisations(tmp_path):
    recording = await record(tmp_path, Frame("beam/a", {"output": np.array([[1.0, 2, 3, 4]])}, 0))
    assert recording.read_samples().tolist() == [[1 + 3j, 2 + 4j]]


async def test_a_burst_far_beyond_the_queue_is_written_whole(tmp_path, monkeypatch):
    link, thaw, write = Link("files", Limits(queue_bytes=2**20)), threading.Event(), Volume._write
    monkeypatch.setattr(Volume, "_write", lambda *both: thaw.wait() and write(*both))
    async with opened(tmp_path, link) as offer:
        for seq in range(0, 150_000, 5000):  # Over three times the queue.
            offer([result(seq, rows=5000)])
            await until(lambda: link.queued_bytes < 2**19)
        thaw.set()
        await until(lambda: not link.queued_bytes)
    (table,) = tables(tmp_path / "ahead/mast")
    assert [float(row["forecast_1"]) for row in table] == [seq / 3 for seq in range(150_000)]
    assert (link.missed, [path.name for path in tmp_path.iterdir()]) == (0, ["ahead"])


async def test_a_table_of_an_alarm_has_its_changes_and_no_repeats(tmp_path):
    async with opened(tmp_path, Link("files")) as offer:
        offer([alarm("a", 0, 0, repeat=1), alarm("a", 1, 1), alarm("a", 1, 1, repeat=1)])
        offer([alarm("a", 2, -1)])
    (table,) = tables(tmp_path / "gusts/a/alarms/high")
    cells = [(row["seq"], row["status"], row["reason"], row["repeat"]) for row in table]
    assert cells == [("1", "raised", "", "false"), ("2", "unknown", "silent", "false")]


async def test_an_event_waits_for_a_disk_that_fails(tmp_path):
    link, obstacle = Link("files"), tmp_path / "gusts"
    obstacle.touch()
    async with opened(tmp_path, link) as offer:
        offer([alarm("a", 1, 1), result(0)])
        await until(lambda: not link.connected)
        obstacle.unlink()
    assert positions(tmp_path / "gusts/a/alarms/high") == [[1]]
    assert (positions(tmp_path / "ahead/mast"), link.missed) == ([[0]], 0)


async def test_batches_are_written_as_their_frames_would_be(tmp_path):
    router, rng = (
        Router(parse({"stages": {"a": {"task": "forecast"}}}).stages),
        np.random.default_rng(0),
    )
    seq, results = dict.fromkeys("xyz", 0), []
    for _ in range(6):
        frames = []
        for stream in "xyzx":
            wind = rng.normal(size=(int(rng.integers(1, 4)), 2))
            frames.append(Frame(stream, {"wind": wind}, seq[stream], 1.7e9 + seq[stream], 1.0))
            seq[stream] += len(wind)
        results.append(router.process(frames, 1.7e9).only(lambda stream: stream != "a/y"))
    for folder, form in (("batches", lambda each: each), ("frames", list)):
        async with offering(
            CsvSink(type="csv", directory=tmp_path / folder), link := Link("out")
        ) as offer:
            for each in results:
                offer(form(each))
        assert (link.messages, link.missed) == (18, 0)
    for stream in "xz":
        ours, theirs = (
            table_of(tmp_path / folder / "a" / stream) for folder in ("batches", "frames")
        )
        assert ours == theirs and len(ours) == seq[stream]
