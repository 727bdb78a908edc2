"""The built-in tasks, and how a stage's `task` names one of them or a user's own."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from qstream.core.errors import InputError
from qstream.core.settings import explain, suggest
from qstream.toolkit.task import Task

# Named by path, so that a process loads only the tasks that it runs.
TASKS = {
    "forecast": "qstream.tasks.forecast:Forecast",
    "beamform": "qstream.tasks.array.beamform:Beamform",
    "direction": "qstream.tasks.array.direction:Direction",
    "identify": "qstream.tasks.identify:Identify",
    "frequency": "qstream.tasks.frequency:Frequency",
}


def task_class(name: object) -> type[Task]:
    """A built-in task by its name, or a user's own by `package:Class`."""
    if not isinstance(name, str):
        raise InputError(f"expected a table with 'task', one of {', '.join(TASKS)}")
    if name not in TASKS and ":" not in name:
        raise InputError(f"unknown task {name!r}; {suggest(name, list(TASKS))}")
    try:
        found = pkgutil.resolve_name(TASKS.get(name, name))
    except Exception as error:
        if name in TASKS:
            raise
        raise InputError(f"can't load the task {name!r}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise InputError(f"{name!r} is not a subclass of qstream.Task")
    if found.__abstractmethods__:
        raise InputError(f"{name!r} lacks {', '.join(sorted(found.__abstractmethods__))}")
    return found


def read_task(table: Task | Mapping[str, Any]) -> Task:
    """The stage that a table of the configuration describes."""
    if isinstance(table, Task):
        return table
    try:
        return task_class(table.get("task")).model_validate(dict(table))
    except ValidationError as error:
        raise InputError(explain(error)) from None
