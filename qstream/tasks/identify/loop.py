"""The compiled loop: at each time, each node takes its sample in turn."""

from typing import Any, NamedTuple

import numpy as np

from qstream.toolkit import (
    LARGEST_SAMPLE,
    RECENT_SAMPLES,
    FilterConstants,
    FilterState,
    Flag,
    Floats,
    Segment,
    adapt,
    clear,
    compiled,
    flush,
    push,
    recent,
    score,
    take_holds,
)

_MISSING, _WARMING_UP, _RESET = int(Flag.MISSING), int(Flag.WARMING_UP), int(Flag.RESET)


class NetworkConstants(NamedTuple):
    filter: FilterConstants
    to_weights: Floats
    """[row of w, column within a tap, form of x, part]: each float's share in h and g."""
    sets: int
    """Of h and g: one for a ring, and else one for each node."""
    shared: Floats
    """Weights that each segment starts from and leaves behind; usually empty."""


class NetworkState(NamedTuple):
    """Each array but the first and last has an axis of nodes."""

    filter: FilterState
    lines: Floats
    """The regressors. NaN stands for a sample that is missing."""
    means: Floats
    """Of the references."""
    idle: Floats
    """The rounds since a node last learned."""
    estimates: Floats
    """Weights that a ring shares, as each node last passed them on."""
    recent: Floats
    """A row holds each node's reference, then its input."""


@compiled
def run(constants: NetworkConstants, state: NetworkState, segment: Segment) -> None:
    (x, d), (e, y, h, g) = segment.inputs, segment.outputs
    rule, weights, lines = constants.filter, state.filter.weights, state.lines
    nodes, parts = state.means.shape
    sent = x.shape[1] // nodes
    if segment.gap and segment.counters[0]["given"]:
        lines.fill(np.nan)
        recent.skip(state.recent, segment.gap)
    if len(constants.shared):
        _copy(weights[0], constants.shared[0])
    for n in range(len(x)):
        row = state.recent[recent.next_row(state.recent)]
        for k in range(nodes):
            counters, own, at = segment.counters[k], k * parts, k * (parts + sent)
            target, sample = row[at : at + parts], row[at + parts : at + parts + sent]
            output, error = y[n, own : own + parts], e[n, own : own + parts]
            present = _admit(target, d[n], own) & _admit(sample, x[n], k * sent)
            push(lines[k], sample)
            if adapt(rule, state.filter, k, lines[k], target, output, 1.0):
                state.idle[k] = 0
                if len(weights) == 1:
                    _copy(state.estimates[k], weights[0])
                _score(counters, state.means[k], target, output, error)
                continue
            state.idle[k] += 1
            output.fill(np.nan)
            if not present:
                segment.flag[n, k] = _MISSING
                counters["missing"] += 1
            elif _has_gap(lines[k]):
                segment.flag[n, k] = _WARMING_UP
            else:
                segment.flag[n, k] = _RESET
                counters["resets"] += 1
                clear(rule, state.filter, k)
        if h.shape[1]:
            _write_weights(
                weights[len(weights) - constants.sets :], constants.to_weights, h[n], g[n]
            )
    for k in range(nodes):
        segment.counters[k]["held"] += take_holds(rule, state.filter, k)
    if len(constants.shared):
        _copy(constants.shared[0], weights[0])


@compiled
def _admit(kept: Floats, values: Floats, first: int) -> bool:
    """Copy values, with NaN for any that is unusable, and say whether all were usable."""
    whole = True
    for i in range(len(kept)):
        usable = abs(values[first + i]) < LARGEST_SAMPLE
        kept[i] = values[first + i] if usable else np.nan
        whole &= usable
    return whole


@compiled
def _has_gap(line: Floats) -> bool:
    gap = False
    for i in range(len(line)):
        gap |= np.isnan(line[i])
    return gap


@compiled
def _copy(to: Floats, weights: Floats) -> None:
    for row in range(weights.shape[0]):
        for i in range(weights.shape[1]):
            to[row, i] = weights[row, i]


@compiled
def _score(counters: Any, mean: Floats, d: Floats, y: Floats, e: Floats) -> None:
    rate = 1.0 / min(counters["scored"] + 1, RECENT_SAMPLES)
    squared_error = squared_signal = 0.0
    for i in range(len(d)):
        e[i] = d[i] - y[i]
        deviation = flush(d[i] - mean[i])
        mean[i] += rate * deviation
        squared_error += e[i] ** 2
        squared_signal += deviation**2
    score(counters, squared_error, squared_signal)


@compiled
def _write_weights(weights: Floats, shares: Floats, h: Floats, g: Floats) -> None:
    """h holds the weights of x, and g those of its other forms: (set, form, tap, part)."""
    rows, columns, forms, parts = shares.shape
    each = len(h) // len(weights)
    for node in range(len(weights)):
        for form in range(forms):
            first = each * (node * (forms - 1) + form - 1 if form else node)
            for i in range(each):
                tap, value = i // parts, 0.0
                for r in range(rows):
                    for c in range(columns):
                        value += shares[r, c, form, i % parts] * weights[node, r, tap * columns + c]
                (g if form else h)[first + i] = value
