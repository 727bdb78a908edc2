"""Which stages take another stage's results, and so the order in which stages run."""

import graphlib
from collections.abc import Mapping

from qstream.core.errors import InputError
from qstream.core.settings import compile_patterns, suggest
from qstream.toolkit.task import Task


class StageGraph:
    """A name or pattern means a stage's results if it begins with that stage's name and a slash."""

    def __init__(self, tasks: Mapping[str, Task]) -> None:
        self._tasks = tasks
        self._raw = {}
        self._chained = {}
        for name, task in tasks.items():
            chained = tuple(each for each in task.streams if self.producer(each, name))
            raw = tuple(each for each in task.streams if each not in chained)
            self._raw[name] = compile_patterns(raw).fullmatch
            self._chained[name] = compile_patterns(chained).fullmatch
        upstream = {name: self._upstream(name) for name in tasks}
        self.producers = {stage for stages in upstream.values() for stage in stages}
        """The stages whose results another one takes."""
        try:
            self.order = list(graphlib.TopologicalSorter(upstream).static_order())
        except graphlib.CycleError as error:
            loop = " -> ".join(error.args[1])
            raise InputError(f"stages take each other's results in a loop: {loop}") from None

    def check(self) -> None:
        """Refuse a stage that follows the results of one that is not there."""
        for name, task in self._tasks.items():
            for stream in task.side_streams("*"):
                if stream.endswith("/*") and not self.producer(stream, name):
                    advice = suggest(wanted := stream.removesuffix("/*"), list(self._tasks))
                    raise InputError(
                        f"stage {name} follows {wanted!r}, which is no other stage; {advice}"
                    )

    def reads_sensors(self, stage: str) -> bool:
        """Whether a stage takes any stream that is not another's results."""
        task = self._tasks[stage]
        return not all(self.producer(each, stage) for each in task.ring or task.streams)

    def _upstream(self, name: str) -> list[str]:
        task = self._tasks[name]
        named = (*(task.ring or task.streams), *task.side_streams("*"))
        return [stage for each in named if (stage := self.producer(each, name))]

    def producer(self, pattern: str, reader: str) -> str | None:
        """The stage whose results `reader` means by a pattern, if any."""
        stage, slash, rest = pattern.partition("/")
        if not slash or stage == reader or stage not in self._tasks:
            return None
        # Where a stage "mast" reads "mast/*", that is the sensors, and its results "mast/mast/*".
        own = self._tasks[stage].ring or self._tasks[stage].streams
        if any(each.startswith(f"{stage}/") for each in own) and not rest.startswith(f"{stage}/"):
            return None
        return stage

    def member(self, stage: str, stream: str, *, is_result: bool = False) -> int | None:
        """A stream's place in a stage's ring, or 0 if the stage takes it alone; or None."""
        if ring := self._tasks[stage].ring:
            wanted = stream in ring and is_result == bool(self.producer(stream, stage))
            return ring.index(stream) if wanted else None
        return 0 if (self._chained if is_result else self._raw)[stage](stream) else None
