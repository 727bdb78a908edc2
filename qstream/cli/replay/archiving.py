"""`--report`: a recording goes into an archive, which is reported as a daemon's is."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from qstream.archive.recorder import Recorder
from qstream.archive.traces import DETAIL_SECONDS
from qstream.cli.clock import TimeFormat
from qstream.cli.replay.playback import Playback, Writer
from qstream.cli.report import figures
from qstream.cli.report.page import write_page
from qstream.core.errors import InputError
from qstream.core.frame import Frame
from qstream.daemon.store.archive import Archive
from qstream.decode.options import parse_zone
from qstream.engine.results import Rows
from qstream.engine.snapshot import Key

_WRITE_BYTES = 2**22


class ReportFile(Writer):
    def __init__(
        self,
        path: Path,
        files: Sequence[Path],
        playback: Playback,
        ends: tuple[float, float],
        zone: str | None,
    ) -> None:
        if playback.clock is TimeFormat.SAMPLES:
            raise InputError("a report's hours need the sampling rate: give --rate")
        self._title = files[0].name + f" and {len(files) - 1:,} more" * (len(files) > 1)
        self._path, self._ends, self._zone = path, ends, parse_zone(zone or "UTC")
        self._clock, self._recorder, self._archive = playback.clock, Recorder(), Archive.scratch()
        playback.router.observer = self._recorder.record

    def add(self, rows: Rows) -> None:
        if self._recorder.waiting_bytes > _WRITE_BYTES:
            self._archive.write(self._recorder.take(rows=False))

    def add_events(self, events: Frame) -> None:
        name = events.stream.removesuffix("/events")
        self._recorder.record_events(Key(*name.split("/", 1)), events)

    def save(self) -> None:
        with closing(self._archive.file):
            self._archive.write(self._recorder.take())
            period = figures.period_of([self._archive], *self._ends, self._zone)
            period = period._replace(clock=self._clock)
            detail = {
                each.key: rows
                for each in self._recorder.streams.values()
                if (rows := each.detail()) and rows.heads["t"][0] <= period.start + DETAIL_SECONDS
            }
            streams = figures.of_streams([self._archive], period, detail)
        write_page(self._path, self._title, streams, period, ())
