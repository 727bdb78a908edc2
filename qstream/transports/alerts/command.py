"""A program that is run at each change of an alarm, for a relay or a siren."""

import asyncio
import logging
import math
import os
import shutil
import signal
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationInfo, field_validator

from qstream.errors import InputError
from qstream.formats.columns import iso_times
from qstream.frame import Frame
from qstream.settings import Names, Seconds
from qstream.transports.alerts.notice import AlarmSink, Notice
from qstream.transports.outbox import Outbox
from qstream.transports.retry import cause_of
from qstream.transports.tasks import running

log = logging.getLogger(__name__)


class CommandSink(AlarmSink):
    type: Literal["command"]
    command: Names = Field(min_length=1)
    """The program and its arguments. No shell reads them."""
    timeout: Seconds = Field(default=30.0, gt=0)

    @field_validator("command")
    @classmethod
    def _beside_configuration(cls, words: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        folder: Path = (info.context or {}).get("folder", Path.cwd())
        return (str(folder / words[0]), *words[1:]) if "/" in words[0] else words

    def describe(self) -> str:
        return f"runs {self.command[0]} at each change of an alarm"

    def check(self) -> None:
        if shutil.which(self.command[0]) is None:
            raise InputError(
                f"{self.command[0]!r} is no program that can be run; "
                'with arguments, write a list such as ["./relay", "on"]'
            )

    def sending(self, outbox: Outbox) -> AbstractAsyncContextManager[None]:
        return running(self._follow(outbox))

    async def _follow(self, outbox: Outbox) -> None:
        """A run that fails is made again when its alarm's state is next repeated."""
        link, done = outbox.link, dict[str, str]()
        link.connected = True
        outbox.announce()
        while True:
            await outbox.wait()
            events = outbox.take(math.inf)
            notices = [Notice.of(event, self._rules) for event in events]
            # A program that falls behind gets each state of an alarm once, at its last place.
            last = {(e.stream, notices[at].status): at for at, e in enumerate(events)}
            for at, (event, notice) in enumerate(zip(events, notices, strict=True)):
                if (
                    last[event.stream, notice.status] == at
                    and done.get(event.stream) != notice.status
                ):
                    done.pop(event.stream, None)
                    try:
                        await self._run(_environment(notice, event))
                    except OSError as error:
                        log.error(
                            "sink %r fails on %r: %s", link.name, notice.title, cause_of(error)
                        )
                        link.miss(event)
                    else:
                        done[event.stream], link.messages = notice.status, link.messages + 1
                    link.connected = event.stream in done
                    if len(done) > link.most_names:
                        del done[next(iter(done))]
                outbox.settle(len(event))

    async def _run(self, values: dict[str, str]) -> None:
        process = await asyncio.create_subprocess_exec(
            *self.command,
            env=os.environ | values,
            stdin=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            async with asyncio.timeout(self.timeout):
                status = await process.wait()
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if status:
            raise OSError(f"the program ended with status {status}")


def _environment(notice: Notice, event: Frame) -> dict[str, str]:
    numbers = {"value": notice.value, "limit": notice.rule.limit}
    values = {key: getattr(notice, key) for key in ("stage", "stream", "alarm", "status", "reason")}
    values |= {
        key: "" if math.isnan(number) else f"{number:.6g}" for key, number in numbers.items()
    }
    values |= {
        "unit": notice.rule.unit,
        "time": iso_times(event.times())[0],
        "message": notice.text,
    }
    return {f"QSTREAM_{key.upper()}": str(text).replace("\0", " ") for key, text in values.items()}
