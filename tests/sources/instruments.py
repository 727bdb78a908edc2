"""Made instruments, and the ends at which their alarms arrive. All are on loopback."""

import csv
import email
import email.policy
import operator
import os
import pty
import time
import tty
from contextlib import asynccontextmanager
from functools import reduce

import numpy as np
from aiosmtpd.controller import Controller

from qstream.config import parse
from qstream.net.link import Link
from tests.cli.calls import breeze

AWKWARD = 'mast 1, "north"\r\nBcc: x@example.org <b>{{ 7 }}</b> $(id) #+'
STAGES = {
    "gusts": {
        "task": "forecast",
        "target": "gust",
        "levels": 15,
        "alarms": {"high": {"above": "30 knots"}},
    }
}


def checksum(text):
    return f"{reduce(operator.xor, text.encode()):02X}"


def nmea(text):
    return f"${text}*{checksum(text)}\r\n".encode()


def gill(text):
    return f"\x02{text}\x03{checksum(text)}\r\n".encode()


def young(text):
    return f"{text}*{checksum(text)}\r".encode()


def windsonic(count, more=0.0):
    """A WindSonic's lines, in its default format."""
    u, v, _ = breeze(count).T
    speeds, bearings = np.hypot(u, v) + more, np.degrees(np.arctan2(-u, -v)) % 360
    return [gill(f"Q,{int(d):03},{s:06.2f},M,00,") for s, d in zip(speeds, bearings, strict=True)]


def configured(folder, **tables):
    return parse({"stages": STAGES, **tables}, folder)


@asynccontextmanager
async def opened(folder, link=None, **table):
    """A source's batches and its link."""
    link = link or Link("in")
    async with configured(folder, sources={"in": table}).sources["in"].open(link) as batches:
        yield batches, link


def table_of(folder):
    """The rows in a CSV sink's files for one stream, in the order written."""
    files = sorted(folder.glob("*.csv"), key=lambda path: path.stat().st_mtime_ns)
    texts = (path.read_text().rpartition("\n")[0] for path in files)
    return [row for text in texts for row in csv.DictReader(text.splitlines())]


class Cable:
    """A pseudo-terminal behind a name that stays, as under /dev/serial/by-id."""

    def __init__(self, path):
        self.path = path
        self.plug()

    def plug(self):
        self._sensor, self._port = pty.openpty()
        tty.setraw(self._port)
        self.path.symlink_to(os.ttyname(self._port))

    def pull(self):
        self.path.unlink()
        os.close(self._sensor)
        os.close(self._port)

    def send(self, data):
        while data:
            data = data[os.write(self._sensor, data) :]


class MailServer:
    """`mails` has the time of each, its recipients and the message."""

    def __init__(self, port):
        self.mails = []
        self.url = f"mailto://127.0.0.1:{port}?from=mast@example.org&to=crew@example.org"
        self._controller = Controller(self, "127.0.0.1", port, ready_timeout=30)

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails.append((time.monotonic(), envelope.rcpt_tos, mail))
        return "250 OK"

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()
