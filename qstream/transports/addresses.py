"""What can be told from an address, without using it."""

import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from qstream.errors import InputError


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach `host`."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", "lo")


def check_address(address: str) -> str:
    """The address, if it is one that a ZeroMQ socket of qstream's can use."""
    with suppress(ValueError):
        url = urlsplit(address)
        if (url.scheme == "tcp" and url.hostname and url.port) or address.startswith("ipc://"):
            return address
    raise InputError(f"expected an address like tcp://127.0.0.1:5555, got {address!r}")
