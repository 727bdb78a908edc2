"""Adaptive filters on live sensor streams.

Names load on first use, so that the command line starts without Numba.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qstream import theory as theory
    from qstream import toolkit as toolkit
    from qstream.compiler import compiled as compiled
    from qstream.errors import InputError as InputError
    from qstream.filters import *  # noqa: F403
    from qstream.frame import Frame as Frame
    from qstream.offline.forecasts import forecast as forecast
    from qstream.offline.library import Pipeline as Pipeline
    from qstream.stages.counters import Flag as Flag
    from qstream.stages.gauges import Gauge as Gauge
    from qstream.stages.outputs import Axis as Axis
    from qstream.stages.outputs import Column as Column
    from qstream.stages.outputs import Output as Output
    from qstream.stages.summary import Figure as Figure
    from qstream.stages.summary import Summary as Summary
    from qstream.stages.task import Columns as Columns
    from qstream.stages.task import Task as Task
    from qstream.stages.view import Curve as Curve
    from qstream.stages.view import Line as Line
    from qstream.stages.view import Panel as Panel
    from qstream.stages.view import Span as Span
    from qstream.transports.client import Publisher as Publisher
    from qstream.transports.client import Subscriber as Subscriber

_HOMES = {
    "Axis": "stages.outputs",
    "Column": "stages.outputs",
    "Output": "stages.outputs",
    "Gauge": "stages.gauges",
    "Figure": "stages.summary",
    "Summary": "stages.summary",
    "Span": "stages.view",
    "Columns": "stages.task",
    "Curve": "stages.view",
    "Line": "stages.view",
    "Panel": "stages.view",
    "Pipeline": "offline.library",
    "Task": "stages.task",
    "compiled": "compiler",
    "Flag": "stages.counters",
    "Frame": "frame",
    "InputError": "errors",
    "Publisher": "transports.client",
    "Subscriber": "transports.client",
    "forecast": "offline.forecasts",
}


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    if name in ("filters", "theory", "toolkit"):
        return importlib.import_module(f"qstream.{name}")
    if name in _HOMES or (not name.startswith("_") and name in __dir__()):
        return getattr(importlib.import_module(f"qstream.{_HOMES.get(name, 'filters')}"), name)
    raise AttributeError(f"module 'qstream' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(
        [*_HOMES, "theory", "toolkit", *importlib.import_module("qstream.filters").__all__]
    )
