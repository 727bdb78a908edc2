"""A task that shows what the pipeline gave it, for tests of the pipeline alone."""

from typing import NamedTuple

import numpy as np

from qstream import Column, Columns, Frame, Output, Task, compiled
from qstream.core.errors import RefusalError
from qstream.engine.router import Router
from qstream.toolkit.task import SIDE

POISON = 666.0


class State(NamedTuple):
    sum: np.ndarray


class Echo(Task):
    """`x` is a measured value. It is flagged with the field `bad`, where that is sent."""

    task: str = "echo"
    gain: float = 1.0
    unit: str = "m"
    needs_rate: bool = False
    inputs: tuple[str, ...] = ()

    input_fields = ("x", "bad")
    output_fields = (
        Output("x", unit="m/s", measured_high="x", measured_low="x"),
        *("sum", "skipped", "dt", SIDE),
    )

    def layout(self, frame):
        x = frame.fields["x"]
        if x.ndim > 2:
            raise RefusalError("shape", "too many axes")
        if self.needs_rate and not frame.dt:
            raise RefusalError("rate", "it needs the rate")
        return x.size // len(x), frame.dt if self.needs_rate else None

    def columns(self, layout):
        nodes, side = Column((layout[0],)), Column((len(self.inputs), 2))
        outputs = {
            "x": nodes,
            "sum": Column(),
            "skipped": Column((), int),
            "dt": Column(),
            SIDE: side,
        }
        return Columns({"x": nodes, "bad": Column(), SIDE: side}, outputs, layout[0])

    def state_bytes(self, layout):
        return 100 * layout[0]

    def constants(self, layout):
        return self.gain

    def start(self, layout):
        return State(np.zeros(1))

    def meaning(self, layout):
        return {"unit": self.unit, "nodes": layout[0], "dt": layout[1]}

    def side_streams(self, stream):
        return tuple(name.replace("{}", stream) for name in self.inputs)

    def side_values(self, frame):
        return frame.fields["sum" if "sum" in frame.fields else "x"].reshape(-1, 1)

    @staticmethod
    @compiled
    def run(gain, state, segment):
        x, bad, side = segment.inputs
        echo, total, skipped, dt, side_echo = segment.outputs
        for n in range(len(x)):
            for node in range(x.shape[1]):
                echo[n, node] = x[n, node]
                if np.isnan(x[n, node]):
                    segment.counters[node]["missing"] += 1
                elif x[n, node] == POISON:
                    raise ArithmeticError("poison")
                else:
                    state.sum[0] += gain * x[n, node]
            for k in range(side.shape[1]):
                side_echo[n, k] = side[n, k]
            total[n, 0], dt[n, 0] = state.sum[0], segment.dt
            skipped[n, 0] = 0 if n else segment.gap
            segment.flag[n, 0] = int(bad[n, 0]) if bad[n, 0] > 0 else 0


def frame(values, seq=None, stream="s", bad=None, **rest):
    fields = {"x": np.array(values, np.float64)}
    if bad is not None:
        fields["bad"] = np.broadcast_to(bad, len(values)).astype(float)
    return Frame(stream, fields, seq, **rest)


def echo(limits=None, **settings):
    return Router({"echo": Echo(**settings)}, limits)


def rows(results):
    """The frames of rows, in the order of the frames that they came of."""
    return [each for _, each in results.by_origin() if not each.is_event]


def column(results, name):
    frames = results if isinstance(results, list) else rows(results)
    return np.concatenate([each.fields[name] for each in frames]).tolist() if frames else []


def balanced(router):
    """The reports, once each is seen to balance."""
    reports = list(router.reports())
    for report in reports:
        assert report.received == report.used + report.queued + sum(report.dropped.values())
        assert min(report.queued, report.used) >= 0
        assert all(count > 0 for count in report.dropped.values())
    return reports
