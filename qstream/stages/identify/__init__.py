"""The `identify` task: one node or a network learns the system that it observes."""

from qstream.stages.identify.node import RingNode
from qstream.stages.identify.task import Identify

__all__ = ["Identify", "RingNode"]
