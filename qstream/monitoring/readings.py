"""A page of metrics read back, as one reading for each stage and stream."""

import math
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple, TypeAlias

from prometheus_client.parser import text_string_to_metric_families

from qstream.core.errors import InputError

ALARM = "alarm "


class ReadingKey(NamedTuple):
    stage: str
    stream: str


Reading: TypeAlias = dict[str, float]
"""Values by their name after `qstream_`, averaged over nodes. Over other labels, counters are
summed and gauges give their lowest. An alarm's state is under `alarm <name>`."""


class Scrape(NamedTuple):
    ready: bool
    readings: dict[ReadingKey, Reading]


def read_page(text: str) -> Scrape:
    """The readings on a page, or an `InputError` if it is not a daemon's."""
    try:
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    except (ValueError, IndexError):
        samples = []
    ready = [sample.value for sample in samples if sample.name == "qstream_ready"]
    if not ready:
        raise InputError("the page holds no metrics of a qstream daemon")

    nodes: defaultdict[tuple[ReadingKey, str], dict[str | None, float]] = defaultdict(dict)
    for name, labels, value, *_ in samples:
        if "stage" in labels and labels.get("stream") and math.isfinite(value):
            name = ALARM + labels["alarm"] if "alarm" in labels else name.removeprefix("qstream_")
            values, node = (
                nodes[ReadingKey(labels["stage"], labels["stream"]), name],
                labels.get("node"),
            )
            both = (values[node], value) if node in values else (value,)
            values[node] = sum(both) if name.endswith("_total") else min(both)
    readings: defaultdict[ReadingKey, Reading] = defaultdict(dict)
    for (key, name), values in nodes.items():
        readings[key][name] = fmean(values.values())
    # What a ring has as a whole, such as its frequency, goes to each of its streams.
    rings = {key.stage: each for key, each in readings.items() if "stream_up" not in each}
    streams = {key: each for key, each in readings.items() if "stream_up" in each}
    return Scrape(
        all(ready), {key: rings.get(key.stage, {}) | each for key, each in streams.items()}
    )
