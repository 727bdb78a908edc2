"""What a source or a sink keeps through a restart: a small JSON file in the state folder."""

import json
import logging
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

log = logging.getLogger(__name__)

_FORMAT = 1
_WRITING = threading.Lock()
"""A last write, at a stop, may begin while an earlier one is under way."""


class StateFile(NamedTuple):
    """With no `path`, as when checkpoints are off, nothing is kept."""

    path: Path | None
    content: dict[str, Any]

    @classmethod
    def read(cls, folder: Path | None, name: str) -> "StateFile":
        """The content is empty if the file is absent or damaged."""
        if folder is None:
            return cls(None, {})
        empty = cls(path := folder / f"{name}.json", {})
        try:
            return cls(path, {**json.loads(path.read_bytes())["content"]})
        except FileNotFoundError:
            pass
        except OSError as error:
            log.error("can't read %s: %s", path, error.strerror)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            empty.set_aside(error)
        return empty

    def set_aside(self, cause: Exception) -> None:
        """Keep a file that can't be used, under another name."""
        if self.path:
            name = f"{self.path.name}.damaged-{time.time_ns()}"
            log.error("%s is damaged, and is set aside as %s: %r", self.path, name, cause)
            with suppress(OSError):
                self.path.rename(self.path.with_name(name))

    def write(self) -> None:
        """Replace the file whole, and wait for the disk. A failure is logged."""
        if self.path is None:
            return
        partial = self.path.with_suffix(".partial")
        try:
            with _WRITING:
                partial.touch(0o600)
                with partial.open("w") as file:
                    json.dump({"format": _FORMAT, "content": self.content}, file)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(self.path)
        except OSError as error:
            log.error("can't write %s: %s", self.path, error.strerror)
