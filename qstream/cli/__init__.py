"""The `qstream` command. Each module imports what is heavy only when its command runs."""

import importlib
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from qstream.cli.state import state
from qstream.cli.terminal import say
from qstream.core.errors import InputError
from qstream.core.garbage import collect_rarely

# Each is a module here, with a function of the same name.
COMMANDS = (
    "demo",
    "init",
    "run",
    "check",
    "compile",
    "simulate",
    "inspect",
    "replay",
    "report",
    "send",
    "watch",
    "top",
    "reproduce",
    "keygen",
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"qstream {version('qstream')}")
        raise typer.Exit


def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Adaptive filters on live sensor streams."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    for name in COMMANDS:
        app.command()(getattr(importlib.import_module(f"{__name__}.{name}"), name))
    app.add_typer(state, name="state")
    return app


def main() -> None:
    """Exit with 2 for a wrong call, configuration or file, and with 1 for any other failure."""
    # Our matrices are small: more threads would only spin on the cores that filters need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    collect_rarely()
    try:
        build_app()(prog_name="qstream")
    except (InputError, OSError) as error:
        for line in f"qstream: {error}".split("\n"):
            say(line)
        sys.exit(2 if isinstance(error, InputError) else 1)
