"""A daemon's `/metrics` as a live table, with the recent past of each stream."""

import asyncio
import base64
import math
import signal
import time
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from rich import box
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.table import Table
from rich.text import Text

from qstream.cli.terminal import printable
from qstream.core.errors import InputError
from qstream.monitoring.health import decibels
from qstream.monitoring.readings import ALARM, Reading, ReadingKey, Scrape, read_page

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.,-~=*#"
LEAST_SPAN_DB = 3.0
"""So that the jitter of a steady level is not drawn as a drama."""

HISTORY = 120
"""The pages that a sparkline spans."""
_RATE_PAGES = 10
_FRAME_LINES = 5

LARGEST_PAGE = 2**28
_TIMEOUT = aiohttp.ClientTimeout(total=10)
_PRINT_SECONDS = 5.0


def sparkline(levels: Sequence[float], width: int, bars: str = _BARS) -> str:
    """At most `width` bars. Where levels must share a bar, it shows the highest; NaN is a gap.

    >>> sparkline([0, -10, -15, math.nan, -19, -20], 10)
    '█▅▃ ▁▁'
    >>> sparkline([0, -10, -15, math.nan, -19, -20], 3)
    '█▂▁'
    """
    count = min(width, len(levels))
    shares = (
        levels[i * len(levels) // count : (i + 1) * len(levels) // count] for i in range(count)
    )
    peaks = [max(filter(math.isfinite, share), default=None) for share in shares]
    known = [peak for peak in peaks if peak is not None] or [0.0]
    low, span = min(known), max(max(known) - min(known), LEAST_SPAN_DB)
    steps = len(bars) - 1
    return "".join(
        " " if peak is None else bars[round(steps * (peak - low) / span)] for peak in peaks
    )


@dataclass(frozen=True)
class Sparkline:
    """One that fits its cell of a table."""

    levels: Sequence[float]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield sparkline(
            self.levels, options.max_width, _ASCII_BARS if options.ascii_only else _BARS
        )


@dataclass(slots=True)
class StreamHistory:
    """One stage on one stream."""

    reading: Reading = field(default_factory=dict)
    mse: deque[float] = field(default_factory=lambda: deque(maxlen=HISTORY))
    msd: deque[float] = field(default_factory=lambda: deque(maxlen=HISTORY))
    counts: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_RATE_PAGES))
    """Times, and the samples received by then."""

    def add(self, reading: Reading, now: float) -> None:
        self.reading = reading
        self.mse.append(decibels(reading.get("mse")))
        self.msd.append(decibels(reading.get("msd")))
        received = reading.get("received_samples_total", 0.0)
        if self.counts and received < self.counts[-1][1]:  # The daemon has restarted.
            self.counts.clear()
        self.counts.append((now, received))

    @property
    def rate(self) -> float:
        (began, first), (now, last) = self.counts[0], self.counts[-1]
        return (last - first) / (now - began) if now > began else math.nan

    @property
    def silent(self) -> bool:
        return not self.reading.get("stream_up")

    @property
    def alarms(self) -> dict[str, float]:
        named = self.reading.items()
        return {name.removeprefix(ALARM): state for name, state in named if name.startswith(ALARM)}

    @property
    def trouble(self) -> tuple[bool, bool, bool, bool, float]:
        """Largest for the stream that an operator should see first."""
        losing, states = self.reading.get("forecast_skill", 0.0) < 0, self.alarms.values()
        return 1 in states, -1 in states, self.silent, losing, self.reading.get("nmse", 0.0)

    def value(self) -> str:
        """The signal itself."""
        match self.reading:
            case {"wind_gust_meters_per_second": gust}:
                return f"gust {gust:.1f} m/s"
            case {"wind_speed_meters_per_second": speed}:
                return f"{speed:.1f} m/s"
            case {"voltage_rms_volts": lowest}:
                return f"{lowest:.1f} V"
            case {"direction_degrees": angle}:
                return f"{angle:.1f}°"
        return ""

    def result(self) -> Text:
        """Its alarms unless all are cleared, or else the figure by which its task is judged."""
        for state, word, style in ((1, "RAISED", "bold reverse red"), (-1, "unknown", "yellow")):
            if names := [name for name, each in self.alarms.items() if each == state]:
                return Text(f"{word} {printable(', '.join(names))}", style)
        if self.silent:
            return Text("silent", "bold red")
        match self.reading:
            case {"forecast_skill": skill}:
                return Text(f"skill {skill:.2f}", "red" if skill < 0 else "")
            case {"beamformer_gain_ratio": gain}:
                return Text(f"gain {decibels(gain):.1f} dB")
            case {"frequency_hertz": hertz}:
                return Text(f"{hertz:.4f} Hz")
            case {"msd_predicted": predicted}:
                return Text(f"theory {decibels(predicted):.1f} dB")
        return Text()

    def cells(self) -> list[RenderableType]:
        dropped = self.reading.get("dropped_samples_total", 0.0)
        return [
            _number(self.rate, ",.0f" if self.rate >= 10 else ".2g"),
            Text(f"{math.ceil(dropped):,}", "yellow" if dropped else ""),
            _number(self.mse[-1], ".1f"),
            Sparkline(list(self.mse)),
            _number(self.msd[-1], ".1f"),
            Sparkline(list(self.msd)),
            self.value(),
            self.result(),
        ]


def _number(value: float, form: str) -> str:
    return format(value, form) if math.isfinite(value) else "-"


class StreamTable:
    """In order of name while all streams fit the screen, and otherwise the worst first."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._tracks: dict[ReadingKey, StreamHistory] = {}
        self._condition = Text()

    def add(self, page: Scrape, now: float) -> None:
        self._tracks = {key: self._tracks.get(key) or StreamHistory() for key in page.readings}
        for key, reading in page.readings.items():
            self._tracks[key].add(reading, now)
        silent = sum(track.silent for track in self._tracks.values())
        counts = Text(f"{len(self._tracks) - silent:,} live, {silent:,} silent")
        states = Counter(
            state for track in self._tracks.values() for state in track.alarms.values()
        )
        if states:
            alarms = (
                f"; alarms: {states[1]:,} raised, {states[-1]:,} unknown, {states[0]:,} cleared"
            )
            counts.append(alarms, "bold red" if states[1] else "")
        self._condition = counts if page.ready else Text("not ready", "yellow")

    def mark_stale(self, cause: str) -> None:
        self._condition = Text(f"out of date: {printable(cause)}", "bold red")

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        keys = sorted(self._tracks)
        room = max(console.height - _FRAME_LINES, 1) if console.is_terminal else len(keys)
        if len(keys) > room:
            keys.sort(key=lambda key: self._tracks[key].trouble, reverse=True)
        table = _empty_table(options.max_width)
        for key in keys[:room]:
            table.add_row(*(Text(printable(name)) for name in key), *self._tracks[key].cells())
        yield Text.assemble(("qstream", "bold"), f"  {printable(self._address)}  ", self._condition)
        yield table
        if len(keys) > room:
            yield Text(f"and {len(keys) - room:,} more; the worst are shown", "dim")


def _empty_table(width: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, expand=True, show_edge=False, pad_edge=False, padding=0)
    table.add_column("Stage", style="bold", no_wrap=True, max_width=width // 7)
    table.add_column("Stream", no_wrap=True, max_width=width // 5)
    table.add_column("Rate Hz", justify="right", no_wrap=True)
    table.add_column("Dropped", justify="right", no_wrap=True)
    for title, colour in (("MSE dB", "cyan"), ("MSD dB", "magenta")):
        table.add_column(title, justify="right", no_wrap=True)
        table.add_column(style=colour, no_wrap=True, ratio=1)
    table.add_column("Value", justify="right", no_wrap=True)
    table.add_column("Result", no_wrap=True, max_width=width // 4)
    return table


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


async def _fetch(session: aiohttp.ClientSession, url: str) -> tuple[Scrape, float]:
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
