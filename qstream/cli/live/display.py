"""Keeps the table of a daemon's `/metrics` on the screen."""

import asyncio
import base64
import math
import signal
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import aiohttp
from rich.console import Console
from rich.live import Live

from qstream.cli.live.table import StreamTable
from qstream.errors import InputError
from qstream.monitoring.readings import Page, read_page

LARGEST_PAGE = 2**28
_TIMEOUT = aiohttp.ClientTimeout(total=10)
_PRINT_SECONDS = 5.0


async def follow(url: str, every: float, seconds: float | None, token: bytes | None = None) -> None:
    """Show a page each `every` seconds. Only a failure of the first one is an error."""
    table = StreamTable(url)
    # As a password, since that may hold any bytes.
    headers = {"Authorization": f"Basic {base64.b64encode(b':' + token).decode()}"} if token else {}
    async with aiohttp.ClientSession(timeout=_TIMEOUT, headers=headers) as session:
        table.add(*await _fetch(session, url))
        end = time.monotonic() + (math.inf if seconds is None else seconds)
        with _showing(table) as refresh:
            while (left := end - time.monotonic()) > 0:
                refresh()
                await asyncio.sleep(min(every, left))
                try:
                    table.add(*await _fetch(session, url))
                except (InputError, OSError) as error:
                    table.mark_stale(str(error))


async def _fetch(session: aiohttp.ClientSession, url: str) -> tuple[Page, float]:
    """A page, and when it was asked for."""
    body, asked = bytearray(), time.monotonic()
    try:
        async with session.get(url, allow_redirects=False) as response:
            if response.status == 401:
                raise InputError("it needs its token; give that with --token-file or --token-env")
            if response.status != 200:
                raise InputError(f"the answer is {response.status}, not a page of metrics")
            async for piece in response.content.iter_any():
                body += piece
                if len(body) > LARGEST_PAGE:
                    raise InputError(f"the page is over {LARGEST_PAGE} bytes")
        return read_page(body.decode(errors="replace")), asked
    except InputError as error:
        raise InputError(f"{url}: {error}") from None
    except aiohttp.ClientSSLError as error:
        raise OSError(f"{url}: {error}") from None
    except (aiohttp.ClientError, TimeoutError):
        raise OSError(f"no daemon answers at {url}") from None


@contextmanager
def _showing(table: StreamTable) -> Iterator[Callable[[], None]]:
    """A terminal is redrawn. A pipe or a file gets a table now and then, and the last one."""
    console = Console()
    if console.is_interactive:
        with Live(table, console=console, auto_refresh=False) as live:
            yield live.refresh
        return

    due = time.monotonic() + _PRINT_SECONDS

    def print_if_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            console.print(table, "")
            due = time.monotonic() + _PRINT_SECONDS

    try:
        yield print_if_due
    finally:
        console.print(table)


def run_until_stopped(work: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine, which SIGINT, SIGTERM or a closed terminal ends in good order."""

    async def stoppable() -> None:
        task = asyncio.ensure_future(work)
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(stop, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    try:
        asyncio.run(stoppable())
    except* (InputError, OSError) as failures:
        raise failures.exceptions[0] from None
