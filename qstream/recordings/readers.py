"""Which reader takes a file."""

import pkgutil
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qstream.core.errors import InputError
from qstream.decode.mapping.cells import as_floats, as_text
from qstream.decode.mapping.header import MOST_COLUMNS, Log
from qstream.decode.mapping.stamps import dates_in, likely_orders, read_stamps
from qstream.decode.options import Options
from qstream.decode.roles import names
from qstream.decode.roles.labels import read_label
from qstream.decode.roles.names import Heading
from qstream.recordings.archive import File
from qstream.recordings.delimited import DelimitedFile
from qstream.recordings.table import MOST_HELD, Block, Table

_VARIABLE = "entityid|variable|field|parameter|element|metric|quantity|sensor|name|tag|topic|key"
_PARTS = ("lastchanged|lastupdated|time|timestamp|datetime|date", _VARIABLE, "state|value")
_UNIT = "units?|unitofmeasurement"
_TOGETHER = 0.5
"""Seconds within which changes of several entities are one sample."""

BY_SUFFIX = {
    ".cff": "comtrade:Comtrade",
    ".cfg": "comtrade:Comtrade",
    ".jsonl": "jsonlines:JsonLines",
    ".ndjson": "jsonlines:JsonLines",
    ".json": "jsonlines:JsonLines",
    ".nmea": "serial_log:NmeaLog",
    ".young": "serial_log:SonicLog",
    ".npy": "npy:Npy",
    ".parquet": "parquet:Parquet",
    ".sigmf-meta": "sigmf:Sigmf",
    ".wav": "wav:Wav",
    ".xlsx": "xlsx:Xlsx",
    ".xlsm": "xlsx:Xlsx",
}
BY_START = {
    b"TOB1": "campbell:Tob1",
    b"Model:\t": "ghg:Ghg",
    b"DATAH\t": "ghg:Ghg",
    b"PAR1": "parquet:Parquet",
    b"{": "jsonlines:JsonLines",
}
"""After any byte-order mark or quote. A reader, and its library, is imported when it is needed."""
BY_LINES = {
    re.compile(rb"[$!][A-Z]{5},[^\r\n$]*+[\r\n]"): "serial_log:NmeaLog",
    re.compile(rb"\x02\w,[^\x02\x03]*+\x03"): "serial_log:SonicLog",
}
"""Anywhere near the start, since a log may begin within a line, or stamp each."""
OTHERWISE = "delimited:DelimitedFile"
REFUSED = {
    (b"TOB3", b"TOB2"): "a Campbell card file (TOB3); convert it to TOA5 with CardConvert",
    (b"MATLAB 5", b"MATLAB 7", ".mat"): "a MATLAB .mat file; save the samples as CSV with "
    "writematrix, or as .npy with scipy.io.loadmat and numpy.save",
    (b"\xd4\xc3\xb2\xa1", b"\xa1\xb2\xc3\xd4", ".pcap", ".pcapng"): "a packet capture (pcap); "
    "export its samples as CSV with tshark -T fields -E header=y -e FIELD",
    (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF", ".nc", ".h5"): "a NetCDF or HDF5 file; save "
    "it as CSV with xarray.open_dataset(FILE).to_dataframe().to_csv(NEW)",
    (b"\xd0\xcf\x11\xe0", b"PK\x03\x04"): "a workbook or an archive; save it as CSV or .xlsx, "
    "or name it .zip",
}
"""By a file's first bytes or its suffix."""

_DESCRIBED_BY = {".dat": ".cfg", ".sigmf-data": ".sigmf-meta"}
_NOT_SAMPLES = {".metadata", ".status", ".hdr", ".inf", ".md", ".pdf", ".xml", ".sigmf-collection"}
_NOT_DATA = ("readme", "licen", "metadaten_")
"""Starts of names. The last is of the descriptions in DWD's archives."""


def pivot_if_long(table: Table, options: Options) -> Table:
    """Unless the user asks for its own columns, or it names no wind."""
    found = [names.named(table.columns, part) for part in _PARTS]
    if options.by is not None or not all(found):
        return table
    time, variable, value = (each[0] for each in found)
    given = {names.key(item.rpartition("=")[2]) for item in options.columns}
    if names.key(table.columns[value].name) in given or not (head := table.head(Log())):
        return table
    labels = as_text(head.cells[variable]).unique().to_pylist()[:MOST_COLUMNS]
    changes = names.key(table.columns[variable].name) == "entityid"
    if not changes and not any(read_label(Heading(label)).role for label in labels):
        return table
    parts = [time, variable, value, *names.named(table.columns, _UNIT)[:1]]
    return Pivoted(table, parts, changes, options)


class Pivoted(Table):
    """In a table of `changes`, such as Home Assistant's, a value holds until the next one."""

    def __init__(self, table: Table, parts: list[int], changes: bool, options: Options) -> None:
        self.file, self._log, self._changes = table.file, Log(), changes
        blocks = []
        for block in table.read(parts, self._log):
            blocks.append([as_text(block.cells[at]) for at in parts])
            if sum(len(cells[0]) for cells in blocks) > MOST_HELD:
                raise ValueError(f"a long table may have at most {MOST_HELD:,} rows")
        columns = map(pa.concat_arrays, zip(*blocks, strict=True))
        self._stamps, variables, self._values, *units = columns
        if dates := dates_in(self._stamps):
            self._times = read_stamps(self._stamps, options.dates or likely_orders(dates)[0])
        else:
            self._times = as_floats(self._stamps)
        what, lost = "rows with no valid time, skipped", np.isnan(self._times)
        if lost.all():
            raise ValueError(f"can't read {self._stamps[0]} as a time; write 2024-03-05T10:00:00Z")
        self._log.drop("unreadable", what, self.file, int(lost.sum()))
        coded = variables.dictionary_encode()
        if len(coded.dictionary) > MOST_COLUMNS:
            raise ValueError(f"it has more than the limit of {MOST_COLUMNS:,} variables")
        self._variables = np.where(lost, -1, coded.indices.to_numpy() + 1)
        self._units = units[0] if units else None
        firsts = np.unique(coded.indices.to_numpy(), return_index=True)[1]
        stated = [each.take(firsts).to_pylist() for each in units]
        self.columns = [
            table.columns[parts[0]],
            *map(Heading, coded.dictionary.to_pylist(), *stated),
        ]

    def head(self, log: Log) -> Block | None:
        return self._pivot(range(len(self.columns)), 1000)

    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        log.add(self._log)
        for at in filter(None, wanted):
            self._require_one_series(at)
        yield self._pivot(wanted, None)

    def _require_one_series(self, at: int) -> None:
        own, name = self._variables == at, names.printable(self.columns[at].name)
        if len(np.unique(self._times[own])) < 0.75 * own.sum():
            raise ValueError(f"{name} has several rows for one time; save each station's apart")
        if self._units is not None and len({*self._units.filter(own).to_pylist()} - {""}) > 1:
            raise ValueError(f"the unit of {name} changes; split the file there")

    def _pivot(self, wanted: Sequence[int], most: int | None) -> Block:
        rows = np.flatnonzero(np.isin(self._variables, wanted))
        rows = rows[np.argsort(self._times[rows], kind="stable")]
        steps, variables = np.diff(self._times[rows]), self._variables[rows]
        again = variables[1:] == variables[:-1]
        apart = (steps > _TOGETHER) | again if self._changes else steps > 0
        # A sample is stamped by its first row, and has the values after its last.
        lasts = np.flatnonzero(np.r_[apart, True][: len(rows)])[:most]
        firsts = np.r_[0, lasts + 1][: len(lasts)]
        cells = {0: self._stamps.take(rows[firsts])}
        for at in filter(None, wanted):
            own = np.flatnonzero(variables == at)
            latest = np.r_[own, -1][np.searchsorted(own, lasts, "right") - 1]
            known = latest >= (0 if self._changes else firsts)
            cells[at] = pc.if_else(known, self._values.take(rows[latest]), "")
        return Block(cells)


def list_files(path: Path, options: Options) -> list[File]:
    """The recordings at a path. One that is in two files goes by the one that describes it."""
    whole = File(path, options.limits.unpacked_bytes)
    with whole.blamed():
        files = whole.contents()
        if whole.suffix == ".ghg" and not path.is_dir():
            files = [f for f in files if f.suffix == ".data" and "biomet" not in f.name.stem]
        elif files != [whole]:
            files = [f for f in files if f.suffix not in _NOT_SAMPLES]
            files = [f for f in files if not f.name.stem.lower().startswith(_NOT_DATA)]
        if not files:
            raise InputError("it holds no recording")
        if path.is_dir():
            return [each for file in files for each in list_files(file.path, options)]
        return [_description(file) or file for file in files]


def is_record(file: File) -> bool:
    return BY_SUFFIX.get(file.suffix) == BY_SUFFIX[".cfg"]


def _description(file: File) -> File | None:
    suffix = _DESCRIBED_BY.get(file.suffix)
    if suffix is None:
        return None
    # COMTRADE's text starts with a sample's number. Listing a folder for each table would be slow.
    start = _start(file)
    if start[:2].isalpha() and start.isascii() and b"\0" not in start and file.suffix == ".dat":
        return None
    return file.beside(file.name.stem + suffix)


def _start(file: File) -> bytes:
    with file.open() as stream:
        return stream.read(64).lstrip(b'\xef\xbb\xbf"\r\n ').upper()


def _reader(file: File) -> str:
    if file.suffix in BY_SUFFIX:
        return BY_SUFFIX[file.suffix]
    start = _start(file)
    for marks, what in REFUSED.items():
        if any(m == file.suffix if isinstance(m, str) else start.startswith(m) for m in marks):
            raise InputError(f"this is {what}")
    found = [reader for mark, reader in BY_START.items() if start.startswith(mark.upper())]
    with file.open() as stream:
        lines = stream.read(4096) + b"\n"
    found += [reader for pattern, reader in BY_LINES.items() if pattern.search(lines)]
    return found[0] if found else OTHERWISE


def open_tables(files: Sequence[File], options: Options) -> Iterator[Table]:
    """A table for each file, unless it is one more channel or piece of the table before."""
    table: Table | None = None
    sounds = [file for file in files if file.suffix == ".wav"]
    for file in files:
        with file.blamed():
            if file in sounds[1:] or (isinstance(table, DelimitedFile) and table.take_in(file)):
                continue
            if table is not None:
                yield table
            reader = pkgutil.resolve_name(f"{__package__}.{_reader(file)}")
            if options.sheet is not None and "xlsx" not in reader.__module__:
                raise InputError("--sheet is for a workbook")
            table = reader(file, options, *[sounds[1:]] * (file in sounds[:1]))
            table = pivot_if_long(table, options)
    if table is not None:
        yield table
