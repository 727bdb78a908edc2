"""The `identify` task: one node or a network learns the system that it observes."""

from qstream.tasks.identify.task import Identify, RingNode

__all__ = ["Identify", "RingNode"]
