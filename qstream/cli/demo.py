"""`qstream demo`: every task at work, with nothing to set up."""

from typing import Annotated

import typer

from qstream.cli.options import Duration


def demo(
    duration: Duration = None,
    metrics: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve the page and /metrics.")
    ] = "127.0.0.1:9464",
) -> None:
    """Run simulators and a daemon together, with a live page and a live table."""
    from qstream.cli.live.showcase import run_demo

    run_demo(metrics, duration)
