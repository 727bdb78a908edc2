"""A daemon as a process: its signals, its log and its exit."""

import asyncio
import logging
import os
import signal
from pathlib import Path

from qstream.config import Config, load
from qstream.daemon.compiling import freeze_heap
from qstream.daemon.service import Daemon
from qstream.errors import InputError
from qstream.logs import configure_logs

log = logging.getLogger(__name__)


def run_daemon(path: Path) -> None:
    """Run until SIGINT or SIGTERM, and reload `path` on SIGHUP."""
    config = load(path)
    configure_logs(config.log.format, config.log.level)
    try:
        asyncio.run(_serve(config, path))
    except* (InputError, OSError) as failures:
        cause: BaseException = failures
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        raise cause from None


async def _serve(config: Config, path: Path) -> None:
    loop, stop, hang_up = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    loop.add_signal_handler(signal.SIGINT, stop.set)
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGHUP, hang_up.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    async with Daemon(config).opened() as daemon, asyncio.TaskGroup() as tasks:
        for line in config.describe():
            log.info("%s", line)
        operator = tasks.create_task(_operate(daemon, path, hang_up))
        await stop.wait()
        log.info("stopping")
        operator.cancel()
        loop.add_signal_handler(signal.SIGINT, daemon.hurry)
        loop.add_signal_handler(signal.SIGTERM, daemon.hurry)
    log.info("stopped")
    os._exit(0)  # All is saved and sent. A compilation in progress would only delay the exit.


async def _operate(daemon: Daemon, path: Path, hang_up: asyncio.Event) -> None:
    await daemon.start()
    freeze_heap()
    log.info("ready")
    while await hang_up.wait():
        hang_up.clear()
        try:
            await daemon.reload(load(path))
        except Exception as error:
            daemon.status.reloads["refused"] += 1
            log.error("the old configuration stays: %s", error)
        else:
            daemon.status.reloads["applied"] += 1
            configure_logs(daemon.config.log.format, daemon.config.log.level)
            log.info("reloaded %s", path)
