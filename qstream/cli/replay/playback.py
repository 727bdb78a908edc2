"""Drives the router with a recording's frames, and hands on the results."""

import itertools
import logging
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from qstream.alarms.state import REASONS, STATUS
from qstream.cli.clock import TimeFormat
from qstream.cli.reading import renamed
from qstream.cli.replay.plan import Plan
from qstream.cli.terminal import Progressing, say, tracked
from qstream.core.errors import InputError
from qstream.core.frame import Frame
from qstream.engine.counters import Report
from qstream.engine.results import Results, Rows
from qstream.engine.snapshot import Key
from qstream.offline.driver import OfflineDriver, interleaved
from qstream.recordings.recording import Recording
from qstream.toolkit.summary import Summary

MOST_LISTED = 10_000


def between(frames: Iterable[Frame], start: float, stop: float, interval: float) -> Iterator[Frame]:
    """The samples from `start` up to `stop`. Those with no times are `interval` apart."""
    for frame in frames:
        if (start, stop) != (-math.inf, math.inf):
            positions = (frame.seq or 0) + np.arange(len(frame))
            t = positions * (frame.dt or interval) if frame.t is None else frame.times()
            frame = frame.cut(*np.searchsorted(t, [start - 1e-6, stop - 1e-6]).tolist())
        if len(frame):
            yield frame


class AlarmLog:
    """Lists the first events, and counts them all."""

    def __init__(self) -> None:
        self._listed: list[tuple[float, int, float, int]] = []
        self._count = 0

    def begin_with(self, events: Frame) -> None:
        """Keep only the last of these, as the state in which the period begins."""
        self._listed, self._count = [], 0
        self.add(events.cut(len(events) - 1))

    def add(self, events: Frame) -> None:
        self._count += len(events)
        columns = events.times(), *(events.fields[name] for name in ("state", "value", "reason"))
        rows = zip(*(column.tolist() for column in columns), strict=True)
        self._listed += itertools.islice(rows, MOST_LISTED - len(self._listed))

    def entry(self, clock: TimeFormat) -> dict[str, Any]:
        events = [
            {"t": t, "time": clock.write(t), "status": STATUS[state], "value": value}
            | ({"reason": REASONS[reason]} if reason else {})
            for t, state, value, reason in self._listed
        ]
        return {"events": events, "unlisted": self._count - len(events)}


class Writer(ABC):
    """Makes a file of a replay."""

    def observe(self, key: Key, frame: Frame) -> None:  # noqa: B027 - optional
        """Take a frame on its way to a group."""

    @abstractmethod
    def add(self, rows: Rows) -> None:
        """Take a group's next results."""

    def add_events(self, events: Frame) -> None:  # noqa: B027 - optional
        """Take the events that were still open at the end."""

    @abstractmethod
    def save(self) -> None:
        """Write the file, once the replay has succeeded."""


class Playback:
    """`names` gives each stream of the recording the name that the stages know it by."""

    def __init__(
        self, recording: Recording, names: Mapping[str, str], plan: Plan, join: str | None
    ) -> None:
        self.recording, self.names = recording, names
        first = next(iter(recording))
        self.tasks = plan.tasks(recording, list(names.values()), rated=bool(first.dt), join=join)
        self._driver = OfflineDriver(self.tasks, plan.limits)
        self.router = self._driver.router
        self.summaries: dict[Key, Summary] = {}
        self.alarms: defaultdict[tuple[Key, str], AlarmLog] = defaultdict(AlarmLog)
        self.before: dict[Key, list[Report]] = {}
        """The counts when the period began."""

        rate = next((task.rate for task in self.tasks.values() if task.rate), None)
        self._interval = 1 / rate if rate else 1.0
        """Between samples that have no times."""
        has_seconds = first.t is None and (rate or first.dt)
        self.clock = TimeFormat.SECONDS if has_seconds else TimeFormat.starting_at(first.times()[0])
        alarms = [alarm for task in self.tasks.values() for alarm in task.alarms.values()]
        if self.clock is TimeFormat.SAMPLES and any(
            a.hold or a.clear_hold or a.stale for a in alarms
        ):
            raise InputError("an alarm's times need the sampling rate: give --rate")

    @property
    def groups(self) -> list[Key]:
        """Those that the recording's streams go to, stream by stream; then any further down."""
        found = (
            key for stream in self.names.values() for key, _ in self.router.destinations(stream)
        )
        return list(dict.fromkeys([*found, *self.router.groups]))

    def run(self, writers: Sequence[Writer], start: float, stop: float) -> None:
        """What comes before `start` is learned from, and no more."""
        for stream in self.names.values():
            if not self.router.takes(stream):
                say(f"No stage matches the stream {stream}")
        if start > -math.inf:
            for frame in self._frames(-math.inf, start, "Learning"):
                for event in self._driver.feed(frame).events:
                    if event.alarm:
                        self.alarms[event.key, event.alarm].begin_with(event.frame)
            self.before = {key: list(group.reports()) for key, group in self.router.groups.items()}
        played = False
        for frame in self._frames(start, stop, "Replaying"):
            for key, _ in self.router.destinations(frame.stream) if writers else ():
                for writer in writers:
                    writer.observe(key, frame)
            self._hand_on(self._driver.feed(frame), writers)
            played = True
        if not played:
            raise InputError("the recording has no samples between --from and --to")
        self._hand_on(self._driver.finish(), writers)
        for key, summary in self.summaries.items():
            group = self.router.groups[key]
            if (state := group.stream()) and (events := summary.last_events(state)):
                events.stream = f"{group.name}/events"
                for writer in writers:
                    writer.add_events(events)

    def _frames(self, start: float, stop: float, title: str) -> Iterator[Frame]:
        with ExitStack() as stack:
            # The router would warn of every refused frame; the report says it once.
            ours = logging.getLogger("qstream")
            stack.callback(ours.setLevel, ours.level)
            ours.setLevel(logging.ERROR)
            frames: Progressing = self.recording
            if self._driver.joins_streams and len(self.names) > 1:
                with tracked(frames, "Sorting") as unsorted:
                    frames = stack.enter_context(interleaved(unsorted))
            shown = stack.enter_context(tracked(frames, title))
            yield from between(renamed(shown, self.names), start, stop, self._interval)

    def _hand_on(self, results: Results, writers: Sequence[Writer]) -> None:
        for event in results.events:
            if event.alarm:
                self.alarms[event.key, event.alarm].add(event.frame)
        for rows in results.rows():
            if rows.key not in self.summaries:
                self.summaries[rows.key] = self.tasks[rows.key.stage].summary()
            self.summaries[rows.key].add(rows.in_full, rows.alarms, rows.events)
            for writer in writers:
                writer.add(rows)
