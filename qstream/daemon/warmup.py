"""Compiles the stages' kernels before any sample waits for them."""

import asyncio
import dataclasses
from collections.abc import Iterable

import numpy as np

from qstream.pipeline.account import Account
from qstream.pipeline.order import Order
from qstream.stages.alarms import Alarm
from qstream.stages.counters import TALLY
from qstream.stages.task import StageSettings


async def warm_up(stages: Iterable[StageSettings]) -> None:
    """A first compilation takes seconds, so it runs beside the event loop."""
    for settings in stages:
        await asyncio.to_thread(_rehearse, settings)


def _rehearse(settings: StageSettings) -> None:
    frame = dataclasses.replace(settings.example(), seq=0, t=0.0)
    Order().place(frame, frame.fields[settings.inputs[0]], Account(), 0.0)
    layout = settings.layout(frame)
    task = settings.start(layout)
    result = task.run(frame, np.zeros(task.nodes, TALLY))
    task.skip(1)
    task.survey()
    for alarm in settings.alarms.values():
        if result is not None:
            Alarm(alarm).update(result, 0.0)
