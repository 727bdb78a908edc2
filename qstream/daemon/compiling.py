"""Gets stages ready, by running each on made-up samples, which loads or compiles its kernels.

Those that are not in the cache run as plain Python, while a child process compiles them.
"""

import asyncio
import dataclasses
import logging
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import TypeVar

import numpy as np

from qstream.archive.recorder import Recorder
from qstream.archive.rows import MINUTE, SummaryRows
from qstream.core import cache, compiler
from qstream.core.errors import InputError
from qstream.core.frame import Frame
from qstream.core.garbage import collect_rarely, freeze_heap
from qstream.core.settings import Limits
from qstream.engine.bank import MADE_UP, Bank, Banks
from qstream.engine.router import Router
from qstream.monitoring.status import Status
from qstream.toolkit.task import Task, alarms_of

log = logging.getLogger(__name__)

_FAST, _SLOW = 1.0, 600.0
"""The intervals of an anemometer and of a logger, which are forecast by different rules."""

T = TypeVar("T")

_SWITCH_SECONDS = 1e-4
_USUAL_SWITCH_SECONDS = sys.getswitchinterval()


def log_remarks(tasks: Mapping[str, Task]) -> None:
    """Say what can be said of each stage that knows its rate."""
    for name, task in tasks.items():
        if task.rate:
            for remark in task.remarks(dataclasses.replace(task.example(), dt=1 / task.rate)):
                log.warning("stage %r: %s", name, remark)


def steps_of(task: Task) -> list[Task]:
    """The task, and its own `measure` if an alarm will need that."""
    is_needed = any(alarm.measured for alarm in alarms_of(task).values())
    return [task, step] if is_needed and (step := task.measure()) is not task else [task]


def rehearse(name: str, task: Task, limits: Limits) -> None:
    """Run a stage on each kind of sample that it takes. An `InputError` says why it can't run.

    Only a failure on its own example counts, since it may never be sent the others.
    """
    example = dataclasses.replace(task.example(), stream="example", seq=0, t=0.0, run=MADE_UP)
    try:
        for step in steps_of(task):
            _run(name, step, limits, example)
    except Exception as error:
        raise InputError(f"stage {name} can't run: {compiler.objection(error)}") from error
    for variant in _variants(task, example):
        with suppress(Exception):
            if isinstance(Banks(task, limits.filter_bytes).find(variant), Bank):
                _run(name, task, limits, variant)
    SummaryRows.zeros(0, 1).merged(MINUTE, np.zeros(1))


def _variants(task: Task, example: Frame) -> Iterator[Frame]:
    """The example as other sensors would send it, since that decides which rule is used."""
    if task.roles == "wind":
        as_ring = {name: values[:, None].repeat(2, 1) for name, values in example.fields.items()}
        for fields in [example.fields] if task.ring else [example.fields, as_ring]:
            yield from (dataclasses.replace(example, fields=fields, dt=dt) for dt in (_FAST, _SLOW))
    elif task.roles in ("array", "network"):
        shape = next(iter(example.fields.values())).shape[:2]
        for values in (np.ones(shape), np.ones(shape, complex), np.ones((*shape, 4))):
            yield dataclasses.replace(example, fields=dict.fromkeys(example.fields, values))


def _run(name: str, task: Task, limits: Limits, example: Frame) -> None:
    frames = [example]
    if task.ring:
        frames = [
            dataclasses.replace(
                example,
                stream=stream,
                fields={field: values[:, node].copy() for field, values in example.fields.items()},
            )
            for node, stream in enumerate(task.ring)
        ]
    router = Router(
        {name: task if task.ring else task.model_copy(update={"streams": ("*",)})}, limits
    )
    router.observer = Recorder().record
    # With alarms, the third frame comes late, and so reaches the task's `measure`.
    for place in (0, 2, 1) if task.alarms else (0,):
        router.process([dataclasses.replace(each, seq=place * len(each)) for each in frames], 0.0)
    router.tick(0.0, flush=True)
    for group in router.groups.values():
        if cause := group.failure or group.refusal:
            raise cause
        group.refresh_slow_gauges()
        group.gauges()
        group.snapshot()


class BackgroundCompiler:
    """Gets each configuration's stages ready, while `run` goes on."""

    def __init__(self, status: Status) -> None:
        self._status = status
        self._limits = Limits()
        self._wanted = asyncio.Event()

    async def prepare(self, tasks: Mapping[str, Task], limits: Limits) -> None:
        """Load the stages that are cached, and let the others run as plain Python for now.

        One that can't run at all is an `InputError`, and then nothing has changed.
        """
        missing = await _in_thread(_load_cached, tasks, limits)
        with compiler.plain_python():
            await _rehearse(missing, limits)
        replaced = [task for task in self._status.plain.values() if task not in tasks.values()]
        _run_plainly([*missing.values(), *replaced])  # Those run until the reload is done.
        self._status.plain, self._limits = missing, limits
        if missing:
            self._status.compiling = True
            self._wanted.set()

    async def wait_for(self, tasks: Mapping[str, Task], limits: Limits) -> None:
        """Compile the stages now, for a daemon that must give the same bits as its peers."""
        self._status.compiling = True
        try:
            await _rehearse(tasks, limits)
        finally:
            self._status.compiling = False

    async def run(self) -> None:
        while await self._wanted.wait():
            self._wanted.clear()
            if self._status.plain:
                await self._switch(self._status.plain, self._limits)
            self._status.compiling = self._wanted.is_set()

    async def _switch(self, tasks: dict[str, Task], limits: Limits) -> None:
        began, failure = time.monotonic(), "its machine code can't be loaded"
        log.info("compiling, and meanwhile running slowly as plain Python: %s", ", ".join(tasks))
        try:
            await _compile(tasks, limits)
        except (InputError, OSError) as error:
            failure = str(error)
        missing = await _in_thread(_load_cached, tasks, limits)
        freeze_heap()
        loaded = [task for name, task in tasks.items() if name not in missing]
        plain = self._status.plain.items()  # A reload may have changed them meanwhile.
        self._status.plain = {name: task for name, task in plain if task not in loaded}
        _run_plainly(self._status.plain.values())
        if missing:
            names = ", ".join(missing)
            log.error("can't compile, so going on slowly as plain Python: %s: %s", names, failure)
        else:
            log.info("compiled in %.0f s, and now at full speed", time.monotonic() - began)


def _run_plainly(tasks: Iterable[Task]) -> None:
    compiler.awaited[:] = [step for task in tasks for step in steps_of(task)]


def _load_cached(tasks: Mapping[str, Task], limits: Limits) -> dict[str, Task]:
    """Load each stage's machine code, and give the stages that this fails for."""
    missing = {}
    for name, task in tasks.items():
        try:
            with cache.only(), compiler.plain_python(False):
                rehearse(name, task, limits)
        except (cache.NotCached, InputError):
            missing[name] = task
    return missing


async def _rehearse(tasks: Mapping[str, Task], limits: Limits) -> None:
    for name, task in tasks.items():
        await _in_thread(rehearse, name, task, limits)


async def _in_thread(work: Callable[..., T], *arguments: object) -> T:
    """Each call into LLVM gives up the GIL, and a busy event loop would keep it for 5 ms."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        return await asyncio.to_thread(work, *arguments)
    finally:
        sys.setswitchinterval(_USUAL_SWITCH_SECONDS)


async def _compile(tasks: Mapping[str, Task], limits: Limits) -> None:
    if cache.writable_folder():
        await _compile_in_child(tasks, limits)
    with compiler.plain_python(False):  # What could not be saved is compiled in this process.
        await _rehearse(tasks, limits)


async def _compile_in_child(tasks: Mapping[str, Task], limits: Limits) -> None:
    """A thread would hold the GIL, and its memory would never be given back."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__),
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C is for the daemon to handle.
    )
    assert child.stdin and child.stderr
    try:
        child.stdin.write(pickle.dumps((tasks, limits)))
        complaints = (await child.stderr.read()).decode(errors="replace").strip()
        if status := await child.wait():
            raise OSError(complaints or f"the compiler ended with status {status}")
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()


def _fill_cache() -> None:
    """The child. One stage's failure doesn't keep it from the others."""
    logging.disable()
    collect_rarely()
    (tasks, limits), failures = pickle.load(sys.stdin.buffer), []
    threading.Thread(target=_end_with_parent, daemon=True).start()
    for name, task in tasks.items():
        try:
            rehearse(name, task, limits)
        except InputError as error:
            failures.append(str(error))
    print(*failures, sep="; ", file=sys.stderr, flush=True)
    os._exit(1 if failures else 0)


def _end_with_parent() -> None:
    sys.stdin.buffer.read()
    os._exit(1)


if __name__ == "__main__":
    _fill_cache()
