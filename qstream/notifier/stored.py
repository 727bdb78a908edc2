"""What a `notify` sink keeps through a restart, in `sink-NAME.json`."""

import hashlib
from pathlib import Path
from typing import Any

from qstream.migration import notifications as old
from qstream.notifier.digest import DAEMON, FAULT, Digest, Record
from qstream.notifier.protocol import NotifySetup
from qstream.transports.saved import Saved


class Stored:
    def __init__(self, folder: Path | None, sink: str, setup: NotifySetup) -> None:
        self._file = Saved.read(folder, f"sink-{sink}")
        self._digests: dict[str, Digest] = {}
        """By a hash of their URL."""
        self.in_outage = False
        """Whether the last daemon ended, and people have yet to be told of a recovery."""
        try:
            self._load(self._file.content, setup)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            self._digests = {}
            self._file.set_aside(error)

    @property
    def is_kept(self) -> bool:
        return self._file.path is not None

    def _load(self, content: dict[str, Any], setup: NotifySetup) -> None:
        if old.is_old(content):
            for key in map(_key, setup.urls):
                records = {name: Record(**each) for name, each in old.migrate(content, key).items()}
                self._digests[key] = Digest(setup.summary, records)
        elif content:
            self.in_outage = bool(content["in_outage"])
            saved = content["destinations"].items()
            self._digests = {key: Digest.load(setup.summary, records) for key, records in saved}
        for digest in self._digests.values():
            for key in digest:
                if key != DAEMON and not key.startswith(FAULT):
                    digest.suspend(key)

    @property
    def faults(self) -> set[str]:
        keys = (key for digest in self._digests.values() for key in digest)
        return {key.removeprefix(FAULT) for key in keys if key.startswith(FAULT)}

    def digests_for(self, setup: NotifySetup) -> dict[str, Digest]:
        """By URL. A new one may mend one that has gone, so it starts with what that was owed."""
        keys = {url: _key(url) for url in setup.urls}
        gone = (digest for key, digest in self._digests.items() if key not in keys.values())
        owed = next(gone, Digest(setup.summary))
        digests = {url: self._digests.get(key) or owed.for_successor() for url, key in keys.items()}
        self._digests = {keys[url]: digest for url, digest in digests.items()}
        for digest in digests.values():
            digest.window = setup.summary
        return digests

    def snapshot(self, in_outage: bool) -> Saved:
        digests = {key: digest.save() for key, digest in self._digests.items()}
        return self._file._replace(content={"in_outage": in_outage, "destinations": digests})


def _key(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:16]
