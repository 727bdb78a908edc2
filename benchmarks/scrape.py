"""What a scrape costs a daemon with 1,000 streams, and what it costs their samples.

python -m benchmarks.scrape
"""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.measure import Row, show, sized
from testbed.live import LiveDaemon, fresh_daemon
from testbed.load import Sensors

STREAMS, SCRAPES = sized((1000, 10), (20, 2))
SETTLE_SECONDS = sized(8, 1)
"""Long enough for every stream to have its gauges."""


def scrape_each_second(daemon: LiveDaemon) -> tuple[list[tuple[float, float]], int]:
    """When each scrape began and ended, and the series on the last page."""
    time.sleep(SETTLE_SECONDS)
    spans = []
    for _ in range(SCRAPES):
        began = time.perf_counter()
        page = daemon.get("/metrics")
        spans.append((began, time.perf_counter()))
        time.sleep(1)
    return spans, page.count("\n") - page.count("\n#")


def measure(rate: int) -> list[Row]:
    """Staggered sensors, each sending single samples at `rate`."""
    sensors = Sensors(STREAMS, rate, SETTLE_SECONDS + 4 * SCRAPES)
    with fresh_daemon() as daemon, ThreadPoolExecutor(1) as thread:
        scraping = thread.submit(scrape_each_second, daemon)
        sensors.play(daemon.source, daemon.sink, until=scraping.done)
    spans, series = scraping.result()
    arrivals, answers = sensors.times()
    assert not np.isnan(answers).any(), "a sample had no result"
    delays = 1e3 * (answers - arrivals)
    during = np.any([(answers > start) & (arrivals < end) for start, end in spans], axis=0)
    between = ~during & (arrivals > spans[0][0])
    seconds = [end - start for start, end in spans]
    slowest, delay = max(seconds), float(delays[during].max())

    work = f"A scrape of {STREAMS:,} streams at {rate} Hz"
    took = f"{slowest:.2f} s at worst (median {np.median(seconds):.2f}; {series:,} series)"
    held = f"{delay:.1f} ms at worst ({delays[between].max(initial=0):.1f} between scrapes)"
    return [Row(work, took), Row(f"{work}: a sample's whole delay", held)]


def rows() -> list[Row]:
    return [*measure(rate=1), *measure(rate=20)]


if __name__ == "__main__":
    show(rows())
