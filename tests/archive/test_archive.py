"""The recorder and the archive's file, against plain counts."""

import itertools
import json
import sqlite3
import time
from contextlib import closing
from datetime import UTC

import numpy as np
import pandas as pd
import pytest

from qstream import Output
from qstream.alarms.state import CLEARED, RAISED, STOPPED, UNKNOWN, AlarmName, AlarmState
from qstream.archive import traces
from qstream.archive.recorder import Recorder
from qstream.cli.report import figures
from qstream.daemon.store.archive import Archive, under
from qstream.daemon.store.folder import Folder
from qstream.engine.router import Router
from qstream.engine.snapshot import Key
from qstream.formats.checkpoint import NewerFormatError
from qstream.monitoring.status import CheckpointCounts
from tests.cli.calls import call
from tests.engine.echo import Echo, frame

T, DAY, KEY = 1709632800.0, 86400.0, Key("echo", "s")
ALWAYS = -np.inf, np.inf


class Meter(Echo):
    output_fields = (Output("x", "level", "m/s", is_measured=True), *Echo.output_fields[1:])


class Vane(Echo):
    output_fields = (
        Output("x", "from", "°", range=(0, 360), is_measured=True),
        *Echo.output_fields[1:],
    )


class Site:
    def __init__(self, folder, task=None):
        self.folder, self.recorder = Folder(folder, "archive.lock"), Recorder()
        self.archive = Archive.at(self.folder, "archive.sqlite", CheckpointCounts())
        self.router = Router({"echo": task or Meter(alarms={"high": {"above": 10}})}, live=False)
        self.router.observer = self.recorder.record

    def feed(self, *frames, size=np.inf):
        self.router.process(frames, 0.0)
        self.archive.write(self.recorder.take(), size)

    def rows(self, seconds, key=KEY, fine=True):
        ((_, parts),) = self.archive.rows(*ALWAYS, fine=fine, key=key)
        return under(parts[-1][0], parts).merged(seconds, parts[-1][0].origins)

    def figures(self, start=-np.inf, stop=np.inf):
        period = figures.period_of([self.archive], start, stop, UTC)
        return figures.of_streams([self.archive], period)[0]

    def close(self):
        self.archive.file.close()
        self.folder.close()


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as site:
        yield site


@pytest.mark.parametrize("seed", range(4))
def test_each_minute_is_right_however_the_samples_are_cut_and_packed(site, seed, monkeypatch):
    monkeypatch.setattr("qstream.daemon.store.archive._JOURNAL_WRITES", 7)
    random, count = np.random.default_rng(seed), 20_000
    t = T + np.cumsum(
        0.01 + random.exponential(1, count) * random.choice([1, 300], count, p=[0.99, 0.01])
    )
    values = {name: random.standard_t(3, count).astype("f4").astype(float) for name in "sn"}
    values["s"][random.random(count) < 0.1] = np.nan
    for a, b in itertools.pairwise([0, *sorted(set(random.integers(1, count, 100))), count]):
        site.feed(*(frame(x[a:b], int(a), name, t=t[a:b]) for name, x in values.items()))
    for (name, x), seconds in itertools.product(values.items(), (60, 600)):
        rows = site.rows(seconds, Key("echo", name), fine=seconds == 60)
        plain = pd.Series(x, t).groupby(t // seconds)
        np.testing.assert_array_equal(rows.heads["samples"], plain.size())
        np.testing.assert_array_equal(rows.cells["count"][:, 0], plain.count())
        np.testing.assert_array_equal(rows.column("low")[:, 0], plain.min())
        np.testing.assert_array_equal(rows.column("high")[:, 0], plain.max())
        np.testing.assert_allclose(rows.column("mean")[:, 0], plain.mean(), atol=1e-5)
        at, known = rows.heads["t"] + rows.cells["high_at"][:, 0], ~np.isnan(x)
        peaks = pd.Series(x[known], t[known]).groupby(t[known] // seconds).idxmax()
        np.testing.assert_allclose(at[plain.count() > 0], peaks, atol=1e-3, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_stoppages_within_one_minute_keep_their_own_peaks(site, seed, both_ways):
    x = np.random.default_rng(seed).uniform(0, 15, 400).astype("f4").astype(float)
    for k in range(0, 400, 50):
        site.feed(*(frame(x[n : n + 10], n, t=T + n, dt=1.0) for n in range(k, k + 50, 10)))
    runs = [list(run) for high, run in itertools.groupby(range(400), lambda n: x[n] > 10) if high]
    alarm = site.figures().alarms["high"]
    found = [(each.since, each.seconds, each.peak) for each in alarm.stoppages]
    assert found == [(T + run[0], len(run), x[run].max()) for run in runs]
    assert (alarm.hours_raised, alarm.hours_unknown) == (sum(map(len, runs)) / 3600, 0)


def test_a_mean_direction_goes_round_north(tmp_path):
    with closing(Site(tmp_path, Vane())) as site:
        site.feed(frame([350, 20, 340, 2], 0, t=T, dt=0.25), frame([3], 4, t=T + 30))
        assert site.rows(60).column("mean")[0, 0] == pytest.approx(359)


@pytest.mark.parametrize("days", [60, -60])
def test_a_wrong_clock_neither_erases_nor_stretches_anything(site, days):
    for n, offset in enumerate([0, 0, days * DAY, 0, 0]):
        site.feed(frame(np.full(100, 12.0), 100 * n, t=T + 100 * n + offset, dt=1.0))
    assert site.rows(60).heads["samples"].sum() == 500
    stream = site.figures(T, T + 500)
    assert stream.available == pytest.approx(0.8)
    assert stream.alarms["high"].hours_unknown * 3600 == pytest.approx(100, abs=30)
    assert site.figures().alarms["high"].hours_raised * 3600 == pytest.approx(500, abs=60)


def test_samples_that_are_read_again_after_a_crash_count_once(tmp_path):
    x = np.repeat([5.0, 12, 5], 100)
    for _ in range(2):
        with closing(Site(tmp_path)) as site:
            site.feed(frame(x, 0, t=T, dt=1.0))
            stream = site.figures(T, T + 600)
    (stoppage,) = stream.alarms["high"].stoppages
    assert (stoppage.seconds, stream.available) == (100, 0.5)


def test_a_full_archive_merges_what_was_written_first_and_only_then_drops_it(site, caplog):
    caplog.set_level("INFO")
    size, calm = 10**6, np.full(1440, 5.0)
    for n in range(300):  # Its clock runs backwards, so the first written are the latest in time.
        site.feed(frame(calm, 0, t=T - n * DAY, dt=60.0, run=n), size=size)
    assert caplog.text.index("ten minutes") < caplog.text.index("dropped")
    samples = (rows := site.rows(60)).heads["samples"]
    days = np.unique((T + DAY - 1 - rows.heads["t"]) // DAY)
    assert days.tolist() == list(range(300 - len(days), 300))
    assert 15 < len(days) < 300 and samples.sum() > 1440 * (len(days) - 1)
    assert set(samples[:1440]) == {1} and np.median(samples[-144:]) == 10
    site.close()
    assert size / 2 < site.archive.file.path.stat().st_size <= size


def test_rows_outlive_a_change_of_the_stage(site):
    site.feed(frame([1], 0, t=T, dt=1.0))
    site.router.configure({"echo": Echo()}, site.router.limits, 0.0)
    site.feed(frame([2], 1, t=T + 60, dt=1.0))
    assert site.figures().extremes[0][1:4] == (1, 1.5, 2)


def test_an_archive_of_a_newer_format_is_refused(site, tmp_path):
    site.feed(frame([1], 0, t=T))
    site.close()
    with closing(sqlite3.connect(tmp_path / "archive.sqlite")) as file:
        assert file.execute("PRAGMA user_version").fetchall() == [(1,)]
        file.execute("PRAGMA user_version = 2")
    with pytest.raises(NewerFormatError, match="archive format 2"):
        Site(tmp_path)


def test_streams_beyond_the_first_keep_less_detail_and_all_their_minutes(site, monkeypatch):
    monkeypatch.setattr(traces, "_LONG_BYTES", 2**16)
    names = [f"s{n}" for n in range(1100)]
    for n in range(2):
        site.feed(
            *(frame(np.full(60, k), 60 * n, s, t=T + 60 * n, dt=1.0) for k, s in enumerate(names))
        )
    details = [len(site.recorder.streams[f"echo/{name}"].detail()) for name in ("s0", "s1099")]
    assert details == [120, traces.SHORT]
    assert site.rows(60, Key("echo", "s1099")).column("mean")[:, 0].tolist() == [1099, 1099]


def test_a_sensor_that_died_long_ago_is_unknown_to_the_end_of_the_archive(site, monkeypatch):
    site.feed(frame(np.full(3600, 5.0), 0, t=T, dt=1.0))
    later = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    site.feed()
    assert site.figures().alarms["high"].hours_unknown == pytest.approx(2, abs=0.01)


def report(folder, *options):
    (folder / "site.toml").write_text('[state]\ndirectory = "."')
    return call("report", folder / "site.toml", "--json", *options)


def test_a_backlog_beyond_the_size_keeps_its_newest_days_and_the_report_says_so(site, tmp_path):
    x = np.where(np.arange(1440 * 90) % 1440 == 700, 12.0, 5.0)
    site.feed(frame(x, 0, t=T, dt=60.0), size=10**6)
    days = site.rows(DAY).heads["samples"].sum() / 1440
    stream = site.figures()
    assert 10 < days < 90 and stream.available == pytest.approx(1)
    assert len(stream.alarms["high"].stoppages) == pytest.approx(days, abs=1)
    status, _, err = report(tmp_path, "--from", "2024-03-06", "--to", "2024-03-10")
    assert status == 2 and "has dropped what it held up to 2024-05" in err


def test_a_damaged_page_costs_a_report_only_its_own_rows(site, tmp_path, monkeypatch):
    monkeypatch.setattr("qstream.daemon.store.archive._JOURNAL_WRITES", 1)
    for n in range(200):
        site.feed(frame(np.full(6, 5.0), 6 * n, t=T + 3600 * n, dt=600.0))
    site.close()
    data = bytearray((path := site.archive.file.path).read_bytes())
    page = data.index(np.float64(T + 3600 * 50 + 600).tobytes()) // 4096 * 4096
    data[page : page + 4096] = bytes(4096)
    path.write_bytes(data)
    _, out, err = report(tmp_path)
    assert "is damaged" in err and 0.95 < json.loads(out)[0]["available"] < 1


def test_a_period_may_cut_a_loggers_rows(site):
    site.feed(frame([5, 9, 6, 5], 0, t=T, dt=600.0))
    stream = site.figures(T + 900, T + 1500)
    assert (stream.available, stream.peak.high) == (1, 6)


def test_a_group_has_one_stoppage_through_a_restart_and_its_members_peak(site, monkeypatch):
    site.feed(frame([5] * 10 + [11, 14, 12] * 10 + [5] * 10, 0, t=T, dt=1.0))
    changes = {0: CLEARED, 10: RAISED, 20: UNKNOWN, 25: RAISED, 40: CLEARED}
    for number, (t, state) in enumerate(changes.items()):
        monkeypatch.setattr(time, "time", lambda t=t: T + t)
        reason = STOPPED * (state == UNKNOWN)
        site.recorder.record_group(AlarmState(AlarmName.of_group("all"), state, reason, number))
    site.feed()
    streams = figures.of_streams([site.archive], figures.period_of([site.archive], *ALWAYS, UTC))
    figures.add_group_peaks(streams, {"all": ["groups/alarms/some"], "some": ["echo/*"]})
    (stoppage,) = streams[0].alarms["all"].stoppages
    assert (stoppage.seconds, stoppage.skipped, stoppage.peak) == (25, 5, 14)
