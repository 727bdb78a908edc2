"""One network's filter, its compiled loop and its gauges."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from qstream.arrays import Array, Floats, Integers, State
from qstream.compiler import compiled, kernel
from qstream.filters import Filter
from qstream.filters.core import Core, node_of
from qstream.filters.delay import push
from qstream.filters.equations import flush
from qstream.filters.steps import adapt, clear
from qstream.frame import Frame
from qstream.stages.counters import RECENT_SAMPLES, Flag, score
from qstream.stages.identify.deviation import Truth, predicted_msd, wiener_msd
from qstream.stages.recent import Recent, next_row
from qstream.stages.task import BREAK, LARGEST_SAMPLE, Gauge, Task
from qstream.theory.regressors import delayed

if TYPE_CHECKING:
    from qstream.stages.identify.settings import IdentifySettings

SILENT_ROUNDS = 100
"""A node's gauges go once it has been passed over this many times in a row."""
_IDLE, _MEAN = 0, 1
"""The places in a node's `watch`: the rounds since it last learned, then its reference's mean."""


class Identify(Task):
    """`sent` is the count of taps that each sample brings: 1 for a series, else all of them."""

    def __init__(self, settings: "IdentifySettings", ring: Filter, sent: int) -> None:
        self.ring, self.nodes, self._settings = ring, ring.nodes, settings
        self._parts = parts = ring.model.parts
        self._dtype = np.dtype(np.complex128 if parts == 2 else np.float64)
        self._lines = ring.state["line"]
        self._estimates = np.zeros((self.nodes, *ring.core.weights.shape[1:]))
        """The weights as each node last passed them on."""
        self._watch = np.zeros((self.nodes, _MEAN + parts))
        self._watch[:, _IDLE] = SILENT_ROUNDS
        self._recent = Recent(self.nodes * (sent + 1) * parts, extra=ring.taps - sent)
        self._truth: dict[str, Array] = {}
        self._wiener = self._predicted = np.full(self.nodes, np.nan)

    @property
    def state(self) -> State:
        own = {"estimates": self._estimates, "watch": self._watch}
        return self.ring.state | self._recent.state | own

    def run(self, frame: Frame, tally: Array) -> Frame:
        x = frame.fields[self._settings.input].astype(self._dtype, copy=False)
        d = frame.fields[self._settings.reference].astype(self._dtype, copy=False)
        output, error, flag = np.empty_like(d), np.empty_like(d), np.empty(d.shape, np.int64)
        self._truth = frame.truth or self._truth
        xs, ds, ys, es = (values.ravel().view(np.float64) for values in (x, d, output, error))
        memory = self._lines, self._estimates, self._watch, self._recent.rows
        core = self.ring.core
        history = np.empty((len(d) if self._settings.weights else 0, *core.weights.shape))
        _identify(core, *memory, tally, xs, ds, ys, es, flag.ravel(), history)
        weights = self._name_weights(history) if self._settings.weights else {}
        fields = {"error": error, "output": output, **weights, "flag": flag}
        return Frame("", fields, frame.seq, frame.t, frame.dt)

    def _name_weights(self, history: Floats) -> dict[str, Array]:
        """h and any g, as (n, taps), or as (n, nodes, taps) where each node has its own."""
        ring = self.ring
        rows = history[..., : ring.inputs].reshape(*history.shape[:3], ring.taps, self._parts)
        floats = ring.model.to_weights(rows[:, 0] if ring.cooperative else rows)
        forms = np.moveaxis(floats, -3, 0).copy().view(self._dtype)[..., 0]
        return dict(zip("hg", forms, strict=False))

    def skip(self, positions: int) -> None:
        self._lines.fill(np.nan)
        self._recent.skip(positions)
        if positions >= BREAK:
            self._truth = {}

    def gauges(self) -> Iterator[Gauge]:
        truth = Truth.read(self._truth, self.ring)
        msd = self._wiener if truth is None else truth.msd(self._estimates)
        for node in np.flatnonzero(self._watch[:, _IDLE] < SILENT_ROUNDS).tolist():
            label = node if self.nodes > 1 else None
            if np.isfinite(msd[node]):
                yield Gauge("msd", float(msd[node]), label, "truth" if truth else "wiener")
            if np.isfinite(self._predicted[node]):
                yield Gauge("msd_predicted", float(self._predicted[node]), label)

    def survey(self) -> None:
        rows = self._recent.ordered()
        if len(rows) < self.ring.taps:
            return
        samples = rows.reshape(len(rows), self.nodes, -1, self._parts)
        x, d = delayed(samples[:, :, 1:], self.ring.taps), samples[:, :, 0]
        truth = Truth.read(self._truth, self.ring)
        if truth is None:
            self._wiener = wiener_msd(self.ring, self._estimates, x, d[len(d) - len(x) :])
        # Theory knows nothing of a system that the filter can't express.
        chosen = self._settings.noise_variance
        noise = self._truth.get("noise_variance") if chosen is None else chosen
        self._predicted = predicted_msd(self.ring, x, None if truth and truth.unmodelled else noise)


@kernel
def _identify(
    ring: Core,
    lines: Floats,
    estimates: Floats,
    watch: Floats,
    recent: Floats,
    tally: Array,
    x: Floats,
    d: Floats,
    y: Floats,
    e: Floats,
    flag: Integers,
    history: Floats,
) -> None:
    """Visit each node at each time. Samples and results are flat, in the order (time, node).

    `history` gets the weights after each round, unless it is empty.
    """
    nodes, parts = len(lines), watch.shape[1] - _MEAN
    width = recent.shape[1] // nodes
    sent = width - parts
    for n in range(len(flag) // nodes):
        row = recent[next_row(recent)]
        for k in range(nodes):
            at = n * nodes + k
            own = slice(at * parts, (at + 1) * parts)
            target, sample = row[k * width : k * width + parts], row[k * width + parts :][:sent]
            present = _admit(target, d[own]) & _admit(sample, x[at * sent : (at + 1) * sent])
            push(lines[k], sample)
            tally[k]["used"] += present
            tally[k]["missing"] += not present

            node = node_of(ring, k)
            if adapt(node, lines[k], target, y[own], 1.0):
                flag[at] = 0
                _copy(estimates[k], node.weights)
                _score(tally[k], watch[k], target, y[own], e[own])
                continue
            watch[k, _IDLE] += 1
            for i in range(at * parts, (at + 1) * parts):
                y[i] = e[i] = np.nan
            if not present:
                flag[at] = Flag.MISSING
            elif _has_gap(lines[k]):
                flag[at] = Flag.WARMING_UP
            else:
                flag[at] = Flag.RESET
                tally[k]["resets"] += 1
                clear(node)
        if len(history):
            for k in range(len(ring.weights)):
                _copy(history[n, k], ring.weights[k])


@compiled
def _admit(kept: Floats, values: Floats) -> bool:
    """Copy values, with NaN for any that is unusable, and say whether all were usable."""
    whole = True
    for i in range(len(values)):
        usable = abs(values[i]) < LARGEST_SAMPLE
        kept[i] = values[i] if usable else np.nan
        whole &= usable
    return whole


@compiled
def _has_gap(line: Floats) -> bool:
    gap = False
    for value in line:
        gap |= np.isnan(value)
    return gap


@compiled
def _copy(estimate: Floats, weights: Floats) -> None:
    for row in range(weights.shape[0]):
        for i in range(weights.shape[1]):
            estimate[row, i] = weights[row, i]


@compiled
def _score(tally: Any, watch: Floats, d: Floats, y: Floats, e: Floats) -> None:
    rate = 1.0 / min(tally["scored"] + 1, RECENT_SAMPLES)
    squared_error = squared_signal = 0.0
    for i in range(len(d)):
        e[i] = d[i] - y[i]
        deviation = flush(d[i] - watch[_MEAN + i])
        watch[_MEAN + i] += rate * deviation
        squared_error += e[i] ** 2
        squared_signal += deviation**2
    watch[_IDLE] = 0
    score(tally, squared_error, squared_signal)
