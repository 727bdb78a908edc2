"""The files that a replay writes. None is touched until the replay has succeeded."""

import csv
import dataclasses
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from qstream.cli.clock import TimeFormat
from qstream.cli.replay.playback import Playback, Writer
from qstream.cli.terminal import busy
from qstream.core.errors import InputError
from qstream.core.frame import Frame
from qstream.engine.results import Rows
from qstream.engine.snapshot import Key
from qstream.formats.columns import Cell, typed_columns
from qstream.formats.csv_lines import CsvLines, csv_header
from qstream.offline.driver import pieces

_PICTURES = (".png", ".svg", ".pdf")
_OTHER_FORMATS = (".npy", ".npz", ".parquet", ".xlsx", ".json", ".mat", ".gz", ".zip")
_SIGMF = (".sigmf-data", ".sigmf-meta")
_PAIRED = (".cfg", ".dat", *_SIGMF)
"""A file with one of these endings is read along with another of the same name."""
_OF_LIVE_STATES = ("expires", "repeat")
_TIME = re.compile(r"time(_\d+)*$")
_CELLS_AT_ONCE = 2**18
_SAMPLES_AT_ONCE = 2**16
_MOST_WAV_BYTES = 2**32 - 2**12


def check_paths(
    out: Path | None,
    plot: Path | None,
    events: Path | None,
    page: Path | None,
    inputs: Sequence[Path],
) -> None:
    """Refuse what could not be written, or would be written over an input."""
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"--plot {plot}: the name must end in {', '.join(_PICTURES)}")
    for option, table in (("--out", out), ("--events", events)):
        refused = _OTHER_FORMATS if option == "--out" else (*_OTHER_FORMATS, ".wav")
        if table is not None and table.suffix.lower() in refused:
            forms = "results are written as CSV, or a beam's as SigMF or WAV"
            raise InputError(f"{option} {table}: {forms}")
    if page is not None and page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report {page}: the name must end in .html")
    given = {"--out": out, "--plot": plot, "--events": events, "--report": page}
    for (first, one), (second, other) in itertools.combinations(given.items(), 2):
        if one and other and one.resolve() == other.resolve():
            raise InputError(f"{first} and {second} are both {one}")
    for option, named in given.items():
        for path in [] if named is None else _pair(named) if named.suffix in _SIGMF else [named]:
            try:
                _check_path(path, inputs)
            except (OSError, InputError) as error:
                cause = getattr(error, "strerror", error)
                raise InputError(f"{option} {path}: {cause}") from None


def _check_path(path: Path, inputs: Sequence[Path]) -> None:
    if path.is_dir():
        raise InputError("it is a folder")
    if path.exists():
        if any(_is_part_of(path, source) for source in inputs if source.exists()):
            raise InputError("it is an input, which is never written over")
        if not os.access(path, os.W_OK):
            raise InputError("it is read-only")
    tempfile.TemporaryFile(dir=_scratch_folder(path)).close()


def _is_part_of(path: Path, source: Path) -> bool:
    if path.samefile(source):
        return True
    name = source.name.lower()
    stems = [name[: name.rindex(ending)] for ending in _PAIRED if ending in name]
    names = tuple(stem + ending for stem in stems for ending in _PAIRED)
    others = (other for other in source.parent.iterdir() if other.name.lower().startswith(names))
    return bool(names) and any(path.samefile(other) for other in others if other.exists())


def _pair(path: Path) -> list[Path]:
    return [path.with_suffix(suffix) for suffix in _SIGMF]


def _scratch_folder(path: Path) -> Path | None:
    """Beside the file, since the usual folder may be in memory; but not beside a device."""
    return None if path.exists() and not path.is_file() else path.resolve().parent


@contextmanager
def opened(
    out: Path | None, plot: Path | None, events: Path | None, playback: Playback
) -> Iterator[list[Writer]]:
    """The writers of these files, which are saved if the block ends well."""
    with ExitStack() as stack:
        writers: list[Writer] = []
        for path in filter(None, (out, events)):
            folder = tempfile.TemporaryDirectory(prefix=".qstream-", dir=_scratch_folder(path))
            draft = Path(stack.enter_context(folder), "draft")
            if path is out and path.suffix in _SIGMF:
                writers.append(_SigmfFile(path, draft, playback))
            elif path is out and path.suffix.lower() == ".wav":
                writers.append(_WavFile(path, draft, playback, stack))
            else:
                rows = stack.enter_context(_open_text(draft, "w+"))
                writers.append(_CsvFile(path, rows, playback.clock, of_events=path is events))
        if plot is not None:
            from qstream.cli.replay.picture import Picture

            writers.append(Picture(plot, playback))
        yield writers
        with busy("Writing"):
            for writer in writers:
                writer.save()


def _open_text(path: Path, mode: str) -> IO[str]:
    return path.open(mode, encoding="utf-8", errors="backslashreplace", newline="")


class _CsvFile(Writer):
    """All results, or all events, in one table. A cell is empty where its stage lacks a column."""

    def __init__(self, path: Path, rows: IO[str], clock: TimeFormat, *, of_events: bool) -> None:
        self._path, self._rows, self._clock, self._of_events = path, rows, clock, of_events
        self._header: dict[str, None] = {}
        self._widths: set[int] = set()

    def add(self, rows: Rows) -> None:
        if not self._of_events:
            self._write(rows.published)
            return
        for events in filter(None, (*rows.alarms.values(), rows.events)):
            self.add_events(events)

    def add_events(self, events: Frame) -> None:
        if self._of_events:
            fields = {n: each for n, each in events.fields.items() if n not in _OF_LIVE_STATES}
            self._write(dataclasses.replace(events, fields=fields))

    def _write(self, result: Frame) -> None:
        width = sum(values[0].size for values in result.fields.values())
        for piece in pieces(result, _CELLS_AT_ONCE // width):
            table = typed_columns(piece, dated=self._clock is TimeFormat.DATES)
            if self._clock is TimeFormat.SAMPLES:
                table = {name: cells for name, cells in table.items() if not _TIME.search(name)}
            self._header |= dict.fromkeys(table)
            self._widths.add(len(self._header))
            empty: list[Cell] = [None] * len(piece)
            filled = {name: table.get(name, empty) for name in self._header}
            self._rows.write(CsvLines(filled).text().decode())

    def save(self) -> None:
        header = list(self._header or ("stream", "seq", "time"))
        self._rows.seek(0)
        with _open_text(self._path, "w") as file:
            file.write(csv_header(header).decode())
            if len(self._widths) > 1:
                padded = (row + [""] * (len(header) - len(row)) for row in csv.reader(self._rows))
                csv.writer(file).writerows(padded)
            else:
                shutil.copyfileobj(self._rows, file)


def _only_beam(path: Path, playback: Playback) -> Key:
    beams = [key for key in playback.groups if playback.tasks[key.stage].task == "beamform"]
    if len(beams) != 1:
        raise InputError(f"--out {path}: this format takes one beamform stage on one stream")
    return beams[0]


class _SigmfFile(Writer):
    """A beamformer's output."""

    def __init__(self, path: Path, draft: Path, playback: Playback) -> None:
        from qstream.sinks.sigmf import SigmfSink

        self._beam = _only_beam(path, playback)
        self._path, self._draft, self._clock = path, draft, playback.clock
        self._volume = SigmfSink.volume(draft)
        self._waiting: list[Frame] = []
        self._samples = 0

    def add(self, rows: Rows) -> None:
        if rows.key != self._beam:
            return
        result = rows.published
        t = result.t if self._clock is TimeFormat.DATES else None
        fields = {"output": result.fields["output"]}
        self._waiting.append(dataclasses.replace(result, fields=fields, t=t))
        self._samples += len(result)
        if self._samples >= _SAMPLES_AT_ONCE:  # Each write after a gap rewrites the metadata.
            self._flush()

    def save(self) -> None:
        self._flush()
        for draft, path in zip(_pair(self._draft), _pair(self._path), strict=True):
            shutil.move(draft, path)

    def _flush(self) -> None:
        if self._waiting:
            self._volume.append(self._waiting)
        self._waiting, self._samples = [], 0


class _WavFile(Writer):
    """A beamformer's output as 32-bit floats, with a channel for each part of a number.

    Samples that never came are silence, for up to a second at each gap.
    """

    def __init__(self, path: Path, draft: Path, playback: Playback, stack: ExitStack) -> None:
        self._beam, self._stack = _only_beam(path, playback), stack
        self._path, self._draft = path, draft
        self._rate = playback.tasks[self._beam.stage].rate
        self._file: Any = None
        self._next = 0

    def add(self, rows: Rows) -> None:
        if rows.key != self._beam:
            return
        result = rows.published
        parts = np.ascontiguousarray(result.fields["output"]).view(float).reshape(len(result), -1)
        first = self._next if result.seq is None else result.seq
        if self._file is None:
            self._file, self._next = self._open(result.dt, parts.shape[1]), first
        gap = min(max(first - self._next, 0), self._file.samplerate)
        if 4 * parts.shape[1] * (self._file.frames + gap + len(parts)) > _MOST_WAV_BYTES:
            raise InputError(f"--out {self._path}: WAV holds at most 4 GB, so write SigMF")
        self._file.write(np.pad(parts, [(gap, 0), (0, 0)]))
        self._next = first + len(parts)

    def save(self) -> None:
        if self._file is None:
            raise InputError(f"--out {self._path}: the beam gave no samples")
        self._file.close()
        shutil.move(self._draft, self._path)

    def _open(self, dt: float | None, channels: int) -> Any:
        import soundfile

        rate = 1 / dt if dt else self._rate or 0.0
        if not 1 <= rate < 2**31 or abs(round(rate) / rate - 1) > 1e-4:
            needed = "WAV needs a whole number of samples a second: give --rate"
            raise InputError(f"--out {self._path}: {needed}")
        file = soundfile.SoundFile(self._draft, "w", round(rate), channels, "FLOAT", format="WAV")
        return self._stack.enter_context(file)
