"""Checks of addresses and folders that leave no trace."""

import ipaddress
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from qstream.core.errors import InputError


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach `host`."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", "lo")


def split_listen(listen: str) -> tuple[str, int]:
    """The host and port in `HOST:PORT`."""
    try:
        url = urlsplit(f"//{listen}")
        if url.hostname and url.port and not url.path:
            return url.hostname, url.port
    except ValueError:
        pass
    raise InputError(f"expected HOST:PORT, such as 127.0.0.1:9464, got {listen!r}")


def check_address(address: str) -> str:
    """The address, if it is one that a ZeroMQ socket of qstream's can use."""
    with suppress(ValueError):
        url = urlsplit(address)
        if (url.scheme == "tcp" and url.hostname and url.port) or address.startswith("ipc://"):
            return address
    raise InputError(f"expected an address like tcp://127.0.0.1:5555, got {address!r}")


def check_folder(
    folder: Path, *, may_be_made: bool = False, tolerated: tuple[int, ...] = ()
) -> None:
    """Raise an `InputError` unless files can be made in `folder`, or the errno is `tolerated`."""
    try:
        nearest = folder.absolute()
        while may_be_made and not (nearest.exists() or nearest.is_symlink()):
            nearest = nearest.parent
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        if error.errno not in tolerated:
            raise InputError(f"can't write in {folder}: {error.strerror}") from None
