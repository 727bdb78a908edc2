"""Machine code on disk, kept so that no state of the disk can stop a program.

It replaces Numba's own cache, which fails on a file that is cut short and on a full disk, and can't
read a folder that it may not write. Here each entry is one file that starts with its checksum.
"""

import hashlib
import inspect
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

log = logging.getLogger(__name__)
log.setLevel(logging.WARNING)  # Whoever waits is told why, even if other warnings are turned off.

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_MAY_COMPILE = ContextVar("may_compile", default=True)

unsaved: set[str] = set()
"""Why this process could not save some of what it compiled."""


class NotCached(BaseException):
    """No `Exception`, since a stage takes one of those for a fault of its stream."""


@contextmanager
def only() -> Iterator[None]:
    """In this thread, raise `NotCached` in place of compiling."""
    token = _MAY_COMPILE.set(False)
    try:
        yield
    finally:
        _MAY_COMPILE.reset(token)


def folders() -> list[Path]:
    """All of them are read, and the first that allows it is written."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen)]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return [Path(__file__).parents[1] / "__pycache__", Path(home, "qstream")]


def writable_folder() -> Path | None:
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None


class KernelCache(NullCache):  # type: ignore[misc]
    """One function's entries, behind the two methods that Numba's dispatcher calls.

    The function's `__qualname__` must change with its callees in other files.
    """

    def __init__(self, function: Callable[..., Any], label: str) -> None:
        self._name, self._label = function.__qualname__, label
        source = Path(inspect.getfile(function))
        self._source = hashlib.sha256(source.read_bytes()).digest() if source.is_file() else None

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._file_name(signature, context)
        entries = {folder / name: _read(folder / name) for folder in folders() if self._source}
        if entry := next(filter(None, entries.values()), None):
            context.refresh()
            return CompileResult._rebuild(context, *pickle.loads(entry))
        for path in (path for path, entry in entries.items() if entry is not None):
            log.warning("%s is damaged, and is compiled again", path)
        if not _MAY_COMPILE.get():
            raise NotCached
        log.warning("compiling %s, as is needed once after an install", self._label)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        holds_addresses = result.lifted or result.library.has_dynamic_globals
        if holds_addresses or not self._source:
            return
        if (folder := writable_folder()) is None:
            _warn_unsaved(f"none of {', '.join(map(str, folders()))} is writable")
            return
        try:
            path = folder / self._file_name(signature, result.target_context)
            _write(path, dumps(result._reduce()))
        except OSError as error:
            _warn_unsaved(f"{folder}: {error.strerror}")

    def _file_name(self, signature: Any, context: Any) -> str:
        versions = sys.implementation.cache_tag, numba.__version__
        key = repr((self._source, str(signature), context.codegen().magic_tuple(), versions))
        return f"{self._name}.{hashlib.sha256(key.encode()).hexdigest()[:16]}.nbc"


def _read(path: Path) -> bytes | None:
    """An entry, which is empty if it is damaged; or None if there is none."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, entry = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return entry if hashlib.sha256(entry).digest() == checksum else b""


def _write(path: Path, entry: bytes) -> None:
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(hashlib.sha256(entry).digest() + entry)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _warn_unsaved(cause: str) -> None:
    if cause not in unsaved:
        unsaved.add(cause)
        log.warning("compiled code can't be saved, so each start will compile it again: %s", cause)
