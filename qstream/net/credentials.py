"""Passwords, TLS and tokens, with their secrets kept out of the configuration."""

import base64
import hmac
import os
import ssl
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import model_validator

from qstream.core.errors import InputError
from qstream.core.settings import LocalPath, Section
from qstream.net.addresses import is_loopback


def read_secret(key: str, variable: str | None, path: Path | None) -> str | None:
    """What the keys `KEY_env` or `KEY_file` lead to, if either is set."""
    if path is not None:
        try:
            return path.read_text(encoding="utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not text in UTF-8") from None
        except OSError as error:
            if ":" in str(path):  # The secret itself may have been written there.
                raise InputError(f"{key}_file must name a file, which holds the {key}") from None
            raise InputError(f"can't read {path}: {error.strerror}") from None
    if variable is None:
        return None
    if variable not in os.environ:
        # The name is not shown, in case the secret itself was written there.
        raise InputError(f"the environment variable that {key}_env names is not set")
    return os.environ[variable]


class Credentials(Section):
    """The keys that MQTT and NATS share."""

    username: str | None = None
    """The name to log in with."""
    password_env: str | None = None
    """The environment variable that holds the password."""
    password_file: LocalPath | None = None
    """Or the file that holds it, read at each connection."""
    tls: bool = False
    """Encrypts, and checks the server's certificate and name."""
    ca_file: LocalPath | None = None
    """The authority to trust, as PEM; otherwise the system's."""
    cert_file: LocalPath | None = None
    """A client certificate, as PEM."""
    key_file: LocalPath | None = None
    """Its key, with no passphrase."""
    trusted_network: bool = False
    """Allows a password to go to another machine without TLS."""

    def check_credentials(self, hosts: Iterable[str]) -> None:
        """Raise a `ValueError` unless they are whole, and safe to show to `hosts`."""
        if self.password_env and self.password_file:
            raise ValueError("give one of password_env and password_file")
        if self.password_env or self.password_file:
            if self.username is None:
                raise ValueError("a password needs a username")
            remote = [host for host in hosts if not is_loopback(host)]
            if remote and not (self.tls or self.trusted_network):
                raise ValueError(
                    f"the password would travel to {remote[0]} in the clear: "
                    "set tls = true, or trusted_network = true"
                )
        if (self.ca_file or self.cert_file) and not self.tls:
            raise ValueError("certificates need tls = true")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")

    def check(self) -> None:
        """Raise an `InputError` unless the password and the certificates can be used."""
        for path in filter(None, (self.password_file, self.ca_file, self.cert_file, self.key_file)):
            try:
                path.open("rb").close()
            except OSError as error:
                raise InputError(f"can't read {path}: {error.strerror}") from None
        self.read_password()
        self.tls_context()

    def read_password(self) -> str | None:
        return read_secret("password", self.password_env, self.password_file)

    def tls_context(self) -> ssl.SSLContext | None:
        """A context that checks the broker's certificate and name."""
        if not self.tls:
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file is not None:
                context.load_cert_chain(self.cert_file, self.key_file, password="")
        except ssl.SSLError as error:
            advice = "ca_file, cert_file and key_file take PEM files, with no passphrase"
            raise InputError(f"{advice}: {error}") from None
        return context


class TokenSettings(Section):
    token_env: str | None = None
    """The environment variable that holds a token, which clients must show."""
    token_file: LocalPath | None = None
    """Or the file that holds it. SIGHUP reads it again."""
    trusted_network: bool = False
    """Lets other machines in without a token."""

    @model_validator(mode="after")
    def _check_token(self) -> Self:
        if self.token_env and self.token_file:
            raise ValueError("give one of token_env and token_file")
        return self

    @property
    def has_token(self) -> bool:
        return bool(self.token_env or self.token_file)

    def read_token(self) -> bytes | None:
        return read_token(self.token_env, self.token_file)


def read_token(variable: str | None, path: Path | None) -> bytes | None:
    if path:
        try:
            token = path.read_bytes().strip()
        except OSError as error:
            raise InputError(f"can't read {path}: {error.strerror}") from None
    elif variable:
        token = os.fsencode(os.environ.get(variable, "")).strip()
    else:
        return None
    if not token:
        # The variable's name is not shown, in case the token itself was written there.
        raise InputError("the token is empty, or the variable that token_env names is not set")
    return token


def is_authorised(header: str, token: bytes) -> bool:
    """Whether an `Authorization` header has the token: as a bearer's, or as anyone's password.

    >>> is_authorised("Bearer abc", b"abc"), is_authorised("Basic bWU6YWJj", b"abc")
    (True, True)
    >>> is_authorised("Basic abc", b"abc"), is_authorised("", b"abc")
    (False, False)
    """
    scheme, _, text = header.partition(" ")
    given = os.fsencode(text.strip()) if scheme.lower() == "bearer" else b""
    if scheme.lower() == "basic":
        with suppress(ValueError):
            given = base64.b64decode(text).partition(b":")[2]
    return hmac.compare_digest(given, token)
