"""A state folder of format 1: two files for each stream. They are read, and never changed."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

from qstream.errors import InputError
from qstream.formats import checkpoint
from qstream.monitoring.status import CheckpointCounts
from qstream.pipeline.snapshot import Key, Snapshot

log = logging.getLogger(__name__)

_SUFFIXES = (".latest", ".previous")


def stem_of(key: Key) -> str:
    """The name of a stream's files, without their suffix."""
    return f"{key.stage}-{hashlib.sha256(key.group.encode()).hexdigest()[:32]}"


def find(folder: Path) -> list[str]:
    """The stem of each stream's files, newest first. A file of a newer format is refused."""
    saved: dict[str, float] = {}
    for suffix in reversed(_SUFFIXES):
        for path in folder.glob(f"*{suffix}"):
            version = 1
            with suppress(OSError, InputError):  # `load` reports these.
                saved[path.stem] = path.stat().st_mtime
                with path.open("rb") as file:
                    version = checkpoint.version_of(file.read(checkpoint.HEADER_BYTES))
            checkpoint.refuse_newer(version, path, newest=1)
    return sorted(saved, key=saved.__getitem__, reverse=True)


def load(folder: Path, stem: str, counts: CheckpointCounts) -> Snapshot | None:
    """The newer of the two files that is sound, in today's form."""
    for path in (folder / f"{stem}{suffix}" for suffix in _SUFFIXES):
        try:
            snapshot = checkpoint.decode(path.read_bytes())
            snapshot["key"][0] = stem.rpartition("-")[0]  # The name counted, if it was renamed.
            if stem_of(Key(*snapshot["key"])) != stem:
                raise InputError("it is another stream's")
            return snapshot
        except FileNotFoundError:
            continue
        except (InputError, OSError) as error:
            log.error("the checkpoint %s is damaged, and is passed over: %s", path, error)
            counts.damaged += 1
    return None
