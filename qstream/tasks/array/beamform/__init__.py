"""An array's wanted signal: by a reference, a look direction or a main channel."""

from qstream.tasks.array.beamform.task import Beamform

__all__ = ["Beamform"]
