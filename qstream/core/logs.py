"""Logs on standard error, plain or JSON, in which nothing repeats without end."""

import json
import logging
from dataclasses import dataclass
from datetime import UTC, datetime

BURST, WINDOW_SECONDS = 10, 60.0


@dataclass(slots=True)
class _Window:
    opened: float
    seen: int = 0


class RateLimit(logging.Filter):
    """Passes `BURST` warnings a minute from each line of code, then says how many it held back.

    A line that serves several purposes gives each record a `kind`, so that one hides no other.
    """

    def __init__(self) -> None:
        super().__init__()
        self._windows: dict[tuple[str, int, str], _Window] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        kind = record.pathname, record.lineno, getattr(record, "kind", "")
        window = self._windows.setdefault(kind, _Window(record.created))
        if not 0 <= record.created - window.opened < WINDOW_SECONDS:
            if window.seen > BURST:
                record.msg = f"{record.msg} (and {window.seen - BURST} more like it)"
            window.opened, window.seen = record.created, 0
        window.seen += 1
        return window.seen <= BURST


def _stamp(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


class PlainFormat(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # A producer's text must neither forge a line nor steer the terminal.
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in record.message)
        return f"{_stamp(record)} {record.levelname.lower():7} {text}"


class JsonFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _stamp(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure_logs(form: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormat() if form == "json" else PlainFormat())
    handler.addFilter(RateLimit())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("qstream").setLevel(level.upper())
    logging.captureWarnings(True)
