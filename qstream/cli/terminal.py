"""What commands say on standard error, and users' text made safe for a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rich.progress import Progress

    from qstream.core.frame import Frame


class Progressing(Protocol):
    progress: float
    """The share of its frames that it has given."""

    def __iter__(self) -> Iterator["Frame"]: ...


def printable(text: str) -> str:
    r"""Text that can neither forge a line nor steer the terminal.

    >>> print(printable("Tromsø\x1b[2J\n"))
    Tromsø\x1b[2J\n
    """
    return text if text.isprintable() else "".join(map(_escape, text))


def _escape(letter: str) -> str:
    return letter if letter.isprintable() else ascii(letter)[1:-1]


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


@contextmanager
def busy(doing: str) -> Iterator[None]:
    """Show that work of unknown length goes on."""
    with _bar() as bar:
        bar.add_task(doing, total=None)
        yield


@contextmanager
def tracked(frames: Progressing, doing: str) -> Iterator[Iterator["Frame"]]:
    """The frames, under a progress bar."""

    def follow() -> Iterator["Frame"]:
        for frame in frames:
            yield frame
            bar.update(task, completed=frames.progress)

    with _bar() as bar:
        task = bar.add_task(doing, total=1.0)
        yield follow()


def _bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)
