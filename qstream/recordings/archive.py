"""A file's bytes, whether it is plain, compressed or a member of an archive."""

import bz2
import csv
import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from qstream.core.errors import InputError

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_ZIP = (".zip", ".ghg")
_TAR = (".sigmf", ".tar")
_DAMAGE = (
    *(OSError, EOFError, UnicodeError, csv.Error, pa.ArrowException),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError),
    RuntimeError,  # A zip's password or unknown method; JSON nested without end.
    ValueError,
)


@dataclass(frozen=True)
class File:
    path: Path
    limit: int
    """The most bytes that it may unpack to."""
    member: str | None = None

    def __str__(self) -> str:
        return str(self.path) if self.member is None else f"{self.path}:{self.member}"

    @cached_property
    def name(self) -> PurePosixPath:
        """The name of the contents: `a.csv` for `a.csv.gz`."""
        name = PurePosixPath(self.member or self.path.name)
        return name.with_suffix("") if name.suffix.lower() in _DECOMPRESSORS else name

    @cached_property
    def suffix(self) -> str:
        return self.name.suffix.lower()

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn whatever goes wrong with the file into an `InputError` that names it."""
        try:
            yield
        except _DAMAGE as error:
            if isinstance(error, InputError) and str(error).startswith(f"{self.path}:"):
                raise
            raise InputError(f"{self}: {getattr(error, 'strerror', None) or error}") from error

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            stream: Any
            if self.member is not None and self.path.suffix.lower() in _ZIP:
                status = self.path.stat()
                stream = _zip(self.path, status.st_mtime_ns, status.st_size).open(self.member)
            else:
                stream = self._decompress(stack.enter_context(self.path.open("rb")), self.path.name)
                if self.member is not None and File(self.path, self.limit).suffix in _ZIP:
                    stream = stack.enter_context(zipfile.ZipFile(stream)).open(self.member)
                elif self.member is not None:
                    archive = stack.enter_context(tarfile.TarFile(fileobj=stream))
                    stream = archive.extractfile(self.member)
            yield stack.enter_context(self._decompress(stream, self.member or ""))

    def _decompress(self, stream: IO[bytes], name: str) -> IO[bytes]:
        decompress = _DECOMPRESSORS.get(name[name.rfind(".") :].lower())
        return io.BufferedReader(_Metered(decompress(stream), self)) if decompress else stream

    def require_within_limit(self, unpacked: int) -> None:
        if unpacked > self.limit:
            raise InputError(
                f"it unpacks to more than {self.limit:,} bytes; to read it, raise "
                "unpacked_bytes under [limits] in a --config file"
            )

    def contents(self) -> list["File"]:
        """All that is in a folder or an archive; of any other file, the file itself."""
        if self.path.is_dir():
            inside = sorted(path.relative_to(self.path) for path in self.path.rglob("*"))
            shown = (path for path in inside if not any(p.startswith(".") for p in path.parts))
            return [replace(self, path=self.path / p) for p in shown if (self.path / p).is_file()]
        if not self.path.is_file() and self.path.exists():
            raise InputError("not a file or a folder; save a pipe's output first")
        if self.suffix not in _ZIP + _TAR:
            return [self]
        with self.open() as stream:
            members = [replace(self, member=name) for name in sorted(self.members(stream))]
        return [member for member in members if not member.name.name.startswith(".")]

    def members(self, stream: IO[bytes]) -> list[str]:
        """The names in this archive, if it unpacks within the limit."""
        if self.suffix in _TAR:
            sizes = {e.name: e.size for e in tarfile.TarFile(fileobj=stream) if e.isfile()}
        else:
            entries = zipfile.ZipFile(stream).infolist()
            # Python unpacks the other methods whole, whatever size the member states.
            if {e.compress_type for e in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise InputError("it is not compressed by the usual method; unpack it first")
            sizes = {e.filename: e.file_size for e in entries if e.filename[-1:] not in "/"}
        self.require_within_limit(sum(sizes.values()))
        return list(sizes)

    def beside(self, name: str) -> "File | None":
        """The file of this name, in any letter case, in the same folder or archive."""
        if self.member is None:
            if self.path.with_name(name).is_file():  # Listing a large folder is slow.
                return replace(self, path=self.path.with_name(name))
            near = (each for each in os.listdir(self.path.parent) if name.lower() in each.lower())  # noqa: PTH208
            files = [replace(self, path=self.path.with_name(each)) for each in near]
        else:
            files = replace(self, member=None).contents()
        wanted = self.name.parent / name
        found = [file for file in files if str(file.name).lower() == str(wanted).lower()]
        return max(found, key=lambda file: file.name == wanted, default=None)


@lru_cache(1)
def _zip(path: Path, *_version: int) -> zipfile.ZipFile:
    """Kept open, since reading its directory for each of many members would take quadratic time."""
    return zipfile.ZipFile(path)


class _Metered(io.RawIOBase):
    """A compressed stream, which states no size: it is refused when it passes the limit."""

    def __init__(self, stream: io.BufferedIOBase, file: File) -> None:
        self._stream = stream
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            self._file.require_within_limit(self._stream.seek(self._file.limit + 1))
        self._file.require_within_limit(offset)
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto1(buffer)
        self._file.require_within_limit(self._stream.tell())
        return count
