"""The configuration file, assembled from each part's own settings."""

import pkgutil
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from qstream.alarms.groups import AlarmGroup, GroupSettings, resolve_groups
from qstream.alarms.state import GROUPS, AlarmName
from qstream.config.cluster import ClusterSettings, NodeSettings
from qstream.core.errors import InputError
from qstream.core.settings import Limits, LocalPath, Seconds, Section, explain, suggest
from qstream.engine.graph import StageGraph
from qstream.engine.snapshot import RING, Key
from qstream.net.addresses import split_listen
from qstream.net.credentials import TokenSettings
from qstream.net.link import Context, SourceSettings, TransportSettings
from qstream.sinks import SINKS
from qstream.sources import SOURCES
from qstream.tasks import task_class
from qstream.toolkit.task import Task, describe

LARGEST_FILE = 2**22


class MetricsSettings(TokenSettings):
    listen: str = "127.0.0.1:9464"
    """The address of the live page, `/api`, `/metrics`, `/healthz` and `/readyz`."""

    @model_validator(mode="after")
    def _check_listen(self) -> Self:
        split_listen(self.listen)
        return self


class StateSettings(Section):
    enabled: bool = True
    """Whether to keep anything through a restart."""
    directory: LocalPath = Field(default=Path("state"), validate_default=True)
    """The state folder. It must be on a local file system."""
    interval: Seconds = Field(default=60.0, gt=0)
    """The most learning that a crash may cost."""
    archive_bytes: int = Field(default=2_000_000_000, ge=0)
    """The size of the archive behind the page and `qstream report`: at least 1,000,000, or 0 to
    keep none."""

    @field_validator("archive_bytes")
    @classmethod
    def _has_room(cls, size: int) -> int:
        if 0 < size < 1_000_000:
            raise ValueError("an archive needs at least 1000000 bytes; 0 keeps none")
        return size

    @property
    def keeps_archive(self) -> bool:
        return self.enabled and self.archive_bytes > 0


class LogSettings(Section):
    format: Literal["plain", "json"] = "plain"
    """`plain` text or `json` lines, on standard error."""
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe kind of line to log."""


def _chosen_by(key: str, classes: Mapping[str, str]) -> PlainValidator:
    """Reads a table with the class that one of its keys names."""

    def read(table: Any, info: ValidationInfo) -> Any:
        if not isinstance(table, dict) or not isinstance(table.get(key), str):
            raise ValueError(f"expected a table with {key!r}, one of {', '.join(classes)}")
        if table[key] not in classes:
            raise ValueError(f"unknown {key} {table[key]!r}; {suggest(table[key], list(classes))}")
        kind = pkgutil.resolve_name(classes[table[key]]).for_table(table)
        return kind.model_validate(table, context=info.context)

    return PlainValidator(read)


def _read_stage(table: Any, info: ValidationInfo) -> Task:
    kind = task_class(table.get("task") if isinstance(table, dict) else None)
    return kind.model_validate(table, context=info.context)


def _check_name(name: str) -> str:
    if not (0 < len(name) <= 64 and all(letter.isalnum() or letter in "_-" for letter in name)):
        raise ValueError("a name is 1 to 64 letters, digits, '_' and '-'")
    return name


_Name = Annotated[str, AfterValidator(_check_name)]


class Config(Section):
    metrics: MetricsSettings = MetricsSettings()
    sources: dict[_Name, Annotated[SourceSettings, _chosen_by("type", SOURCES)]] = Field(default={})
    stages: dict[_Name, Annotated[Task, PlainValidator(_read_stage)]] = Field(default={})
    groups: dict[_Name, GroupSettings] = Field(default={})
    sinks: dict[_Name, Annotated[TransportSettings, _chosen_by("type", SINKS)]] = Field(default={})
    state: StateSettings = Field(default={}, validate_default=True)
    limits: Limits = Limits()
    log: LogSettings = LogSettings()
    cluster: ClusterSettings | None = None
    node: NodeSettings | None = None

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        if not self.stages:
            raise ValueError("there is no stage; add a table such as [stages.ahead]")
        StageGraph(self.stages).check()
        return self

    @model_validator(mode="after")
    def _check_peers(self) -> Self:
        if self.cluster and self.node:
            raise ValueError("give either [cluster] or [node]")
        if (self.cluster or self.node) and any(task.history for task in self.stages.values()):
            raise ValueError("history is for a single daemon; with peers, `qstream send` the files")
        if self.cluster:
            if not self.state.enabled:
                raise ValueError("a cluster needs checkpoints; leave state.enabled on")
            self.cluster.check_fit(self.state.interval, self.limits)
        if self.node:
            self.node.check_fit(list(self.stages.values()))
        return self

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        if self.groups and self.cluster:
            raise ValueError(
                f"group {next(iter(self.groups))}: a cluster has no groups, since their members "
                "may be on several workers"
            )
        if self.groups and GROUPS in self.stages:
            raise ValueError(f"a stage can't be called {GROUPS!r} beside [groups]; rename it")
        self.alarm_groups()
        return self

    @model_validator(mode="after")
    def _attach_transports(self) -> Self:
        if sum(source.type == "stdin" for source in self.sources.values()) > 1:
            raise ValueError("only one source can read standard input")
        peers = "cluster" if self.cluster else "node" if self.node else None
        alarms = [*self._stage_alarms(), *map(AlarmName.of_group, self.groups)]
        for role, tables in (("source", self.sources), ("sink", self.sinks)):
            for name, settings in tables.items():
                try:
                    settings.attach(Context(self.stages, self.state_folder, peers, alarms))
                except ValueError as error:
                    raise ValueError(f"{role} {name}: {error}") from None
        return self

    @property
    def state_folder(self) -> Path | None:
        return self.state.directory if self.state.enabled and not self.cluster else None

    def _stage_alarms(self) -> list[AlarmName]:
        """Their streams may be patterns."""
        return [
            AlarmName(stage, stream, alarm)
            for stage, task in self.stages.items()
            for stream in ((RING,) if task.ring else task.streams)
            for alarm in task.alarms
        ]

    def alarm_groups(self) -> list[AlarmGroup]:
        return resolve_groups(self.groups, self._stage_alarms())

    def named_streams(self) -> list[str]:
        """The sensors' streams that the sources name in full."""
        return [
            each for name, source in self.sources.items() for each in source.named_streams(name)
        ]

    def named_members(self) -> list[Key]:
        """The streams of the alarms that groups name in full."""
        members = (member for group in self.alarm_groups() for member in group.named)
        return [Key(member.stage, member.stream) for member in members if member.stream]

    def describe(self) -> Iterator[str]:
        """What would run, a line for each part."""
        for name, source in self.sources.items():
            yield f"source {name}: {source.describe()}"
        for name, stage in self.stages.items():
            yield f"stage {name}: {describe(stage)}"
        for name, group in self.groups.items():
            yield f"group {name}: {group.describe()}"
        for name, sink in self.sinks.items():
            yield f"sink {name}: {sink.describe()}"
        yield f"page: http://{self.metrics.listen}/"
        yield f"metrics: http://{self.metrics.listen}/metrics"
        for table, peers in (("cluster", self.cluster), ("node", self.node)):
            if peers:
                yield f"{table}: {peers.describe()}"
        place = "on NATS" if self.cluster else self.state.directory
        saved = f"{place}, at most {self.state.interval:g} s old"
        yield f"checkpoints: {saved if self.state.enabled else 'off'}"


def parse(tables: Mapping[str, Any], folder: Path = Path()) -> Config:
    """The configuration in some tables. Paths start from `folder`."""
    try:
        return Config.model_validate(tables, context={"folder": folder})
    except ValidationError as error:
        raise InputError(explain(error)) from None


def read_tables(path: Path) -> dict[str, Any]:
    """The tables in a file, unchecked."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise InputError(f"a configuration has at most {LARGEST_FILE} bytes")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path}: it is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def load(path: Path) -> Config:
    """A daemon's configuration."""
    tables = read_tables(path)
    try:
        config = parse(tables, path.absolute().parent)
        if not (config.sources or config.cluster):
            raise InputError("there is no source; add a table such as [sources.masts]")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return config


def state_settings(path: Path, tables: Mapping[str, Any]) -> StateSettings:
    """A file's `[state]` alone, since the rest may need secrets, or packages that are not here."""
    try:
        context = {"folder": path.absolute().parent}
        return StateSettings.model_validate(tables.get("state", {}), context=context)
    except ValidationError as error:
        raise InputError(f"{path}: [state] {explain(error)}") from None
