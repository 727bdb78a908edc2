"""A state folder of format 1: two files for each stream. They are read, and never changed."""

import hashlib
from contextlib import suppress
from pathlib import Path

_SUFFIXES = (".latest", ".previous")


def stem_of(stage: str, stream: str) -> str:
    """The name of a stream's files, without their suffix."""
    return f"{stage}-{hashlib.sha256(stream.encode()).hexdigest()[:32]}"


def stage_of(stem: str) -> str:
    """A file's name counted, and not its content, so that a stage could be renamed."""
    return stem.rpartition("-")[0]


def files_of(folder: Path, stem: str) -> list[Path]:
    """Those of one stream that exist, the newer first."""
    return [path for suffix in _SUFFIXES if (path := folder / f"{stem}{suffix}").exists()]


def find(folder: Path) -> list[str]:
    """The stem of each stream's files, newest first."""
    saved: dict[str, float] = {}
    for suffix in reversed(_SUFFIXES):
        for path in folder.glob(f"*{suffix}"):
            with suppress(OSError):
                saved[path.stem] = path.stat().st_mtime
    return sorted(saved, key=saved.__getitem__, reverse=True)
