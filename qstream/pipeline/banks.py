"""Finds the bank for each kind of frame that one stage is sent."""

import dataclasses
import logging
from typing import TypeAlias

from qstream.batch import kind_of
from qstream.errors import TASK_FAILURES, RefusalError
from qstream.frame import Frame
from qstream.pipeline.bank import Bank
from qstream.stages.task import Layout, Task

log = logging.getLogger(__name__)

Signature: TypeAlias = tuple[object, ...]

MADE_UP = "(an example)"
"""The `run` of a frame whose rate and shape are no sensor's, and so not worth a remark."""
_MOST_SIGNATURES = 1024


def signature(frame: Frame) -> Signature:
    """All that a frame's layout may depend on."""
    return frame.dt, *kind_of(frame.fields)


class Banks:
    def __init__(self, task: Task, most_bytes: int, stage: Task | None = None) -> None:
        self._task, self._most_bytes, self._stage = task, most_bytes, stage or task
        self._by_layout: dict[Layout, Bank] = {}
        self._answers: dict[tuple[Signature, float], Bank | RefusalError] = {}

    def find(self, frame: Frame, dt_settled: float = 0.0) -> Bank | RefusalError:
        """The bank for such frames, or why there is none. `dt_settled` is a last resort."""
        try:
            answer = self._answer(frame, 0.0)
            if dt_settled and isinstance(answer, RefusalError) and answer.reason == "rate":
                return self._answer(frame, dt_settled)
        except TASK_FAILURES as error:
            log.exception("a task can't start on %r", frame.stream)
            return RefusalError("error", f"the task failed to start: {error!r}")
        return answer

    def release(self, bank: Bank, slot: int) -> None:
        """Free a slot, and a bank's memory with its last."""
        bank.slots.remove(slot)
        if not len(bank.slots):
            self._forget_unused()

    def _answer(self, frame: Frame, dt: float) -> Bank | RefusalError:
        key = signature(frame), dt
        if key not in self._answers:
            if len(self._answers) >= _MOST_SIGNATURES:
                self._forget_unused()
            try:
                self._answers[key] = self._open(dataclasses.replace(frame, dt=dt or frame.dt))
            except RefusalError as refusal:
                self._answers[key] = refusal.with_traceback(None)
        return self._answers[key]

    def _open(self, frame: Frame) -> Bank:
        layout = self._task.layout(frame)
        known = self._by_layout.get(layout)
        bank = known or Bank(self._task, layout, self._most_bytes, self._stage)
        bank.read(frame.cut(0, 1).fields, 1)
        is_news = not known and frame.run != MADE_UP
        for remark in self._task.remarks(frame) if is_news else ():
            log.warning("on the stream %r: %s", frame.stream, remark)
        return self._by_layout.setdefault(layout, bank)

    def _forget_unused(self) -> None:
        self._by_layout = {
            layout: bank for layout, bank in self._by_layout.items() if len(bank.slots)
        }
        self._answers = {}
