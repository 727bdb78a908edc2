"""What release 0.2.0 stored, opened by real daemons, against what that release went on to give."""

import hashlib
import json
import time
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

from qstream.config import load
from testbed import fleet
from testbed.live import wait_until
from testbed.readers import Webhook
from tests.cli.calls import call
from tests.released import cases, sites, tarball

FIRST_ROWS = 3
"""After these, a forecaster's new members and inputs may have begun to count."""
TOLERANCES = {
    "table/followed:valid_time": 1e10,  # Its rows are timed as they are read.
    "mains/feeder:angle": 0.02,  # The last bit of a Unix time is 0.004 degrees at 50 Hz.
}


def unpacked(name, folder):
    """The facts and the next results, as `generate_0_2` wrote them."""
    tarball.unpack(sites.ARCHIVE, name, folder)
    return json.loads((folder / "facts.json").read_text()), dict(np.load(folder / "results.npz"))


def state(*words):
    status, out, err = call("state", *words)
    assert status == 0, err
    return json.loads(out)


def assert_includes(rows, expected):
    """Later releases may add keys."""
    assert expected
    assert [
        {key: row[key] for key in old} for row, old in zip(rows, expected, strict=True)
    ] == expected


def assert_goes_on(daemon, site, facts, expected):
    raised = {name for name, state in facts["states"].items() if state == "raised"}
    assert raised
    assert {sites.states(daemon)[name] for name in raised} == {"raised"}
    counts = {name[:-4]: len(rows) for name, rows in expected.items() if name.endswith(":seq")}
    results = sites.exchange(daemon, site.frames_after(), counts)
    for name, values in expected.items():
        within = TOLERANCES.get(name, 1e-6)
        same = FIRST_ROWS if site is sites.SITES["forecast"] else len(values)
        assert_allclose(results[name][:same], values[:same], rtol=1e-6, atol=within, err_msg=name)
        assert_allclose(results[name], values, rtol=0.01, atol=max(within, 0.02), err_msg=name)
    assert facts["received"].items() <= sites.received(daemon).items()
    assert {sites.states(daemon)[name] for name in raised} == {"raised"}
    assert "afresh" not in daemon.log


def readdress(path, urls, hooks):
    """The file knows a URL by its digest, and the ports of these webhooks are new."""
    text = path.read_text()
    for pair in zip(urls, (hook.url for hook in hooks), strict=True):
        text = text.replace(*(hashlib.sha256(url.encode()).hexdigest()[:16] for url in pair))
    path.write_text(text)
    return [(message[2], bool(keys)) for message, keys in json.loads(text)["content"]["waiting"]]


@pytest.mark.parametrize("name", sites.SITES)
def test_a_folder_shows_its_streams_events_and_weights(name, tmp_path):
    (facts, _), folder = unpacked(name, tmp_path), tmp_path / "state"
    assert_includes(state("events", folder, "--json"), facts["events"])
    for row in facts["list"]:
        if weights := row.pop("weights"):
            exported = state("export", folder, row["stream"], "--stage", row["stage"])
            assert exported["filter.weights"] == weights
    assert_includes(state("list", folder, "--json"), facts["list"])


@pytest.mark.parametrize("name", sites.SITES)
def test_a_daemon_goes_on_from_a_folder_and_delivers_what_waited(name, tmp_path, free_port):
    site, (facts, expected) = sites.SITES[name], unpacked(name, tmp_path)
    hooks = first, second = Webhook(free_port()), Webhook(free_port())
    waiting = readdress(tmp_path / "state/sink-phones.json", facts["urls"], hooks)
    daemon = site.daemon(tmp_path, sites.notifying(tmp_path, *hooks, summary=1))
    if site.more:
        sites.write_followed(tmp_path, 0, sites.FOLLOWED_END)
    with first, second, daemon:
        assert_goes_on(daemon, site, facts, expected)
        wait_until(lambda: all(text in "".join(second.texts) for text, _ in waiting))
        wait_until(lambda: all(had or text in "".join(first.texts) for text, had in waiting))
        if name == "forecast":  # People were last told that it was raised.
            calm = {"wind": cases.wind()[:200]}  # The fixture's rows are too old to clear.
            now = {"stream": "flapping", "fields": calm, "seq": 10**6, "t": time.time(), "dt": 0.25}
            sites.exchange(daemon, [now], {"gust/flapping": 200})
            for hook in hooks:
                wait_until(lambda hook=hook: "cleared" in last_word(hook, "at flapping"))
        assert daemon.stop() == 0
    for text in {text for text, _ in waiting} - {text for text, had in waiting if not had}:
        assert text not in "".join(first.texts)

    events = state("events", daemon.state, "--json")
    assert_includes(events[: len(facts["events"])], facts["events"])
    numbers = Counter((row["stage"], row["stream"], row["alarm"], row["number"]) for row in events)
    assert set(numbers.values()) == {1}


def last_word(hook, about):
    """The newest message that names it. One message may hold several lines, in any order."""
    named = ([line for line in text.splitlines() if about in line] for text in hook.texts[::-1])
    return "".join(next(filter(None, named), []))


async def test_a_worker_goes_on_from_a_clusters_store(program, tmp_path):
    program("nats-server")
    server = fleet.Server(tmp_path / "nats")
    facts, expected = unpacked("cluster", server.folder)
    with server, sites.CLUSTER.daemon(tmp_path / "worker", sites.clustered(server)) as daemon:
        wait_until(lambda: len(fleet.owned(daemon)) == 2)
        wait_until(lambda: facts["states"].keys() <= sites.states(daemon).keys())
        assert_goes_on(daemon, sites.CLUSTER, facts, expected)
        async with fleet.outside(load(daemon.path)) as cluster:
            stored = await cluster.results()
    assert all(len(stored[name]) >= count for name, count in facts["on_nats"].items())
    assert "relearns" not in daemon.log
