"""The tables of the sinks that the notifier serves."""

import shutil
from abc import abstractmethod
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from qstream.alarms.groups import check_pattern
from qstream.core.errors import InputError
from qstream.core.settings import LocalPath, Names, Seconds, compile_patterns
from qstream.net.credentials import read_secret
from qstream.net.link import Context, TransportSettings
from qstream.notifier.protocol import CommandSetup, NotifySetup
from qstream.notifier.services import Service


class AlarmSink(TransportSettings):
    streams: Names = ("*",)
    """The alarms and groups to take, such as `"*/alarms/red"`."""

    def attach(self, context: Context) -> None:
        for pattern in self.streams:
            check_pattern(pattern, context.alarms)

    @abstractmethod
    def setup(self) -> CommandSetup | NotifySetup:
        """What the notifier needs to know."""


class CommandSink(AlarmSink):
    """Runs a program at each alarm's first state and at each change."""

    type: Literal["command"]
    command: Names = Field(min_length=1)
    """The program and its arguments. No shell reads them."""
    timeout: Seconds = Field(default=30.0, gt=0)
    """A longer run is killed. A run that fails is made again after 5 s."""
    repeat: Seconds | None = Field(default=None, gt=0)
    """How often to run it again while the daemon works, as a watchdog relay needs."""

    @field_validator("command")
    @classmethod
    def _beside_configuration(cls, words: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        folder: Path = (info.context or {}).get("folder", Path.cwd())
        return (str(folder / words[0]), *words[1:]) if "/" in words[0] else words

    def describe(self) -> str:
        again = f", and every {self.repeat:g} s" if self.repeat else ""
        return f"runs {self.command[0]} at each change of an alarm{again}"

    def check(self) -> None:
        if shutil.which(self.command[0]) is None:
            raise InputError(
                f"{self.command[0]!r} is no program that can be run; "
                'with arguments, write a list such as ["./relay", "on"]'
            )

    def setup(self) -> CommandSetup:
        return CommandSetup(compile_patterns(self.streams), self.command, self.timeout, self.repeat)


class NotifySink(AlarmSink):
    """Tells people of alarms, by any service that Apprise knows."""

    type: Literal["notify"]
    urls_env: str | None = None
    """The environment variable that holds the URLs."""
    urls_file: LocalPath | None = None
    """Or a file with a URL on each line. SIGHUP reads it again."""
    summary: Seconds = Field(default=600.0, gt=0)
    """After three messages within this time, an alarm's further changes wait and come as one. A
    worse state never waits."""

    @model_validator(mode="after")
    def _check_urls(self) -> Self:
        if (self.urls_env is None) == (self.urls_file is None):
            raise ValueError("give one of urls_env and urls_file")
        return self

    def describe(self) -> str:
        return f"notifications to the URLs in {self.urls_file or 'the environment'}"

    def check(self) -> None:
        self.services()

    def services(self) -> list[Service]:
        return [Service(url, number) for number, url in enumerate(self.setup().urls, 1)]

    def setup(self) -> NotifySetup:
        text = read_secret("urls", self.urls_env, self.urls_file) or ""
        lines = (line for line in text.splitlines() if not line.lstrip().startswith("#"))
        if not (urls := tuple(dict.fromkeys(" ".join(lines).split()))):
            raise InputError(f"{self.urls_file or 'the variable that urls_env names'} has no URL")
        return NotifySetup(compile_patterns(self.streams), urls, self.summary)
