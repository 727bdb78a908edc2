"""`qstream top`: a live table of any running daemon."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from qstream.cli.options import Duration
from qstream.core.errors import InputError


def top(
    url: Annotated[
        str, typer.Argument(metavar="[URL]", help="A daemon's metrics, or just their HOST:PORT.")
    ] = "127.0.0.1:9464",
    every: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.1, max=3600, help="The time between updates.")
    ] = 1.0,
    duration: Duration = None,
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The file with the daemon's token, if it has one."),
    ] = None,
    token_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="Or the variable that holds it.")
    ] = None,
) -> None:
    """Show a running daemon's streams and errors in a live table."""
    from qstream.cli.live.table import follow, run_until_stopped
    from qstream.net.credentials import read_token

    if token_file and token_env:
        raise InputError("give one of --token-file and --token-env")
    run_until_stopped(follow(metrics_url(url), every, duration, read_token(token_env, token_file)))


def metrics_url(given: str) -> str:
    """The URL in full.

    >>> metrics_url("localhost:9464")
    'http://localhost:9464/metrics'
    """
    with suppress(ValueError):
        url = urlsplit(given if "://" in given else f"http://{given}")
        if "@" in url.netloc:  # The table's title would show it.
            raise typer.BadParameter("it can't hold a user name or a password", param_hint="URL")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url._replace(path=url.path.rstrip("/") or "/metrics").geturl()
    raise InputError(f"expected an address like http://127.0.0.1:9464/metrics, got {given!r}")
