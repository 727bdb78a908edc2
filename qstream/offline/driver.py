"""The one driver of the router for which no time passes."""

from collections.abc import Mapping

from qstream.frame import Frame
from qstream.pipeline.results import Results
from qstream.pipeline.router import Router
from qstream.settings import Limits
from qstream.stages.task import Task

_NOW = 0.0
"""Its clock stands still, so no stream goes stale and no wait runs out before `finish`."""


class OfflineDriver:
    def __init__(self, tasks: Mapping[str, Task], limits: Limits) -> None:
        self.router = Router(tasks, limits, live=False)

    @property
    def joins_streams(self) -> bool:
        """Whether a stage pairs the samples of several streams, which must then be interleaved."""
        return any(task.ring or task.side_streams("*") for task in self.router.tasks.values())

    def feed(self, frame: Frame) -> Results:
        return self.router.process([frame], _NOW)

    def finish(self) -> Results:
        """End the input: the results of samples that still wait for a rate or another stream."""
        return self.router.tick(_NOW, flush=True)

    def raise_refusal(self) -> None:
        """Raise, once, what a daemon would log and count."""
        for group in self.router.groups.values():
            error, group.failure, group.refusal = group.failure or group.refusal, None, None
            if error:
                raise error
