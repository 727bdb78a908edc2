"""Builds and compiles each stage before any sample waits for it."""

import asyncio
import dataclasses
import logging
from collections.abc import Mapping

from qstream.errors import InputError
from qstream.pipeline.banks import MADE_UP
from qstream.pipeline.router import Router
from qstream.settings import Limits
from qstream.stages.task import Task

log = logging.getLogger(__name__)


async def warm_up(tasks: Mapping[str, Task], limits: Limits) -> None:
    """A first compilation takes seconds, so it runs beside the event loop."""
    for name, task in tasks.items():
        await asyncio.to_thread(rehearse, name, task, limits)


def rehearse(name: str, task: Task, limits: Limits) -> None:
    """Run a stage on its example, or raise an `InputError` that says why it can't run."""
    example = task.example()
    frames = [dataclasses.replace(example, stream="example", seq=0, t=0.0, run=MADE_UP)]
    for remark in task.remarks(dataclasses.replace(example, dt=1 / task.rate)) if task.rate else ():
        log.warning("stage %r: %s", name, remark)
    if task.ring:
        frames = [
            dataclasses.replace(
                frames[0],
                stream=stream,
                fields={field: values[:, node].copy() for field, values in example.fields.items()},
            )
            for node, stream in enumerate(task.ring)
        ]
    router = Router(
        {name: task if task.ring else task.model_copy(update={"streams": ("*",)})}, limits
    )
    router.process(frames, 0.0)
    router.tick(0.0, flush=True)
    for group in router.groups.values():
        try:
            if cause := group.failure or group.refusal:
                raise cause
            group.refresh_slow_gauges()
            group.gauges()
            group.snapshot()
        except Exception as error:
            raise InputError(f"stage {name} can't run: {error}") from error
