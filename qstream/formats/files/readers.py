"""Which reader takes a file."""

import pkgutil
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from qstream.errors import InputError
from qstream.formats.files.archive import File
from qstream.formats.files.delimited import Delimited
from qstream.formats.files.long import pivot_if_long
from qstream.formats.files.table import Table
from qstream.formats.options import Options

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
OTHERWISE = "delimited:Delimited"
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
            if file in sounds[1:] or (isinstance(table, Delimited) and table.take_in(file)):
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
