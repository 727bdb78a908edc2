"""What release 1 stored, against its own weights, counters and next results."""

import shutil

import msgpack
import numpy as np
import pytest

from qstream import Frame
from qstream.alarms.state import STATUS
from qstream.config import parse
from qstream.daemon.store import Store
from qstream.engine.router import Router
from qstream.engine.snapshot import Key
from qstream.formats import checkpoint
from tests.daemon.lives import Life, contents
from tests.released import archive, cases

GUST = "alarm-holding"


def tasks_of(*names):
    return parse({"stages": {name: cases.CASES[name].stage for name in names}}).stages


def frames_after(name):
    return [Frame(**frame) for frame in cases.CASES[name].frames_after()]


def assert_same_counts(router, expected, *, scores=True):
    reports = sorted(router.reports(), key=lambda report: report[:2])
    expected = sorted(expected, key=lambda report: (report["stage"], report["stream"]))
    for report, old in zip(reports, expected, strict=True):
        new = report._asdict()
        for each in (new, old := dict(old)):
            each["events"] = {event: count for event, count in each["events"].items() if count}
        names = old if scores else ("received", "used", "queued", "dropped", "lost", "events")
        assert {name: new[name] for name in names} == {name: old[name] for name in names}


def alarms_of(group):
    return {
        name: {"state": STATUS[alarm["state"]], "events": alarm["events"]}
        for name, alarm in group.alarms().items()
    }


def assert_same_results(results, expected):
    """The main field of each stream, and its flags; or an alarm's changes."""
    got = {}
    for frame in results:
        if not frame.is_event or (frame.is_alarm and not frame.fields["repeat"][0]):
            got.setdefault(frame.stream, []).append(frame)
    for stream, fields in expected.items():
        for name in ("state",) if "/alarms/" in stream else (next(iter(fields)), "flag"):
            values = np.concatenate([frame.fields[name] for frame in got[stream]])
            np.testing.assert_allclose(values, fields[name], rtol=1e-6, atol=1e-6, err_msg=stream)
        assert got[stream][0].seq == fields["seq"][0]


@pytest.mark.parametrize("name", cases.CASES)
def test_every_case_keeps_its_weights_counters_and_alarms(name):
    saved = checkpoint.decode(checkpoint.encode(checkpoint.decode(archive.checkpoint_bytes(name))))
    if (weights := archive.weights(name)) is not None:
        state = saved["learned"]["state"]
        (kept,) = (a for key, a in state.items() if key.endswith(("filter.weights", "clock.h")))
        np.testing.assert_allclose(kept, weights, rtol=1e-12, atol=1e-15)
    router = Router(tasks_of(name))
    router.adopt(saved)
    assert_same_counts(router, archive.facts(name)["reports"])
    assert alarms_of(*router.groups.values()) == archive.facts(name)["alarms"]


@pytest.mark.parametrize(
    "name", [GUST, "alarm-raised", "identify-waiting", "identify-waiting-seq", "beamform"]
)
async def test_a_state_folder_goes_on_as_the_release_did(name, tmp_path):
    folder = archive.write_state_folder(tmp_path / "state", name)
    async with Life(folder, tasks_of(name)) as life:
        life.router.boot_time = None  # The release went on from `cleared` with no `unknown`.
        results = await life.take(frames_after(name), cases.CASES[name].saved_at)
        assert_same_results(results, archive.results(name))
        after = archive.facts(name)["after"]
        assert_same_counts(life.router, after["reports"], scores=False)
        assert alarms_of(*life.router.groups.values()) == after["alarms"]


@pytest.mark.parametrize(
    ("name", "start", "reason"),
    [(GUST, 2900, "repeat"), ("forecast-times", 2900, "repeat"), ("forecast-faults", 1500, "late")],
)
def test_a_frame_from_before_the_upgrade_is_known(name, start, reason):
    case, router = cases.CASES[name], Router(tasks_of(name))
    router.adopt(checkpoint.decode(archive.checkpoint_bytes(name)))
    router.process([Frame(**case.frame("a", start, start + 100))], case.saved_at)
    (report,) = router.reports()
    assert (report.dropped[reason], report.events["restart"]) == (100, 0)


def test_a_clusters_store_goes_on_as_the_release_did():
    config, unpacker = parse(cases.CLUSTER), msgpack.Unpacker()
    unpacker.feed(b"".join(archive.partition_pieces()))
    *parts, last = map(checkpoint.decode, unpacker)
    assert [next(iter(part)) for part in parts] == ["group", "group", "parked"]
    facts, router = archive.facts("partition"), Router(config.stages, config.limits)
    assert last["place"][0] == facts["position"]
    for part in parts:
        router.adopt(*part.values())
    assert_same_counts(router, facts["reports"])
    assert alarms_of(router.groups["gusts", "mast"]) == facts["alarms"]
    frames, times = zip(*cases.entries_after(), strict=True)
    results = router.process([Frame(**frame) for frame in frames], times)
    assert_same_results(results, archive.results("partition"))


def received(folder, name=GUST):
    with Store(folder) as store:
        saved = store.load(Key(name, "a"))
        return saved and saved["members"]["a"]["counters"]["received"]


async def migrate(folder, tasks):
    async with Life(folder, tasks) as life:
        await life.run_until(lambda: life.router.groups or life.router.evicted)
        return life.counts


async def test_the_old_files_are_left_alone_and_never_replace_newer_learning(tmp_path):
    folder = archive.write_state_folder(tmp_path / "state", GUST, "beamform")
    old = contents(folder)
    async with Life(folder, tasks_of(GUST)) as life:
        await life.take(frames_after(GUST))
        await life.run_until(lambda: not life.checkpointer._store.checkpoints.unmigrated)
    await migrate(folder, tasks_of(GUST))
    assert old.items() <= contents(folder).items()
    assert received(folder) == 3200
    for name in old:
        (folder / name).unlink()
    assert (received(folder), received(folder, "beamform")) == (3200, 3000)


async def test_a_forgotten_stream_is_not_migrated_again(tmp_path):
    folder = archive.write_state_folder(tmp_path / "state", GUST, "beamform")
    await migrate(folder, tasks_of(GUST, "beamform"))
    with Store(folder, writing=True) as store:
        store.forget([Key(GUST, "a")])
    await migrate(folder, tasks_of(GUST, "beamform"))
    assert (received(folder), received(folder, "beamform")) == (None, 3000)


async def test_a_damaged_old_file_stays_and_the_previous_one_is_used(tmp_path):
    folder = archive.write_state_folder(tmp_path / "state", GUST)
    (latest,) = folder.iterdir()
    shutil.copy(latest, latest.with_suffix(".previous"))
    latest.write_bytes(latest.read_bytes()[:-1])
    old = contents(folder)
    assert (await migrate(folder, tasks_of(GUST))).damaged == 1
    assert (await migrate(folder, tasks_of(GUST))).damaged == 0
    assert received(folder) == 3000 and old.items() <= contents(folder).items()


def test_an_old_folder_with_a_file_of_a_newer_format_is_refused(tmp_path):
    folder = archive.write_state_folder(tmp_path / "state", GUST)
    (latest,) = folder.iterdir()
    latest.write_bytes(latest.read_bytes().replace(b"checkpoint\n\x01", b"checkpoint\n\x03"))
    before = contents(folder)
    with pytest.raises(checkpoint.NewerFormatError, match=latest.name):
        Life(folder)
    assert contents(folder) == before
