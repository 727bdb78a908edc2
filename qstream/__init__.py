"""Adaptive filters on live sensor streams.

Names load on first use, so that the command line starts without Numba.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qstream import theory as theory
    from qstream import toolkit as toolkit
    from qstream.client import Publisher as Publisher
    from qstream.client import Subscriber as Subscriber
    from qstream.core.compiler import compiled as compiled
    from qstream.core.errors import InputError as InputError
    from qstream.core.frame import Frame as Frame
    from qstream.filters import *  # noqa: F403
    from qstream.offline.library import Pipeline as Pipeline
    from qstream.offline.library import forecast as forecast
    from qstream.toolkit.counters import Flag as Flag
    from qstream.toolkit.outputs import Axis as Axis
    from qstream.toolkit.outputs import Column as Column
    from qstream.toolkit.outputs import Gauge as Gauge
    from qstream.toolkit.outputs import Output as Output
    from qstream.toolkit.summary import Figure as Figure
    from qstream.toolkit.summary import Summary as Summary
    from qstream.toolkit.task import Columns as Columns
    from qstream.toolkit.task import Task as Task
    from qstream.toolkit.view import Curve as Curve
    from qstream.toolkit.view import Line as Line
    from qstream.toolkit.view import Panel as Panel
    from qstream.toolkit.view import Span as Span

_HOMES = {
    "Axis": "toolkit.outputs",
    "Column": "toolkit.outputs",
    "Output": "toolkit.outputs",
    "Gauge": "toolkit.outputs",
    "Figure": "toolkit.summary",
    "Summary": "toolkit.summary",
    "Span": "toolkit.view",
    "Columns": "toolkit.task",
    "Curve": "toolkit.view",
    "Line": "toolkit.view",
    "Panel": "toolkit.view",
    "Pipeline": "offline.library",
    "Task": "toolkit.task",
    "compiled": "core.compiler",
    "Flag": "toolkit.counters",
    "Frame": "core.frame",
    "InputError": "core.errors",
    "Publisher": "client",
    "Subscriber": "client",
    "forecast": "offline.library",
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
