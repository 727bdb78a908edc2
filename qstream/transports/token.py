"""Who may use a port that listens beyond this machine."""

import base64
import hmac
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import model_validator

from qstream.errors import InputError
from qstream.settings import LocalPath, Section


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
