"""A grid's waveforms, RMS voltages, frequency and unbalance, with its events marked."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import EngFormatter

from qstream.arrays import Floats
from qstream.cli.clock import Clock
from qstream.cli.plots.plot import Plot
from qstream.cli.plots.trace import Trace, broken
from qstream.frame import Frame
from qstream.stages.frequency import Frequency
from qstream.stages.frequency.event_log import Event
from qstream.stages.frequency.events import KINDS
from qstream.stages.task import Stream

_EVENT_COLOURS = dict(zip(KINDS, ("goldenrod", "tab:purple", "tab:red"), strict=True))
_MOST_METERS = 10
_MOST_SAMPLES = 500_000
"""Up to this many are kept, for a close view of the worst event."""
_CYCLES_BEFORE, _CYCLES_AFTER = 3, 6


class FrequencyPlot(Plot):
    """A ring's waveforms are those of its first meter."""

    def __init__(self, task: Frequency, clock: Clock) -> None:
        super().__init__(task, clock)
        self._summary = task.summary()
        self._traces: defaultdict[str, Trace] = defaultdict(Trace)
        self._samples: list[tuple[Floats, Floats]] = []
        self._count = 0

    @property
    def rows(self) -> int:
        return 4

    def observe(self, frame: Frame) -> None:
        voltage = frame.fields.get(self.task.input)
        if voltage is None or not voltage.size or frame.stream in self.task.ring[1:]:
            return
        first = (voltage[:, 0] if voltage.ndim > 2 else voltage).real.reshape(len(frame), -1)
        waveform = self._traces["waveform"]
        if waveform.columns in (0, first.shape[1]):
            waveform.add(frame.times(), first)
            self._count += len(frame)
            if self._count <= _MOST_SAMPLES:
                self._samples.append((frame.times(), first.copy()))

    def add(self, results: Frame, alarms: dict[str, Frame], events: Frame | None) -> None:
        self._summary.add(results, alarms, events)
        fields, t = results.fields, results.times()
        for name in ("lowest_rms", "highest_rms"):
            self._traces[name].add(t, np.where(np.isnan(fields[name]), fields["rms"], fields[name]))
        self._traces["frequency"].add(t, np.fmax(fields["steady_hz"], fields["coarse_hz"]))
        self._traces["unbalance"].add(t, 100 * fields["unbalance"])

    def draw(self, figure: SubFigure, stream: Stream) -> None:
        events = self._summary.events.at_end(stream.state)
        worst = max(events, key=lambda event: event.severity, default=None)
        heights = {"close": 2, "waveform": 2, "rms": 2, "events": 1, "frequency": 2}
        if stream.layout.phases == 3:
            heights["unbalance"] = 1
        if not events:
            del heights["events"]
        grid = figure.add_gridspec(len(heights), height_ratios=list(heights.values()))
        close = figure.add_subplot(grid[0])
        panels: dict[str, Axes] = {}
        for row, name in enumerate(list(heights)[1:], 1):
            panels[name] = figure.add_subplot(grid[row], sharex=panels.get("waveform"))
            panels[name].tick_params(labelbottom=row == len(heights) - 1)

        names = ("ab", "bc", "ca") if stream.layout.channels == 2 else ("a", "b", "c")
        self._draw_close(close, events, names, 1 / stream.state.clock[0]["rms_hertz"])
        for phase in range(self._traces["waveform"].columns):
            self._draw_range(panels["waveform"], "waveform", "waveform", phase, f"C{phase}")
        phases = stream.layout.phases
        for column in range(min(self._traces["lowest_rms"].columns, _MOST_METERS * phases)):
            self._draw_range(
                panels["rms"], "lowest_rms", "highest_rms", column, f"C{column % phases}"
            )
        for name in {"frequency", "unbalance"} & set(panels):
            for column in range(min(self._traces[name].columns, _MOST_METERS)):
                self._draw_range(panels[name], name, name, column, "0.2")
        if events:
            self._draw_events(panels["events"], events)

        labels = {"waveform": "voltage", "rms": "RMS", "frequency": "frequency\nHz"}
        for name, axes in panels.items():
            axes.set_ylabel((labels | {"unbalance": "unbalance\n%"}).get(name, ""))
        for axes in (close, panels["waveform"], panels["rms"]):
            axes.yaxis.set_major_formatter(EngFormatter("V"))
        panels["frequency"].ticklabel_format(axis="y", useOffset=False)
        title = self._summary.finding(stream) or (f"worst event: {worst}" if worst else "no event")
        close.set_title(title, loc="left", parse_math=False)
        figure.align_ylabels()
        self.clock.label(list(panels.values())[-1])

    def _draw_range(self, axes: Axes, lows: str, highs: str, column: int, colour: str) -> None:
        """From each bin's least value to its greatest, so that no peak is averaged away."""
        t, low, _, _ = self._traces[lows].bins()
        high = self._traces[highs].bins()[3]
        x, low, high = broken(self.clock, t, low[:, column], high[:, column])
        axes.fill_between(x, low, high, color=colour, alpha=0.3, linewidth=0)
        axes.plot(x, np.column_stack([low, high]), color=colour, linewidth=0.7)

    def _draw_close(
        self, axes: Axes, events: list[Event], names: tuple[str, ...], cycle: float
    ) -> None:
        """A few cycles where the worst event among the kept samples began, or the record did."""
        if not self._samples:
            return
        t, voltage = (np.concatenate(part) for part in zip(*self._samples, strict=True))
        kept = [event for event in events if event.start <= t.max()]
        event = worst = max(kept, key=lambda event: event.severity, default=None)
        if worst:  # A trip follows its fault, whose start tells more.
            event = next(each for each in kept if each.start + each.duration >= worst.start)
        since = t - (event.start if event else t[0])
        shown = (since >= -_CYCLES_BEFORE * cycle) & (since <= _CYCLES_AFTER * cycle)
        for name, values in zip(names, voltage[shown].T, strict=False):
            axes.plot(1e3 * since[shown], values, linewidth=1, label=name)
        if event:
            axes.axvline(0, color=_EVENT_COLOURS[event.kind], linestyle="--")
        axes.set_xlabel(f"ms from the start of the {event.kind if event else 'record'}")
        axes.set_ylabel("voltage")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)

    def _draw_events(self, axes: Axes, events: list[Event]) -> None:
        """A lane for each kind. Only its worst event is labelled, so that no labels collide."""
        kinds = [kind for kind in KINDS if any(event.kind == kind for event in events)]
        t = self._traces["frequency"].bins()[0]
        middle = (t[0] + t[-1]) / 2 if len(t) else 0.0
        for lane, kind in enumerate(kinds):
            own = [event for event in events if event.kind == kind]
            times = np.array([(event.start, event.start + event.duration) for event in own])
            starts, ends = self.clock.place(times).T
            axes.hlines([lane] * len(own), starts, ends, _EVENT_COLOURS[kind], linewidth=9)
            axes.vlines(starts, lane - 0.35, lane + 0.35, color=_EVENT_COLOURS[kind])
            worst = max(range(len(own)), key=lambda index: own[index].severity)
            late = own[worst].start > middle
            axes.annotate(
                str(own[worst]),
                (starts[worst], lane),
                xytext=(-4 if late else 4, 0),
                textcoords="offset points",
                ha="right" if late else "left",
                va="center",
                fontsize="small",
                bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0},
            )
        axes.set_yticks(range(len(kinds)), kinds)
        axes.set_ylim(len(kinds) - 0.5, -0.5)
