"""Nothing old may look present, and nothing past may be lost: in Chromium, at two widths."""

import re
import signal
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect

from qstream import Frame, Publisher
from testbed.live import LiveDaemon, wait_until
from tests.daemon.web.screens import fits_a_phone, keep

LONG_NAME = "container-terminal-west/crane12"
SITE = """
[state]
interval = "10s"

[sources.in]
type = "zeromq"
socket = "pull"
bind = "$source"

[stages.gusts]
task = "forecast"
streams = ["crane", "logger", "old", "halved", "container*", "quay/*"]
target = "gust"
horizon = 2
levels = [20]
alarms.stop = { field = "gust", above = 20, stale = "1h" }

[stages.mains]
task = "frequency"
streams = "grid"
"""


def wind(stream, gusts, until, dt=1.0):
    gusts = np.asarray(gusts, float)
    return Frame(
        stream, {"speed": 0.7 * gusts, "gust": gusts}, 0, until - dt * (len(gusts) - 1), dt
    )


def frames(now):
    calm = np.random.default_rng(0).uniform(5, 6, 3000).round(1)
    squall = np.concatenate([calm[:2900], calm[:75] + 19, calm[:24], [7.7]])
    squall[2940:2943] = 31.0
    t = np.arange(40_000) / 2000
    volts = 230 * 2**0.5 * np.cos(2 * np.pi * (50 * t[:, None] - np.arange(3) / 3))
    volts[20_000:20_400, 0] *= 117 / 230
    yield Frame("grid", {"voltage": volts}, 0, now - 20, 1 / 2000)
    whole = wind("crane", squall, now)
    yield from (whole.cut(0, 2950), *(whole.cut(n, n + 1) for n in range(2950, 3000)))
    yield wind("logger", [*calm[:99], 8.8], now, 600.0)
    yield wind("old", calm[:500], now - 2 * 86400, 600.0)
    yield wind("halved", np.where(np.arange(600) % 2, calm[:600], np.nan), now)
    yield from (
        wind(name, [25, 26], now) for name in (LONG_NAME, *(f"quay/{n}" for n in range(300)))
    )


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """One that has had all those frames."""
    with LiveDaemon(tmp_path_factory.mktemp("site"), SITE) as daemon:
        with Publisher(daemon.source) as publisher:
            for frame in frames(time.time()):
                publisher.send_frame(frame)
        wait_until(lambda: daemon.log.count("is raised") == 302)
        yield daemon


def open_stream(page, daemon, stream, stage="gusts", span=""):
    page.goto(f"http://{daemon.listen}/?stage={stage}&stream={stream}{span and f'&span={span}s'}")


def row_of(page, stream):
    page.get_by_role("searchbox").fill(f"/{stream}")
    return page.locator("#streams tbody tr", has=page.get_by_role("link", name=stream, exact=True))


def sees_the_overview(page, daemon):
    page.goto(f"http://{daemon.listen}/")
    expect(page.locator("#verdict")).to_contain_text("301 alarms raised")
    assert page.get_by_role("searchbox").bounding_box()["y"] < 300
    expect(row_of(page, "old")).to_contain_text(re.compile("old data.*2 d"))
    expect(page.locator("#alarms tbody tr")).to_contain_text(["unknown"])
    expect(row_of(page, "halved")).to_contain_text(re.compile(r"dropping50\.\d% dropped"))
    expect(row_of(page, LONG_NAME)).to_have_count(1)
    assert page.locator("#alarms a").bounding_box()["height"] < 50
    keep(page, f"long-name-{page.viewport_size['width']}")

    page.get_by_role("searchbox").fill("silent quay/299")
    expect(page.locator("#alarms tbody tr")).to_contain_text(["raised"])
    expect(page.locator("#streams tbody tr")).to_contain_text([re.compile("raised.*silent")])

    page.get_by_role("searchbox").fill("quay/29")
    page.locator("th button", has_text="Stream").click()
    page.locator("#streams a").first.focus()
    page.locator("th button", has_text="Stream").dispatch_event("click")
    expect(page.locator("#streams a").first).to_have_text("quay/299")
    expect(page.locator(":focus")).to_have_text("quay/29")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="1 h").click()
    assert "span=3600s" in page.url
    page.go_back()
    expect(page.locator("#streams a").first).to_have_text("quay/299")


def sees_the_squall(page, daemon):
    open_stream(page, daemon, "crane", span=3600)
    expect(page.get_by_role("button", name="1 h")).to_have_attribute("aria-pressed", "true")
    legend = page.locator("figure .legend").first
    expect(legend).to_contain_text("Gust7.7 m/s")
    expect(page.locator(".details")).to_contain_text(re.compile(r"for 1 min 1\d s, peak 31.0 m/s"))
    expect(page.locator("figure").first.locator("text", has_text="30").first).to_be_visible()
    expect(page.locator("h1")).to_contain_text(re.compile(r"Gust 7.7 m/s \d+ (s|min) old"))
    for value in (page.locator("h1 b"), legend.locator("b").first):
        expect(value).to_have_css("text-decoration-line", "line-through")


def sees_one_unit(page):
    page.get_by_label("Wind in").select_option("knots")
    expect(page.locator("figure", has_text="Chance")).to_contain_text("38.9 knots")
    expect(page.locator(".details")).to_contain_text("level 38.9 knots")
    assert not re.search("m/s|meters", page.locator("main").text_content())
    keep(page, f"squall-{page.viewport_size['width']}")


def sees_the_sag(page, daemon):
    open_stream(page, daemon, "grid", "mains")
    expect(page.locator(".details")).to_contain_text(re.compile(r"duration 2\d\d ms.*residual 51%"))
    graph, seen = page.locator("figure", has_text="RMS voltage"), set()
    graph.focus()
    for _ in range(45):
        page.keyboard.press("ArrowLeft")
        seen.add(graph.locator(".legend b").first.text_content())
    assert "117.0 to 230.0 V" in seen
    keep(page, f"sag-{page.viewport_size['width']}")


def has_stored_all(daemon):
    with closing(sqlite3.connect(daemon.state / "archive.sqlite")) as file:
        ((stop,),) = file.execute("SELECT max(stop) FROM journal")
    return (stop or 0) > time.time()  # The logger's row lasts until its next.


def test_the_page_tells_past_from_present_before_and_after_a_crash(page, daemon):
    # As when a browser blocks storage.
    page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw 1 }})")
    for width in (1180, 360):
        page.set_viewport_size({"width": width, "height": 740})
        sees_the_overview(page, daemon)
        sees_the_squall(page, daemon)
        sees_one_unit(page)
        sees_the_sag(page, daemon)
        assert page.evaluate("document.documentElement.scrollWidth") <= width

    wait_until(lambda: has_stored_all(daemon))
    wait_until(lambda: daemon.total("checkpoints_total", outcome="written") > 300)
    daemon.stop(signal.SIGKILL)
    daemon.start()
    sees_the_squall(page, daemon)
    fits_a_phone(page, "restarted")
    open_stream(page, daemon, "logger")
    expect(page.locator("h1")).to_have_text("loggerGust 8.8 m/s")
    expect(page.locator("#verdict")).to_contain_text("awaiting the next sample")
    keep(page, "awaiting")
