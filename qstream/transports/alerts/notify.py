"""Alarms as messages to people, by Apprise: mail, ntfy, Telegram, SMS services and webhooks."""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, Self

import apprise
from pydantic import Field, model_validator

from qstream.errors import InputError
from qstream.settings import LocalPath, Seconds
from qstream.transports.alerts.digest import Digest, Message, combined
from qstream.transports.alerts.notice import AlarmSink, Notice
from qstream.transports.credentials import read_secret
from qstream.transports.link import Context
from qstream.transports.outbox import Outbox
from qstream.transports.retry import retry
from qstream.transports.saved import Saved
from qstream.transports.tasks import in_thread, running, until

log = logging.getLogger(__name__)

MOST_WAITING = 10_000
LONGEST_PAUSE = 20.0
_SINGLY = 5
"""A longer backlog goes as one message."""
_CLOSING_SECONDS = 1.0
_TYPES = {
    "raised": apprise.NotifyType.FAILURE,
    "unknown": apprise.NotifyType.WARNING,
    "cleared": apprise.NotifyType.SUCCESS,
}

for _library in ("apprise", "urllib3"):  # Their messages quote URLs, which hold secrets.
    logging.getLogger(_library).propagate = False


class Service(NamedTuple):
    label: str
    """Its place among the URLs and its kind, which are no secret."""
    key: str
    client: apprise.Apprise

    def send(self, message: Message) -> None:
        """It blocks, and raises a `ConnectionError` unless the service takes the message."""
        kind = _TYPES.get(message.status, apprise.NotifyType.INFO)
        if not self.client.notify(message.text, message.title, kind, apprise.NotifyFormat.TEXT):
            raise ConnectionError("it can't be reached, or refuses the message")


class NotifySink(AlarmSink):
    type: Literal["notify"]
    urls_env: str | None = None
    urls_file: LocalPath | None = None
    summary: Seconds = Field(default=600.0, gt=0)
    """How often an alarm that flaps is summed up."""
    _folder: Path | None = None
    _edited: int = 0

    @model_validator(mode="after")
    def _check_urls(self) -> Self:
        if (self.urls_env is None) == (self.urls_file is None):
            raise ValueError("give one of urls_env and urls_file")
        return self

    def attach(self, context: Context) -> None:
        super().attach(context)
        self._folder = context.folder
        with suppress(OSError):  # So that a reload follows an edit of the file.
            self._edited = self.urls_file.stat().st_mtime_ns if self.urls_file else 0

    def describe(self) -> str:
        return f"notifications to the URLs in {self.urls_file or 'the environment'}"

    def check(self) -> None:
        self.services()

    def services(self) -> list[Service]:
        text = read_secret("urls", self.urls_env, self.urls_file) or ""
        lines = (line for line in text.splitlines() if not line.lstrip().startswith("#"))
        services = []
        for number, url in enumerate(dict.fromkeys(" ".join(lines).split()), 1):
            if not (client := apprise.Apprise()).add(url):
                raise InputError(
                    f"URL {number} is not one that Apprise can use; a webhook is json://HOST/PATH, "
                    "and a space within a URL is %20"
                )
            label, key = f"URL {number} ({client[0].service_name})", hashlib.sha256(url.encode())
            services.append(Service(label, key.hexdigest()[:16], client))
        if not services:
            raise InputError(f"{self.urls_file or 'the variable that urls_env names'} has no URL")
        return services

    @asynccontextmanager
    async def sending(self, outbox: Outbox) -> AsyncIterator[None]:
        saved = Saved.read(self._folder, f"sink-{outbox.link.name}")
        courier = _Courier(self, outbox, outbox.link.place or saved)
        try:
            async with running(courier.run()):
                try:
                    yield
                finally:
                    await until(lambda: not courier.is_sending, _CLOSING_SECONDS)
        finally:
            courier.close()


class _Waiting(NamedTuple):
    message: Message
    delivered: list[str]
    """The keys of the services that have it."""


class _Courier:
    """Each service works through the waiting messages in order, at its own pace."""

    def __init__(self, settings: NotifySink, outbox: Outbox, saved: Saved) -> None:
        self._settings, self._outbox, self._link = settings, outbox, outbox.link
        self._services, self._path = settings.services(), saved.path
        content = saved.content
        self._digest = Digest(settings.summary, content.get("alarms", {}), self._link.most_names)
        self._waiting = [_Waiting(Message(*m), keys) for m, keys in content.get("waiting", ())]
        self._news = {service.key: asyncio.Event() for service in self._services}
        self._failing: set[str] = set()
        self._unsaved, self._writer = asyncio.Event(), ThreadPoolExecutor(1, "notifications")

    @property
    def is_sending(self) -> bool:
        working = self._news.keys() - self._failing
        return any(not working <= {*each.delivered} for each in self._waiting)

    async def run(self) -> None:
        self._link.connected = True
        self._outbox.announce()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_saving())
            for service in self._services:
                tasks.create_task(self._serve(service))
            while True:
                await self._outbox.wait(time.monotonic() + min(self._settings.summary / 10, 1.0))
                self._collect(time.time())

    def close(self) -> None:
        self._link.place = self._saved()  # For the sink that a reload opens next.
        self._writer.submit(self._link.place.write)
        self._writer.shutdown()
        if self._waiting:
            fate = "are kept for the next start" if self._path else "are lost if the daemon stops"
            log.warning(
                "sink %r has %d messages, which %s", self._link.name, len(self._waiting), fate
            )

    def _collect(self, now: float) -> None:
        for event in self._outbox.take():
            self._outbox.settle(len(event))
            notice = Notice.of(event, self._settings._rules)
            if self._digest.is_news(event.stream, notice.status):
                self._unsaved.set()
                is_new = event.seq is None
                if message := self._digest.take(event.stream, notice, now, is_new=is_new):
                    self._post(message)
        for message in self._digest.summaries(now):
            self._post(message)

    def _post(self, message: Message) -> None:
        self._waiting.append(_Waiting(message, []))
        if len(self._waiting) > MOST_WAITING:
            log.error("sink %r drops %r", self._link.name, self._waiting.pop(0).message.title)
            self._link.missed += 1
            self._link.missed_events += 1
        for event in (self._unsaved, *self._news.values()):
            event.set()

    async def _serve(self, service: Service) -> None:
        news, purpose = self._news[service.key], f"notify {service.label} of {self._link.name!r}"
        while True:
            news.clear()
            while await retry(
                purpose, partial(self._deliver, service), (Exception,), LONGEST_PAUSE
            ):
                self._unsaved.set()
            await news.wait()

    async def _deliver(self, service: Service) -> bool:
        """Whether there was anything to send."""
        if not (due := [each for each in self._waiting if service.key not in each.delivered]):
            return False
        due = due if len(due) > _SINGLY else due[:1]
        message = combined([each.message for each in due]) if due[1:] else due[0].message
        try:
            await in_thread(partial(service.send, message))
        except Exception:
            self._failing.add(service.key)
            raise
        else:
            self._failing.discard(service.key)
        finally:
            self._link.connected = not self._failing
        log.info("sink %r told %s: %s", self._link.name, service.label, message.title)
        self._link.messages += 1
        for each in due:
            each.delivered.append(service.key)
        self._waiting = [each for each in self._waiting if self._news.keys() - each.delivered]
        return True

    async def _keep_saving(self) -> None:
        while await self._unsaved.wait():
            self._unsaved.clear()
            await asyncio.wrap_future(self._writer.submit(self._saved().write))
            await asyncio.sleep(0.1)

    def _saved(self) -> Saved:
        waiting = [(message, list(keys)) for message, keys in self._waiting]
        return Saved(self._path, {"alarms": self._digest.save(), "waiting": waiting})
