"""Results in rotating CSV files."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

import numpy as np

from qstream.core.batch import Batch, kind_of
from qstream.core.frame import Frame
from qstream.formats.columns import layout, typed_columns
from qstream.sinks.rotation import FilePiece, FileSink, Volume


class _Table(Volume):
    suffixes = (".csv",)
    takes_batches = True

    def append(self, frames: list[Frame]) -> None:
        from qstream.formats.csv_lines import CsvLines, csv_header

        table = typed_columns(*frames)
        self.append_text(csv_header(table), CsvLines(table).text())

    def append_text(self, header: bytes, lines: bytes) -> None:
        self._write(lines if self.size else header + lines)

    @classmethod
    def pieces_of(cls, batches: list[Batch]) -> Iterator[FilePiece]:
        by_kind = defaultdict(list)
        for batch in batches:
            by_kind[kind_of(batch.fields)].append(batch)
        for alike in by_kind.values():
            yield from _pieces(alike)


def _pieces(batches: list[Batch]) -> Iterator[FilePiece]:
    """The lines of many streams are made together, and then parted."""
    from qstream.formats.csv_lines import CsvLines, csv_header

    first, count, seq, dt = (
        np.concatenate([batch.segments[name] for batch in batches])
        for name in ("first", "count", "seq", "dt")
    )
    sizes = np.array([len(batch.t) for batch in batches])
    first += np.repeat(sizes.cumsum() - sizes, list(map(len, batches)))
    streams = [stream for batch in batches for stream in batch.streams]
    numbers: dict[tuple[str, float], int] = {}
    files = np.array(
        [numbers.setdefault(key, len(numbers)) for key in zip(streams, dt.tolist(), strict=True)]
    )

    order = np.argsort(files, kind="stable")
    segment = np.repeat(order, count[order])
    within = np.arange(len(segment)) - np.repeat(count[order].cumsum() - count[order], count[order])
    rows = first[segment] + within
    fields = {n: np.concatenate([b.fields[n] for b in batches])[rows] for n in batches[0].fields}
    frame = Frame("", fields, t=np.concatenate([batch.t for batch in batches])[rows])
    table = typed_columns(frame)
    table["stream"] = list(map(streams.__getitem__, segment.tolist()))
    table["seq"] = seq[segment] + within
    header, lines, start = csv_header(table), CsvLines(table), 0

    shape, frames = layout(frame), np.bincount(files).tolist()
    for (stream, own_dt), stop, messages in zip(
        numbers, np.bincount(files, count).cumsum().astype(int).tolist(), frames, strict=True
    ):
        append: Callable[..., None] = partial(
            _Table.append_text, header=header, lines=lines.text(start, stop)
        )
        yield FilePiece(stream, (own_dt or None, shape), messages, stop - start, append)
        start = stop


class CsvSink(FileSink):
    """Writes tables, as `DIRECTORY/<stage>/<stream>/20240305T100000Z.csv`."""

    type: Literal["csv"]
    volume = _Table

    def describe(self) -> str:
        return f"CSV files in {self.directory}"

    def check(self) -> None:
        super().check()
        import qstream.formats.csv_lines  # noqa: F401 - its library loads now, and not among samples.
