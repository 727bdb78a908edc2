"""The stages that a replay runs: a configuration's tables, with the options written into them."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from qstream.cli.terminal import say
from qstream.config import parse, read_tables
from qstream.core.errors import InputError
from qstream.engine.graph import StageGraph
from qstream.recordings.recording import Recording
from qstream.tasks import task_class
from qstream.toolkit.task import Task

Table: TypeAlias = dict[str, Any]

_BASELINES = ("persistence", "mean")
_ALARM_NAMES = {"above": "high", "below": "low"}


class Plan:
    """Checks the settings at once, so that a wrong one is found before any file is read."""

    def __init__(
        self,
        *,
        config: Path | None,
        task: str | None,
        filters: Sequence[str],
        options: Mapping[str, object],
        levels: Mapping[str, Sequence[str]],
        assignments: Sequence[str],
    ) -> None:
        """`options` are settings that the command has options for; None where not given."""
        self._folder = config.absolute().parent if config else Path()
        self._tables: dict[str, Table] = {}
        self._limits: Table = {}
        self._if_rated: set[str] = set()
        """Stages that were not asked for, and that need a rate."""
        if task is not None:
            task_class(task)
        if config is None:
            self._tables[(task or "forecast").rpartition(":")[2].lower()] = {
                "task": task or "forecast"
            }
        else:
            self._configure(config, task)
        if filters:
            self._tables = self._compared(filters, configured=config is not None)
        for key, value in options.items():
            takers = [t for t in self._tables.values() if key in task_class(t["task"]).model_fields]
            if value is not None and not takers:
                raise InputError(f"--{key} is for the forecast task")
            for table in takers if value is not None else ():
                table[key] = value
        changes = [_read_assignment(text) for text in assignments]
        for name, table in self._tables.items():
            for side, given in levels.items():
                for number, level in enumerate(given, 1):
                    alarm = _ALARM_NAMES[side] + f"-{number}" * (number > 1)
                    _assign(table, ["alarms", alarm, side], read_value(level))
            for keys, value in changes:
                self._change(name, keys, value)
        checked = parse({"stages": self._tables, "limits": self._limits}, self._folder)
        self.limits, self._tasks = checked.limits, checked.stages
        graph = StageGraph(self._tasks)
        self._readers = {n: task for n, task in self._tasks.items() if graph.reads_sensors(n)}

    @property
    def wanted(self) -> dict[str, Any]:
        """The reader's options for the samples to look for, unless the stages differ in that."""
        kinds = {task.roles for task in self._readers.values()}
        if kinds != {"columns"}:
            return {"kind": kinds.pop() if len(kinds) == 1 else None}
        fields = (field for task in self._readers.values() for field in task.input_fields)
        return {"kind": "columns", "inputs": tuple(dict.fromkeys(fields))}

    def tasks(
        self, recording: Recording, streams: Sequence[str], *, rated: bool, join: str | None
    ) -> dict[str, Task]:
        """The stages for a recording. `join` is a setting that is to list all of its streams."""
        others = {name for name, task in self._readers.items() if task.roles != recording.kind}
        if others == self._readers.keys():
            raise InputError(f"no stage takes the file's {recording.kind} samples; see --task")
        for name in self._if_rated - others:
            if not (rated or self._tasks[name].rate):
                say("The ten-minute mean is left out, since it needs --rate")
                others.add(name)
        if join and len(streams) < 2:
            option = "--ring" if join == "ring" else "--neighbours"
            raise InputError(f"{option} needs two or more streams: split the table with --by")

        tables = {name: table.copy() for name, table in self._tables.items() if name not in others}
        for name in tables.keys() & self._readers.keys():
            table, task = tables[name], self._tasks[name]
            if table.pop("history", None):
                say(f"The stage {name} starts without its history: give those files too")
            # A file's columns are chosen by --columns and --reference, whatever a feed calls them.
            for key in () if task.roles == "columns" else ("input", "reference"):
                table.pop(key, None)
            for key, value in recording.settings.items():
                if key in type(task).model_fields:
                    table.setdefault(key, value)
            if join:
                table.pop("streams", None)
                table[join] = streams
        return self._matching(parse({"stages": tables}, self._folder).stages, streams)

    def _matching(self, tasks: dict[str, Task], streams: Sequence[str]) -> dict[str, Task]:
        """The stages that name any of the streams. If none does, a file's name must not matter."""
        graph, readers = StageGraph(tasks), [name for name in tasks if name in self._readers]
        idle = [n for n in readers if all(graph.member(n, stream) is None for stream in streams)]
        anywhere = [name for name in readers if not tasks[name].ring] if idle == readers else []
        if idle == readers and not anywhere:
            found = ", ".join(map(repr, streams[:8]))
            raise InputError(
                f"no ring has any of the streams {found}; see --by, --stream and --ring"
            )
        if anywhere:
            say(f"No stage matches these streams by name, so all go to {', '.join(anywhere)}")
        for name in idle:
            if name in anywhere:
                tasks[name] = tasks[name].model_copy(update={"streams": ("*",)})
            else:
                say(f"The stage {name} matches no stream, so it is left out (see --stream)")
                del tasks[name]
        return tasks

    def _configure(self, path: Path, task: str | None) -> None:
        tables = read_tables(path)
        try:
            stages = parse(tables, self._folder).stages
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        self._limits = tables.get("limits", {})
        self._tables = {n: tables["stages"][n] for n in stages if task in (None, stages[n].task)}
        if not self._tables:
            raise InputError(f"{path} has no stage with the task {task}")

    def _compared(self, filters: Sequence[str], configured: bool) -> dict[str, Table]:
        """A stage for each filter, and for each baseline beside several forecasters."""
        tables = {}
        asked = {name.rpartition(":")[2].lower(): name for name in filters}
        for stage, table in self._tables.items():
            prefix = f"{stage}-" if configured else ""
            beside = _BASELINES if len(asked) > 1 and table["task"] == "forecast" else ()
            for label, name in (*asked.items(), *zip(beside, beside, strict=True)):
                tables[prefix + label] = table | {"filter": name}
            if beside and "mean" not in asked:
                self._if_rated.add(f"{prefix}mean")
        return tables

    def _change(self, stage: str, keys: list[str], value: object) -> None:
        """A key that starts with a stage's name is for that stage alone."""
        table = self._tables[stage]
        if len(keys) > 1 and keys[0] in self._tables:
            if keys[0] == stage:
                _assign(table, keys[1:], value)
            return
        # In a comparison, a filter's parameter is for the filters that have any.
        untunable = len(self._tables) > 1 and table.get("filter") in ("default", *_BASELINES)
        if not (untunable and keys[0] == "filter" and keys[1:]):
            _assign(table, keys, value)


def _read_assignment(text: str) -> tuple[list[str], object]:
    """The keys and the value in `a.b=VALUE`.

    >>> _read_assignment("filter.mu=1e-3"), _read_assignment("invert=b")
    ((['filter', 'mu'], 0.001), (['invert'], 'b'))
    """
    path, equals, value = map(str.strip, text.partition("="))
    keys = path.split(".")
    if not (equals and all(keys)):
        raise InputError(f"--set takes KEY=VALUE, such as coverage=0.95, got {text!r}")
    if "task" in (keys[0], keys[-1]):
        raise InputError("choose the task with --task")
    return keys, read_value(value)


def read_value(text: str) -> object:
    """A value that is not TOML is text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text


def _assign(table: Table, keys: Sequence[str], value: object) -> None:
    *parents, last = keys
    for key in parents:
        inner = table.get(key, {})
        # A bare name, as in filter = "qlms", is short for a table with that type.
        table[key] = dict(inner) if isinstance(inner, dict) else {"type": inner}
        table = table[key]
    table[last] = value
