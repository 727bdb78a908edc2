"""What a source or a sink keeps through a restart: a small JSON file in the state folder."""

import json
import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

log = logging.getLogger(__name__)

_FORMAT = 1


class Saved(NamedTuple):
    """With no `path`, as when checkpoints are off, nothing is kept."""

    path: Path | None
    content: dict[str, Any]

    @classmethod
    def read(cls, folder: Path | None, name: str) -> "Saved":
        """The content is empty if the file is absent or damaged."""
        if folder is None:
            return cls(None, {})
        path = folder / f"{name}.json"
        try:
            return cls(path, dict(json.loads(path.read_bytes())["content"]))
        except FileNotFoundError:
            pass
        except (ValueError, LookupError, TypeError) as error:
            log.error("%s is damaged, and is not used: %s", path, error)
        return cls(path, {})

    def write(self) -> None:
        """Replace the file whole, and wait for the disk. A failure is logged."""
        if self.path is None:
            return
        partial = self.path.with_suffix(".partial")
        try:
            partial.touch(0o600)
            with partial.open("w") as file:
                json.dump({"format": _FORMAT, "content": self.content}, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)
        except OSError as error:
            log.error("can't write %s: %s", self.path, error.strerror)
