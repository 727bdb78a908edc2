"""The `direction` task: how many sources an array hears, and from where."""

from qstream.tasks.array.direction.task import Direction

__all__ = ["Direction"]
