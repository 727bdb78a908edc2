"""Runs each stage on made-up samples, which compiles or loads all that it can reach."""

import dataclasses
import gc
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from qstream.archive.recorder import Recorder
from qstream.archive.rows import MINUTE, SummaryRows
from qstream.errors import InputError
from qstream.frame import Frame
from qstream.pipeline.bank import Bank
from qstream.pipeline.banks import MADE_UP, Banks
from qstream.pipeline.router import Router
from qstream.settings import Limits
from qstream.stages.task import Task, alarms_of

log = logging.getLogger(__name__)

_FAST, _SLOW = 1.0, 600.0
"""The intervals of an anemometer and of a logger, which are forecast by different rules."""
_ALLOCATIONS_PER_COLLECTION = 100_000


def log_remarks(tasks: Mapping[str, Task]) -> None:
    """Say what can be said of each stage that knows its rate."""
    for name, task in tasks.items():
        if task.rate:
            for remark in task.remarks(dataclasses.replace(task.example(), dt=1 / task.rate)):
                log.warning("stage %r: %s", name, remark)


def collect_garbage_rarely() -> None:
    """For a process that mostly compiles. Python's default costs it a seventh of its time."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def steps_of(task: Task) -> list[Task]:
    """The task, and its own `measure` if an alarm will need that."""
    is_needed = any(alarm.measured for alarm in alarms_of(task).values())
    return [task, step] if is_needed and (step := task.measure()) is not task else [task]


def rehearse(name: str, task: Task, limits: Limits) -> None:
    """Run a stage on each kind of sample that it takes. An `InputError` says why it can't run.

    Only a failure on its own example counts, since it may never be sent the others.
    """
    example = dataclasses.replace(task.example(), stream="example", seq=0, t=0.0, run=MADE_UP)
    try:
        for step in steps_of(task):
            _run(name, step, limits, example)
    except Exception as error:
        raise InputError(f"stage {name} can't run: {error}") from error
    for variant in _variants(task, example):
        with suppress(Exception):
            if isinstance(Banks(task, limits.filter_bytes).find(variant), Bank):
                _run(name, task, limits, variant)
    SummaryRows.zeros(0, 1).merged(MINUTE, np.zeros(1))


def _variants(task: Task, example: Frame) -> Iterator[Frame]:
    """The example as other sensors would send it, since that decides which rule is used."""
    if task.roles == "wind":
        as_ring = {name: values[:, None].repeat(2, 1) for name, values in example.fields.items()}
        for fields in [example.fields] if task.ring else [example.fields, as_ring]:
            yield from (dataclasses.replace(example, fields=fields, dt=dt) for dt in (_FAST, _SLOW))
    elif task.roles in ("array", "network"):
        shape = next(iter(example.fields.values())).shape[:2]
        for values in (np.ones(shape), np.ones(shape, complex), np.ones((*shape, 4))):
            yield dataclasses.replace(example, fields=dict.fromkeys(example.fields, values))


def _run(name: str, task: Task, limits: Limits, example: Frame) -> None:
    frames = [example]
    if task.ring:
        frames = [
            dataclasses.replace(
                example,
                stream=stream,
                fields={field: values[:, node].copy() for field, values in example.fields.items()},
            )
            for node, stream in enumerate(task.ring)
        ]
    router = Router(
        {name: task if task.ring else task.model_copy(update={"streams": ("*",)})}, limits
    )
    router.observer = Recorder().record
    # With alarms, the third frame comes late, and so reaches the task's `measure`.
    for place in (0, 2, 1) if task.alarms else (0,):
        router.process([dataclasses.replace(each, seq=place * len(each)) for each in frames], 0.0)
    router.tick(0.0, flush=True)
    for group in router.groups.values():
        if cause := group.failure or group.refusal:
            raise cause
        group.refresh_slow_gauges()
        group.gauges()
        group.snapshot()
