"""A daemon, from start through reloads to stop; and its process, with its signals and exit."""

import asyncio
import logging
import os
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Self

from qstream.alarms import text
from qstream.alarms.state import EXPIRED
from qstream.alarms.table import SWEEP_SECONDS, Update
from qstream.config import Config, load
from qstream.core.errors import InputError
from qstream.core.garbage import freeze_heap
from qstream.core.logs import configure_logs
from qstream.daemon import systemd
from qstream.daemon.archiver import Archiver
from qstream.daemon.compiling import BackgroundCompiler, log_remarks, rehearse
from qstream.daemon.engine import Engine, LocalEngine
from qstream.daemon.notifier import NotifierProcess
from qstream.daemon.ports import Ports
from qstream.daemon.web.server import serving
from qstream.monitoring.status import Status
from qstream.net.background import running
from qstream.net.link import Offer
from qstream.offline import history
from qstream.toolkit.task import Task

log = logging.getLogger(__name__)


class Daemon:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.status = Status()
        self.status.alarms.subscribers.append(_log_alarm)
        self._ports, self._notifier = Ports(self.status), NotifierProcess(self.status)
        self._show_addresses()
        self._history: dict[str, tuple[Task, dict[str, Any]]] = {}
        self._compiler = BackgroundCompiler(self.status)
        self._archiver = Archiver(config.state, self.status)
        self._engine: Engine

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        """Claim its ports and its folder. Leaving drains the sources, saves, and closes all."""
        async with AsyncExitStack() as stack:
            self._access = await stack.enter_async_context(
                serving(self.config.metrics, self.status, self._archiver)
            )
            for chore in (self._sweep_alarms, self._watch_disk, systemd.feed_watchdog):
                await stack.enter_async_context(running(chore()))
            await stack.enter_async_context(self._notifier.running())
            stack.push_async_callback(self._ports.close_sinks)
            await stack.enter_async_context(self._archiver.running())
            self._engine = _choose_engine(self.config, self.status, self._ports.offer)
            self._archiver.open()  # After the engine, which refuses a folder that is in use.
            await stack.enter_async_context(self._engine.running())
            stack.push_async_callback(self._ports.close_sources)
            stack.callback(self._begin_stop)
            await self._configure_ends(self.config)
            self.status.alarms.configure(self.config.alarm_groups())
            await stack.enter_async_context(running(self._compiler.run()))
            yield self

    def _begin_stop(self) -> None:
        self.status.ready = False
        systemd.notify("STOPPING=1")
        self._engine.begin_stop()

    async def _configure_ends(self, config: Config) -> None:
        await self._ports.configure(config, self._engine.intake)
        self._notifier.configure(config)

    async def _sweep_alarms(self) -> None:
        while True:
            self.status.alarms.sweep()
            await asyncio.sleep(SWEEP_SECONDS)

    async def _watch_disk(self) -> None:
        """Have people told while checkpoints, the archive or results can't be written."""
        status = self.status
        while True:
            writers = filter(None, (status.checkpoints, status.archive, *status.sinks.values()))
            if error := next(filter(None, (each.disk_error for each in writers)), None):
                status.faults["disk"] = f"{error}. Alarms still work, but not all is being saved."
            else:
                status.faults.pop("disk", None)
            await asyncio.sleep(SWEEP_SECONDS)

    async def start(self) -> None:
        """Get the stages ready, then begin to read the sources."""
        await self._prepare(self.config)
        self._hand_over_history()
        await self._engine.start()
        self._ports.ready.set()
        self.status.ready = True
        systemd.notify("READY=1")

    async def reload(self, config: Config) -> None:
        """Change to another configuration, or raise and go on with the present one."""
        old = self.config
        if _fixed(config) != _fixed(old):
            raise InputError(
                "changing [metrics], [cluster], [node], a node's stage "
                "or where state is kept takes a restart"
            )
        token = config.metrics.read_token()
        try:
            await self._prepare(config)
            await self._configure_ends(config)
        except Exception:
            await self._prepare(old)
            await self._ports.configure(old, self._engine.intake)
            raise
        self._engine.configure(config)
        self.status.alarms.configure(config.alarm_groups())
        self.config, self._access.token, self._archiver.settings = config, token, config.state
        self._show_addresses()
        self._hand_over_history()

    def hurry(self) -> None:
        """Let a stop give up what is queued. It still saves."""
        log.info("signalled again, so what is queued is given up")
        self._ports.hurried = True

    def _show_addresses(self) -> None:
        self.status.addresses = {
            (role, name): settings.describe()
            for role, tables in (("source", self.config.sources), ("sink", self.config.sinks))
            for name, settings in tables.items()
        }

    async def _prepare(self, config: Config) -> None:
        log_remarks(config.stages)
        if config.cluster or config.node:
            await self._compiler.wait_for(config.stages, config.limits)
        else:
            await self._compiler.prepare(config.stages, config.limits)
        for name, task in config.stages.items():
            if task.history and (name not in self._history or self._history[name][0] != task):
                learned = await asyncio.to_thread(history.learn, name, task, config.limits)
                self._history[name] = task, learned

    def _hand_over_history(self) -> None:
        for name, (task, learned) in self._history.items():
            for router in self.status.routers if self.config.stages.get(name) == task else ():
                router.start_from(name, learned)


def _log_alarm(update: Update) -> None:
    has_expired = update.changed and update.present.reason == EXPIRED
    if state := update.event or (update.present if has_expired else None):
        stage, stream, alarm = state.name
        subject = f"alarm {alarm!r} on {f'{stage}/{stream}'!r}" if stream else f"group {alarm!r}"
        log.info("%s is %s: %s", subject, state.status, text.finding(state))


def check_startable(config: Config) -> None:
    """Raise an `InputError` if a daemon could not start, for any cause but the network."""
    for role, tables in (("source", config.sources), ("sink", config.sinks)):
        for name, settings in tables.items():
            try:
                settings.check()
            except InputError as error:
                raise InputError(f"{role} {name}: {error}") from None
    config.metrics.read_token()
    for peers in filter(None, (config.cluster, config.node)):
        peers.check(config.sources, config.stages)
    log_remarks(config.stages)
    for name, task in config.stages.items():
        rehearse(name, task, config.limits)
        if task.history:
            history.learn(name, task, config.limits)


def _choose_engine(config: Config, status: Status, offer: Offer) -> Engine:
    # Imported here, since these two need an optional package.
    if config.cluster:
        from qstream.cluster.worker import Worker

        return Worker(config.cluster, config, status, offer)
    if config.node:
        from qstream.cluster.node import NodeEngine

        return NodeEngine(config.node, config, status, offer)
    return LocalEngine(config, status, offer)


def _fixed(config: Config) -> object:
    peers = config.cluster, config.node, config.node and config.stages
    state = config.state
    return config.metrics, state.enabled, state.keeps_archive, state.directory, peers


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
