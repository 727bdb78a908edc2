"""CURVE keys for ZeroMQ: making them, reading them, and admitting only those on a list."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import zmq
import zmq.auth
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils import z85

from qstream.core.errors import InputError


def generate(name: Path) -> tuple[Path, Path]:
    """Write `NAME.key` and `NAME.key_secret`, which only their owner can read."""
    public, secret = (name.with_name(name.name + suffix) for suffix in (".key", ".key_secret"))
    if public.exists() or secret.exists():
        raise InputError(f"{public} or its secret exists already; choose another name")
    name.parent.mkdir(parents=True, exist_ok=True)
    mask = os.umask(0o077)
    try:
        zmq.auth.create_certificates(name.parent, name.name)
    finally:
        os.umask(mask)
    public.chmod(0o644)
    return public, secret


def read_public(path: Path) -> bytes:
    return _read(path)[0]


def read_secret(path: Path) -> tuple[bytes, bytes]:
    """The public key and the secret one."""
    public, secret = _read(path)
    if secret is None:
        raise InputError(f"{path} holds no secret key; give the .key_secret file")
    return public, secret


def _read(path: Path) -> tuple[bytes, bytes | None]:
    try:
        pair = zmq.auth.load_certificate(path)
        if any(key is not None and len(z85.decode(key)) != 32 for key in pair):
            raise ValueError
    except OSError as error:
        raise InputError(f"can't read the key {path}: {error.strerror or 'no such file'}") from None
    except (ValueError, KeyError):
        raise InputError(f"{path} is not a key file; make one with `qstream keygen`") from None
    return pair


def secure(socket: zmq.Socket[bytes], secret_key: Path, server_key: Path | None) -> None:
    """Encrypt a socket: as a client of `server_key`, or else as the server."""
    socket.curve_publickey, socket.curve_secretkey = read_secret(secret_key)
    if server_key is None:
        socket.curve_server = True
    else:
        socket.curve_serverkey = read_public(server_key)


class _AllowList:
    def __init__(self, paths: Iterable[Path]) -> None:
        self._keys = set(map(read_public, paths))

    def callback(self, _domain: str, key: bytes) -> bool:
        return key in self._keys


@contextmanager
def admitting(context: zmq.Context[Any], allowed: Iterable[Path]) -> Iterator[None]:
    """Check clients' keys. Without this, a CURVE server accepts any key at all."""
    authenticator = ThreadAuthenticator(context)
    authenticator.configure_curve_callback(credentials_provider=_AllowList(allowed))
    authenticator.start()
    try:
        yield
    finally:
        authenticator.stop()
