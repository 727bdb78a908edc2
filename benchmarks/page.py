"""What five open pages cost a daemon with 1,000 streams at 20 Hz, and how soon one loads.

python -m benchmarks.page

Browsers on the same two cores would slow the daemon down by themselves. So Chromium times the load,
and plain clients that ask for what its pages ask, as often, stand in while the CPU is measured.
"""

import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import sync_playwright

from benchmarks.measure import Row, beside_limit, show, sized
from testbed.live import LiveDaemon, fresh_daemon
from testbed.load import Sensors

OVERVIEW = ["/api/streams", "/api/alarms"]
PAGES = [OVERVIEW] * 3 + [[f"/api/stream?stage=ahead&stream=mast/{n}"] for n in (0, 500)]
SETTLE, ROUNDS, SECONDS = sized((10, 4, 6), (1, 1, 1))


def cores(daemon: LiveDaemon, pages: list[list[str]]) -> float:
    began, cpu = time.perf_counter(), daemon.cpu_seconds
    for second in range(1, SECONDS + 1):
        for path in (path for page in pages for path in page):
            daemon.get(path)
        time.sleep(max(began + second - time.perf_counter(), 0))
    return (daemon.cpu_seconds - cpu) / (time.perf_counter() - began)


def load_seconds(daemon: LiveDaemon) -> float:
    """The slowest of five new tabs, from asking for the overview to seeing its rows."""
    with sync_playwright() as playwright:
        browser, seconds = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        for _ in range(5):
            page = browser.new_page()
            page.goto(f"http://{daemon.listen}/")
            page.wait_for_selector("#streams tbody tr")
            seconds.append(page.evaluate("performance.now()") / 1000)
        return max(seconds)


def watch(daemon: LiveDaemon) -> list[Row]:
    time.sleep(SETTLE)
    pairs = [(cores(daemon, []), cores(daemon, PAGES)) for _ in range(ROUNDS)]
    alone, watched = map(statistics.mean, zip(*pairs, strict=True))
    return [
        beside_limit("1,000 sensors with five pages open", watched, "with none", alone, "cores"),
        Row("Loading a page of 1,000 sensors", f"{load_seconds(daemon):.2f} s"),
    ]


def rows() -> list[Row]:
    sensors = Sensors(1000, 20, SETTLE + 2 * ROUNDS * SECONDS + 20)
    with fresh_daemon() as daemon, ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch, daemon)
        sensors.play(daemon.source, daemon.sink, until=watching.done)
        return watching.result()


if __name__ == "__main__":
    show(rows())
