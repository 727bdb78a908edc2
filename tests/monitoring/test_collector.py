import asyncio
import time
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from qstream.core.settings import Limits
from qstream.engine.snapshot import Key
from qstream.monitoring import metrics, turns
from qstream.monitoring.status import Status
from qstream.toolkit.outputs import Gauge
from tests.engine.echo import Echo, echo, frame


async def scrape(status):
    page = b"".join(await metrics.collect(status)).decode()
    return [sample for family in text_string_to_metric_families(page) for sample in family.samples]


def of_stream(samples, stream):
    sums = Counter()
    for name, labels, value, *_ in samples:
        if labels.get("stream") == stream:
            sums[name.removeprefix("qstream_")] += value
    return sums


@pytest.fixture(autouse=True)
def echo_has_a_gauge(monkeypatch):
    monkeypatch.setattr(Echo, "gauges", {"msd": "One over the sum."})
    monkeypatch.setattr(Echo, "read_gauges", lambda _, s: [Gauge("msd", 1 / s.state.sum.item())])


@pytest.mark.parametrize("evicted", [False, True])
async def test_a_silent_stream_loses_its_gauges_and_keeps_its_counters(evicted):
    router, now = echo(), time.time()
    router.process([frame([1, 1], stream="old")], now - 600)
    router.process([frame([2, 2], stream="new")], now + 600)
    if evicted:
        router.evict(Key("echo", "old"))
    samples = await scrape(Status(routers=[router]))
    old, new = of_stream(samples, "old"), of_stream(samples, "new")
    assert (old["stream_up"], new["stream_up"]) == (0, 1)
    assert (old["samples_total"], old["last_sample_timestamp_seconds"]) == (2, now - 600)
    assert new.keys() - old.keys() == {"msd"}


@pytest.mark.parametrize("name", ['a"} 1\nforged_metric{x="', "back\\slash\\n", "Tromsø, {1}"])
async def test_any_name_of_a_stream_stays_one_label(name):
    router = echo()
    router.process([frame([1], stream=name)], time.time())
    samples = await scrape(Status(routers=[router]))
    assert {sample.labels.get("stream") for sample in samples} == {None, name}
    assert all(sample.name.startswith(("qstream_", "process_")) for sample in samples)


async def test_a_gauge_that_fails_costs_no_other_series(caplog):
    router = echo()
    router.process([frame([0], stream="bad"), frame([4], stream="good")], time.time() + 600)
    samples = await scrape(Status(routers=[router]))
    assert of_stream(samples, "good")["msd"] == 0.25
    assert of_stream(samples, "bad")["samples_total"] == 1
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    "bad",
    [
        Gauge("msd", None),
        Gauge("msd", "high"),
        Gauge("msd", 1j),
        Gauge("msd", np.ones(2)),
        Gauge("msd", 1, [0]),
        Gauge("msd", 1, labels=(("two words", "x"),)),
        Gauge("msd", 1, labels=(("stage", "x"),)),
        None,
    ],
)
@pytest.mark.parametrize("method", ["read_gauges", "read_slow_gauges"])
async def test_a_gauge_that_is_no_number_costs_only_its_stream(bad, method, monkeypatch):
    monkeypatch.setattr(Echo, "gauges", {"msd": "Two lines,\nand a \\."})
    monkeypatch.setattr(Echo, "read_gauges", lambda *_: [])
    monkeypatch.setattr(Echo, method, lambda _, s: [Gauge("msd", True) if s.state.sum else bad])
    router = echo()
    router.process([frame([0], stream="bad"), frame([4], stream="good")], time.time() + 600)
    for group in router.groups.values():
        with suppress(TypeError, ValueError):  # The daemon logs it.
            group.refresh_slow_gauges()
    samples = await scrape(Status(routers=[router]))
    assert of_stream(samples, "good")["msd"] == of_stream(samples, "bad")["samples_total"] == 1
    assert "msd" not in of_stream(samples, "bad")


async def test_series_are_bounded_by_the_limit_on_streams():
    router = echo(Limits(streams=5))
    for burst in range(4):
        for key in list(router.groups):
            router.evict(key)
        router.process([frame([1], stream=f"{burst}/{n}") for n in range(20)], time.time())
    samples = await scrape(Status(routers=[router]))
    assert len({sample.labels["stream"] for sample in samples if "stream" in sample.labels}) == 5
    assert [s.value for s in samples if s.name == "qstream_over_limit_samples_total"] == [60]


async def test_samples_flow_during_a_scrape_and_every_account_balances(monkeypatch):
    monkeypatch.setattr(turns, "SLICE_SECONDS", 0)
    router, streams = echo(), [str(n) for n in range(30)]
    router.process([frame([1], stream=name) for name in streams], time.time())
    scraping = asyncio.create_task(scrape(Status(routers=[router])))
    while not scraping.done():
        router.process([frame([1, np.nan], stream=name) for name in streams], time.time())
        await asyncio.sleep(0)
    accounts = [of_stream(scraping.result(), name) for name in streams]
    assert len({account["received_samples_total"] for account in accounts}) == len(streams)
    for account in accounts:
        parts = ("samples_total", "queued_samples", "dropped_samples_total")
        assert account["received_samples_total"] == sum(account[name] for name in parts)


async def test_the_histogram_of_latency_is_cumulative():
    status = Status(routers=[echo()])
    status.latency["echo"].observe(0.001, 3)
    status.latency["echo"].observe(60.0, 1)
    samples = await scrape(status)
    buckets = {s.labels["le"]: s.value for s in samples if s.name.endswith("_bucket")}
    assert [buckets[bound] for bound in ("0.0005", "0.001", "5.0", "+Inf")] == [0, 3, 3, 4]
    totals = [s.value for s in samples if s.name.endswith(("seconds_sum", "seconds_count"))]
    assert totals == pytest.approx([60.003, 4])
