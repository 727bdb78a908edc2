"""Where a frame belongs in its stream: after a gap, as a repeat, or at the start of a new run."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qstream.arrays import Array, Floats
from qstream.compiler import kernel
from qstream.frame import Frame
from qstream.pipeline.account import Account
from qstream.stages.task import BREAK

FEWEST_REMEMBERED, MOST_REMEMBERED, FRAMES_REMEMBERED = 2**12, 2**18, 64
LONGEST_GAP = 10**9
"""A longer jump is a wild number, not a loss."""
_STEPS_TO_LEARN, _STEPS_TO_TRUST = 8, 1000
_BY_SEQ = np.empty(0)


@dataclass(slots=True)
class Order:
    """Follows one stream's positions, by `seq` where it has one and otherwise by time."""

    next_seq: int | None = None
    run: str | int | None = None
    gap: tuple[int, int] = (0, 0)
    """The positions of the last gap, where a late frame would land."""
    resume: int = -1
    """Where the stream stood before a late frame."""
    last_time: float | None = None
    steps: int = 0
    interval: float = 0.0
    jitter: float = 0.0
    distrust: int = 0
    """Frames to go before a clock that stood still or stepped back may reveal a gap again."""
    marks: NDArray[np.uint32] = field(
        default_factory=lambda: np.zeros(FEWEST_REMEMBERED, np.uint32)
    )
    """A hash of the position and content of each recent sample, indexed by `seq`."""

    def place(
        self, frame: Frame, values: Array, account: Account, now: float
    ) -> tuple[Frame, int] | None:
        """The new part of a frame, with a `seq` and a `t`, and the gap before it; or nothing."""
        words = values.reshape(len(values), -1).view(np.uint64)
        stamps = frame.times() if frame.seq is None and frame.t is not None else _BY_SEQ
        gap = 0
        if self.next_seq is None or frame.run != self.run:
            gap = self._start_run(frame, account)
        elif frame.seq != self.next_seq:
            if repeats := self._count_repeats(frame.seq, stamps, words, self.next_seq):
                account.dropped["repeat"] += repeats
                if repeats == len(words):
                    return None
                frame, words, stamps = frame.cut(repeats), words[repeats:], stamps[repeats:]
            if frame.seq is not None:
                gap = self._jump(frame.seq, self.next_seq, account)

        rows, seq, t, dt = len(words), frame.seq, frame.t, frame.dt
        if t is None:
            t = now - (rows - 1) * (dt or 0.0)
        else:
            gap = self._follow_clock(frame, t, rows, gap, account)
        if seq is None:
            seq = (self.next_seq or 0) + gap % BREAK
        if seq is not frame.seq or t is not frame.t:
            frame = Frame(frame.stream, frame.fields, seq, t, dt, frame.run, frame.truth)

        while len(self.marks) < min(FRAMES_REMEMBERED * rows, MOST_REMEMBERED):
            self.marks = np.tile(self.marks, 2)  # Each mark is still found at its `seq`.
        _mark(words, seq, stamps, self.marks, seq)
        self.next_seq = seq + rows
        return frame, gap

    def _start_run(self, frame: Frame, account: Account) -> int:
        self.run, self.last_time, self.gap = frame.run, None, (0, 0)
        if self.next_seq is None:
            return 0
        account.events["restart"] += 1
        return BREAK

    def _count_repeats(self, seq: int | None, stamps: Floats, words: Array, head: int) -> int:
        """How many of the first samples match recent ones in both position and content."""
        if seq is not None:
            first, last = max(seq, head - len(self.marks)), min(seq + len(words), head)
            if first >= last:
                return 0
            marks = _marks(words[first - seq : last - seq], first, stamps)
            same = marks == self.marks[np.arange(first, last) % len(self.marks)]
            return last - seq if same.all() else 0
        if not len(stamps) or self.last_time is None or stamps[0] > self.last_time + 1e-6:
            return 0
        marks = _marks(words, 0, stamps)
        if marks[0] not in self.marks:
            return 0
        return int(np.argmin(np.append(np.isin(marks, self.marks), False)))

    def _jump(self, seq: int, head: int, account: Account) -> int:
        if seq == head:
            return 0
        if seq == self.resume:
            self.resume = -1
            return BREAK
        if head < seq <= head + LONGEST_GAP:
            self.gap = (head, seq)
            account.events["gap"] += 1
            account.lost += seq - head
            return seq - head
        late = self.gap[0] <= seq < self.gap[1]
        account.events["late" if late else "restart"] += 1
        self.resume, self.gap = (head, self.gap) if late else (-1, (0, 0))
        return BREAK

    def _follow_clock(
        self, frame: Frame, t: float | Floats, rows: int, gap: int, account: Account
    ) -> int:
        """Count jumps of the clock. Only where there is no `seq` do they change the gap."""
        if isinstance(t, np.ndarray):
            first, last = float(t[0]), float(t[-1])
        else:
            first, last = t, t + (rows - 1) * (frame.dt or 0.0)
        before, self.last_time = self.last_time, last
        if before is None or gap == BREAK:
            return gap
        step = first - before
        learned = self.steps >= _STEPS_TO_LEARN and (rows == 1 or last > first)
        dt = frame.dt or (max(self.interval, 0.0) if learned else 0.0)
        delay = step - (gap + 1) * dt
        tolerance = max(1.0, 10 * dt)
        if frame.seq is not None:
            if delay < -tolerance or (dt and delay > tolerance):
                account.events["clock_jump"] += 1
            return gap
        if step < -tolerance or (dt and delay > LONGEST_GAP * dt):
            account.events["clock_jump"] += 1
            return BREAK

        self.distrust = max(self.distrust - 1, 0) if step > 0 else _STEPS_TO_TRUST
        if dt and not self.distrust and delay > max(0.9 * dt, 8 * self.jitter):
            gap = round(delay / dt)
            account.events["gap"] += 1
            account.lost += gap
            step = 2 * dt  # Enough that a lasting change of rate is learned.
        self.steps += 1
        rate = 1 / min(self.steps, 64)
        self.interval += rate * (step - self.interval)
        self.jitter += rate * (abs(step - (frame.dt or self.interval)) - self.jitter)
        return gap

    def snapshot(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}


def _marks(words: Array, seq: int, stamps: Floats) -> NDArray[np.uint32]:
    marks = np.empty(1 << len(words).bit_length(), np.uint32)
    _mark(words, seq, stamps, marks, 0)
    return marks[: len(words)]


@kernel
def _mark(words: Array, seq: int, stamps: Floats, marks: NDArray[np.uint32], at: int) -> None:
    """Hash each sample with its stamp, or its `seq` if there are none, into a ring of marks."""
    golden, half = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
    for n in range(max(len(words) - len(marks), 0), len(words)):
        position = np.int64(stamps[n] * 1e4 + 0.5) if len(stamps) else np.int64(seq + n)
        mark = np.uint64(position) * golden + golden
        for k in range(words.shape[1]):
            mark = (mark ^ (mark >> half) ^ words[n, k]) * golden
        marks[(at + n) & (len(marks) - 1)] = ((mark ^ (mark >> half)) * golden) >> half
