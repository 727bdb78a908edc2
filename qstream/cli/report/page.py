"""A report as one HTML page, which needs no script and no other file."""

import time
from collections.abc import Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import jinja2

from qstream.archive.events import event_words
from qstream.cli.clock import TimeFormat
from qstream.cli.report import graphs
from qstream.cli.report.figures import HOUR, Period, StreamFigures
from qstream.cli.report.rose import CLASSES
from qstream.cli.report.units import Units
from qstream.cli.terminal import printable


def write_page(
    path: Path, title: str, streams: Sequence[StreamFigures], period: Period, notes: Sequence[str]
) -> None:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"printable": printable, "length_of": _length, "words": event_words}
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    page = template.render(
        title=title,
        period=period,
        notes=notes,
        streams=[(each, Units(each)) for each in streams],
        graphs=graphs,
        time_ticks=graphs.time_ticks(period),
        classes=CLASSES,
        made=period._replace(clock=TimeFormat.DATES).write(time.time()),
        version=version("qstream"),
    )
    path.write_text(page, encoding="utf-8")


def _length(seconds: float) -> str:
    """
    >>> [_length(each) for each in (0.25, 59.6, 600, 93784)]
    ['0.25 s', '1 min 0 s', '10 min 0 s', '26 h 3 min']
    """
    if seconds < 59.5:
        return f"{seconds:.2g} s"
    if (seconds := round(seconds)) < HOUR:
        return f"{seconds // 60} min {seconds % 60} s"
    return "{} h {} min".format(*divmod(round(seconds / 60), 60))
