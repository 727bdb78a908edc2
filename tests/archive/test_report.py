"""Reports of recordings and of a daemon, against plain counts."""

import itertools
import json
import re
import signal
import time
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from qstream import Frame, Publisher
from qstream.config import StateSettings
from qstream.daemon.archiver import Archiver
from qstream.monitoring.status import Status
from testbed.live import LiveDaemon, wait_until
from tests.cli.calls import T, call, write_table
from tests.engine.echo import echo, frame

HOSTILE = "<img src=x onerror=alert(1)></svg>$x$&amp;"
SITE = """
[sources.in]
type = "zeromq"
socket = "pull"
bind = "$source"

[stages.gusts]
task = "forecast"
target = "gust"
horizon = "10s"
alarms.stop = { field = "gust", above = 20 }

[groups.beacon]
alarms = ["gusts/crane/alarms/stop"]
"""


class Page(HTMLParser):
    """A report's tags, its text, and the cells of its tables by their class."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.tables, self._cell = set(), "", {}, None
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert all(v.startswith("#") for n, v in attributes if n.endswith(("href", "src")))
        if tag == "table":
            self._rows = self.tables.setdefault(dict(attributes).get("class"), [])
        elif tag == "tr":
            self._cell = None
        elif tag == "td":
            self._rows += [[]] * (self._cell is None)
            self._cell = self._rows[-1]
            self._cell.append("")

    def handle_endtag(self, tag):
        self._cell = None if tag == "tr" else self._cell

    def handle_data(self, data):
        self.text += data
        if self._cell:
            self._cell[-1] = " ".join(f"{self._cell[-1]} {data}".split())


def storms(gusts, level):
    """The first index, length and peak of each run above a level."""
    runs = itertools.groupby(enumerate(gusts), lambda each: each[1] > level)
    found = (list(run) for is_above, run in runs if is_above)
    return [(run[0][0], len(run), max(value for _, value in run)) for run in found]


def iso(t):
    return datetime.fromtimestamp(t, UTC).isoformat()


def assert_reported(page, t, gusts, level):
    expected = storms(gusts, level)
    assert [(row[1], row[3], row[4]) for row in page.tables["stoppages"]] == [
        (
            iso(t[first]),
            f"{n // 6} h {n % 6 * 10} min" if n > 5 else f"{10 * n} min 0 s",
            f"{peak:.2f} m/s",
        )
        for first, n, peak in expected
    ]
    summary = page.tables[None][0]
    assert summary[2] == f"{gusts.max():.2f} m/s {iso(t[gusts.argmax()])}"
    assert summary[4:6] == [str(len(expected)), f"{sum(n for _, n, _ in expected) / 6:.2f}"]
    return summary


def test_a_loggers_report_lists_every_stoppage_and_its_outage(tmp_path):
    random, n = np.random.default_rng(0), np.arange(2000)
    speed = (9 + 6 * np.sin(n / 40) + random.normal(0, 0.7, len(n))).round(2)
    gusts, t = (1.3 * speed + random.random(len(n))).round(1), T + 600 * n
    kept = (n < 1190) | (n >= 1202)
    columns = [HOSTILE] * len(n), map(iso, t), speed, gusts, random.normal(270, 5, len(n)).round()
    rows = itertools.compress(zip(*columns, strict=True), kept)
    path = write_table(tmp_path / "mast.csv", "site,time,speed,gust,direction", rows)
    alarm = "--set", "alarms.stop={field='gust', above=20}"
    options = "--by", "site", "--target", "gust", *alarm, "--report", tmp_path / "r.html"
    assert call("replay", path, *options, "--from", iso(t[200])).status == 0

    summary = assert_reported(page := Page(tmp_path / "r.html"), t[200:], gusts[200:], 20)
    # The last row before the outage is evidence for three intervals.
    assert (summary[1], summary[6]) == (f"{100 * 1788 / 1800:.2f}%", f"{10 / 6:.2f}")
    assert page.tables["gaps"] == [[iso(t[1190]), iso(t[1202]), "2 h 0 min"]]
    assert HOSTILE in summary[0] and not page.tags & {"img", "script", "link"}
    assert "Where the wind came from" in page.text and "Level of stop" in page.text


def test_the_masts_january(recordings, tmp_path):
    table = pd.read_csv(path := recordings / "stations/mast_10min.csv.gz", index_col=0)
    t = (pd.to_datetime(table.index) - pd.Timestamp(0)).total_seconds().to_numpy()
    month = table.index.str.startswith("2017-01")
    columns = "--columns", "speed=Spd80mN,gust=Spd80mNMax,direction=Dir38mS"
    period = "--from", "2017-01-01", "--to", "2017-02-01", "--report", tmp_path / "r.html"
    alarm = "--target", "gust", "--set", "alarms.stop={field='gust', above=20}"
    assert (outcome := call("replay", path, *columns, *alarm, *period)).status == 0, outcome.err
    assert_reported(Page(tmp_path / "r.html"), t[month], table.Spd80mNMax.to_numpy()[month], 20)


def test_a_grids_report_has_its_events(tmp_path):
    t = np.arange(6000) / 2000
    volts = 325 * np.cos(2 * np.pi * (50 * t[:, None] - np.arange(3) / 3))
    volts[2000:2400, 0] *= 0.5
    path = write_table(tmp_path / "bus.csv", "time,va,vb,vc", np.column_stack([T + t, volts]))
    assert call("replay", path, "--task", "frequency", "--report", tmp_path / "r.html").status == 0
    ((start, kind, detail),) = (page := Page(tmp_path / "r.html")).tables["events"]
    assert datetime.fromisoformat(start).timestamp() == pytest.approx(T + 1, abs=0.025)
    assert kind == "sag" and re.search(r"duration 2\d\d ms.*residual 50%", detail)
    (lowest,) = (row[1] for row in page.tables[None] if row[0] == "RMS voltage, phase a")
    assert lowest == "114.9 V"


def test_a_daemon_that_is_restarted_twice_reports_every_storm(tmp_path):
    random, began = np.random.default_rng(1), round(time.time()) - 7200
    gusts = random.uniform(5, 9, 5400).round(2)
    for first, length in ((400, 3), (900, 200), (1700, 300), (2500, 40), (2550, 5), (4500, 90)):
        gusts[first : first + length] = random.uniform(21, 30, length).round(2)
    # The first stop comes in a storm. Through the second, ten minutes are never sent.
    lives = (0, 1800, signal.SIGTERM), (1800, 3000, signal.SIGTERM), (3600, 5400, None)

    def reported(*options):
        outcome = call("report", daemon.path, "--json", *options)
        return json.loads(outcome.out)[-1] if outcome.status == 0 else {}

    daemon, sent = LiveDaemon(tmp_path, SITE), 0
    for first, stop, how in lives:
        with daemon, Publisher(daemon.source) as publisher:
            fields = {"speed": 0.7 * gusts[first:stop], "gust": gusts[first:stop]}
            publisher.send_frame(Frame("crane", fields, first, began + first, 1.0, "one"))
            sent += stop - first
            wait_until(lambda sent=sent: daemon.total("received_samples_total") == sent)
            if how:
                daemon.stop(how)
            else:
                wait_until(lambda: reported("--to", iso(began + 5400))["available"] > 0.88)
                stream = reported()
    alarm, expected = stream["alarms"]["stop"], storms(gusts, 20)
    assert [tuple(each.values()) for each in alarm["stoppages"]] == [
        (iso(began + first), iso(began + first + length), length, peak)
        for first, length, peak in expected
    ]
    assert (alarm["raised"], alarm["hours_raised"]) == (6, pytest.approx(638 / 3600))
    assert stream["available"] == pytest.approx(8 / 9, abs=1e-3)
    assert alarm["hours_unknown"] == pytest.approx(1 / 6)
    assert list(stream["peak"].values()) == [gusts.max(), iso(began + int(gusts.argmax())), "m/s"]

    zone = "--timezone", "+05:45", "--from", iso(began + 300), "--to", iso(began + 600)
    peak = reported(*zone)["peak"]
    assert peak["value"] == gusts[400:403].max() and peak["time"].endswith("+05:45")
    assert (
        call("report", daemon.path, "--to", "2099-01-01", "--out", tmp_path / "r.html").status == 0
    )
    assert "beacon" in Page(tmp_path / "r.html").text


@pytest.mark.parametrize(
    ("state", "options", "cause"),
    [
        ("", (), "no archive in"),
        ("archive_bytes = 0", (), "keeps no archive"),
        ("archive_bytes = 5", (), "at least"),
        ("", ("--from", "May"), "a time like"),
        ("", ("--from", "2025-10-26T01:30", "--timezone", "Europe/London"), "comes twice"),
        ("", ("--timezone", "Mars"), "a zone such as"),
        ("", ("--out", "site.toml"), "must end in .html"),
    ],
)
def test_what_cant_be_reported_is_refused(tmp_path, state, options, cause):
    (path := tmp_path / "site.toml").write_text(f"[state]\n{state}\n")
    status, _, err = call("report", path, *options)
    assert status == 2 and cause in err


async def test_each_worker_keeps_its_own_archive_and_the_report_says_so(tmp_path):
    (path := tmp_path / "site.toml").write_text('[cluster]\nservers = "nats://127.0.0.1:1"\n')

    async with AsyncExitStack() as stack:
        for first in (0, 6):
            (status := Status()).add_router(router := echo(alarms={"high": {"above": 10}}))
            archiver = Archiver(StateSettings(directory=tmp_path / "state"), status)
            await stack.enter_async_context(archiver.running())
            archiver.open()
            router.process([frame([5, 12, 12, 5], first, t=T + first, dt=1.0)], T + first + 4)
    _, out, err = call("report", path, "--json")
    (stream,) = json.loads(out)
    assert "only the 2 in its state folder" in err
    assert (stream["available"], stream["alarms"]["high"]["raised"]) == (0.8, 2)
    assert stream["alarms"]["high"]["hours_unknown"] == pytest.approx(2 / 3600)
