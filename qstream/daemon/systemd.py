"""Readiness and the watchdog, by the protocol of sd_notify(3). Without systemd it does nothing."""

import asyncio
import os
import socket
from contextlib import suppress


def notify(*assignments: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        address = "\0" + address[1:] if address.startswith("@") else address
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, address)


async def feed_watchdog() -> None:
    """Until cancelled. The loop that feeds it is the one that filters."""
    is_ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    seconds = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
    while is_ours and seconds:
        notify("WATCHDOG=1")
        await asyncio.sleep(min(seconds / 4, 1.0))
