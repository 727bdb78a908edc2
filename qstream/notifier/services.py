"""One URL of Apprise's: mail, ntfy, Telegram, an SMS service or a webhook."""

import enum
import functools
import logging
import math
import re
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from qstream.core.errors import InputError

DEADLINE_SECONDS = 10.0
"""The longest that a try may last, for each recipient."""
_AUTHORITY = re.compile(r"[^/]*//([^/?]*)")
_KINDS = {"raised": "failure", "unknown": "warning", "cleared": "success"}
_sending = threading.local()

for _library in ("apprise", "urllib3"):  # Their messages quote URLs, which hold secrets.
    logging.getLogger(_library).propagate = False


class Notification(NamedTuple):
    status: str
    """An alarm's, or any other word for mere information."""
    title: str
    text: str


class SendResult(enum.Enum):
    """Of a try. The value says why it failed."""

    DELIVERED = ""
    UNREACHED = "it can't be reached"
    REFUSED = "it refuses the message"
    DOUBTFUL = "it did not answer in time, or refuses some of its recipients"


@dataclass(slots=True)
class Exchange:
    """What one try has sent. Apprise says only whether all went well."""

    last_sent: float = math.nan
    sockets: set[socket.socket] = field(default_factory=set)

    @property
    def has_sent(self) -> bool:
        return not math.isnan(self.last_sent)

    def abort(self) -> None:
        for each in self.sockets.copy():
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


class Service:
    def __init__(self, url: str, number: int) -> None:
        """It takes about a second to load Apprise, which a daemon with no such sink is spared."""
        import apprise

        if (authority := _AUTHORITY.match(url)) and authority[1].count("@") > 1:
            raise InputError(f"URL {number} has two '@'; in a user's name or a password, write %40")
        # With no time limit of its own, Apprise sends on the caller's thread.
        self._client = apprise.Apprise(asset=apprise.AppriseAsset(service_timeout=0))
        if not self._client.add(url):
            raise InputError(
                f"URL {number} is not one that Apprise can use; a webhook is json://HOST/PATH, "
                "and a space within a URL is %20"
            )
        self._plugin = plugin = self._client[0]
        self.label = f"URL {number} ({plugin.service_name})"
        """Its place among the URLs and its kind, which are no secret."""
        self.deadline = DEADLINE_SECONDS * len(plugin)
        title = plugin.title_maxlen if plugin.overflow_amalgamate_title else 0
        self.longest_text: int = max(plugin.body_maxlen - title, plugin.body_maxlen // 2)

    def send(self, message: Notification, exchange: Exchange) -> SendResult:
        """It blocks."""
        _watch_exchanges()
        plugin, _sending.exchange = self._plugin, exchange
        # Where there are no titles, Apprise would put this one before the text.
        title, kind = message.title[: plugin.title_maxlen], _KINDS.get(message.status, "info")
        if self._client.notify(message.text, title, kind, body_format="text"):
            return SendResult.DELIVERED
        if not exchange.has_sent:
            return SendResult.UNREACHED
        timeout = min(plugin.socket_read_timeout, plugin.socket_connect_timeout)
        is_unanswered = time.monotonic() - exchange.last_sent > 0.9 * timeout
        return SendResult.DOUBTFUL if is_unanswered or len(plugin) > 1 else SendResult.REFUSED


@functools.cache
def _watch_exchanges() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        is_sending = event in ("http.client.send", "smtplib.send")
        if is_sending and (exchange := getattr(_sending, "exchange", None)):
            exchange.last_sent = time.monotonic()
            exchange.sockets.add(arguments[0].sock)

    sys.addaudithook(note)
