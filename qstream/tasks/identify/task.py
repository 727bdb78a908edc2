"""The `identify` task, for a whole network or for one node that is a process of its own."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from qstream.filters import Filter
from qstream.tasks.identify import loop
from qstream.tasks.identify.deviation import Truth, predicted_msd, wiener
from qstream.tasks.identify.loop import NetworkConstants
from qstream.toolkit import (
    DEVIATION_GAUGES,
    NUMBERS,
    TRUTH,
    Array,
    Column,
    Columns,
    Curve,
    Floats,
    Frame,
    Gauge,
    InputError,
    Line,
    NetworkChoice,
    Panel,
    RefusalError,
    Stream,
    Summary,
    Task,
    as_quaternions,
    column,
    delayed,
    for_numbers,
    read_field,
    recent,
    wiener_gauges,
)

DEFAULT_TAPS = 4
SILENT_ROUNDS = 100
"""A node's gauges go once it has been passed over this many times in a row."""
_UNSAVED = ("filter", "estimates", "recent")
_MOST_PLOTTED = 8
_PARTS = {1: ("",), 2: ("Re ", "Im "), 4: ("Re ", "i ", "j ", "k ")}
Variance = Annotated[float, Field(ge=0, lt=1e100)]


class NetworkShape(NamedTuple):
    """A stream's layout."""

    node_axis: tuple[int, ...]
    """Empty for a single node that is sent without one."""
    tap_axis: tuple[int, ...]
    """Empty for a series."""
    parts: int

    @property
    def nodes(self) -> int:
        return sum(self.node_axis) or 1

    @property
    def sent(self) -> int:
        """The taps that each sample brings."""
        return sum(self.tap_axis) or 1


class Identify(Task):
    """Learns a system from its input and its response, at one node or on a network."""

    roles: ClassVar[str] = "network"
    gauges: ClassVar[dict[str, str]] = DEVIATION_GAUGES | {
        "msd_predicted": "The MSD at which theory expects a node to settle."
    }

    input: str = "x"
    """The field of inputs: series (n, nodes), or regressors (n, nodes, taps)."""
    reference: str = "d"
    """The field of responses, (n, nodes). One node needs no axis of nodes."""
    filter: NetworkChoice = NetworkChoice(type="incaapa")
    """Any filter, with the keys of a network. incAAPA has 4 taps unless told."""
    noise_variance: Variance | Annotated[tuple[Variance, ...], Field(min_length=1)] | None = None
    """The noise in the responses: one value, or one for each node. With it, the MSD is predicted
    too."""
    weights: bool = False
    """Whether the results also have the weights, `h` and `g`."""

    run = staticmethod(loop.run)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.input == self.reference:
            raise ValueError("'input' and 'reference' must be two fields")
        if self.ring and not self._noise_fits(len(self.ring)):
            raise ValueError(f"noise_variance must be one value, or {len(self.ring)} for this ring")
        if self.ring:
            self.filter.build(taps=1, nodes=len(self.ring))
        return self

    @property
    def input_fields(self) -> tuple[str, ...]:
        return self.input, self.reference

    @property
    def output_fields(self) -> tuple[str, ...]:
        weights = "hg"[: self.filter.kind.model.forms] if self.weights else ""
        return "error", "output", *weights, "flag"

    def example(self) -> Frame:
        number = (4,) if self.filter.kind.model.parts == 4 else ()
        nodes = len(self.ring) or max(np.size(self.noise_variance or 1), self.filter.example_nodes)
        samples = np.ones((1, nodes, *number))
        return Frame("", dict.fromkeys(self.input_fields, samples), dt=1.0)

    def layout(self, frame: Frame) -> NetworkShape:
        x, d = read_field(frame, self.input), read_field(frame, self.reference)
        parts, inputs, nodes = self.filter.kind.model.parts, x.shape[1:], d.shape[1:]
        if "c" in (x.dtype.kind, d.dtype.kind):
            if for_numbers(self.filter, 2) is None:
                detail = f"{self.filter.type} takes {NUMBERS[parts]}, got complex samples"
                raise RefusalError("field", detail)
            parts = 2
        numbers = parts < 4 or {inputs[-1:], nodes[-1:]} <= {(3,), (4,)}
        if parts == 4:
            inputs, nodes = inputs[:-1], nodes[:-1]
        taps = inputs[len(nodes) :]
        if not numbers or max(len(nodes), len(taps)) > 1 or inputs != nodes + taps or 0 in inputs:
            raise RefusalError(
                "shape",
                f"expected {self.input!r} as (n, nodes) or (n, nodes, taps) and "
                f"{self.reference!r} as (n, nodes){', each with a last axis of 4' * (parts == 4)}, "
                f"got {x.shape} and {d.shape}",
            )
        shape = NetworkShape(nodes, taps, parts)
        if taps and self.filter.taps not in (None, shape.sent):
            raise RefusalError("shape", f"expected {self.filter.taps} taps, got {shape.sent}")
        if not self._noise_fits(shape.nodes):
            raise RefusalError("shape", f"noise_variance is not for the {shape.nodes} nodes sent")
        try:
            self.build(shape)
        except InputError as error:  # The graph or the steps are for another count of nodes.
            raise RefusalError("shape", f"with {shape.nodes} nodes sent, {error}") from None
        return shape

    def build(self, layout: NetworkShape) -> Filter:
        """The filter of such streams."""
        taps = sum(layout.tap_axis) or self.filter.taps or DEFAULT_TAPS
        choice = for_numbers(self.filter, layout.parts) or self.filter
        return choice.build(nodes=layout.nodes, taps=taps)

    def columns(self, layout: NetworkShape) -> Columns:
        ring, each = self.build(layout), column(layout.node_axis, layout.parts)
        x = column(layout.node_axis + layout.tap_axis, layout.parts)
        sets, others = () if ring.cooperation == "ring" else (ring.nodes,), ring.model.forms - 1
        h = column((*sets, ring.taps * self.weights), layout.parts)
        forms = () if others == 1 else (others,)
        g = column((*sets, *forms, ring.taps * self.weights), layout.parts)
        outputs = {"error": each, "output": each, "h": h, "g": g}
        outputs["flag"] = Column(layout.node_axis, int)
        return Columns({self.input: x, self.reference: each}, outputs, layout.nodes)

    def prepare(self, layout: NetworkShape, fields: dict[str, Array]) -> dict[str, Array]:
        if layout.parts < 4:
            return fields
        return {name: as_quaternions(fields[name]) for name in self.input_fields}

    def constants(self, layout: NetworkShape) -> loop.NetworkConstants:
        ring = self.build(layout)
        tap = ring.shape[0], ring.columns // ring.taps
        shares = ring.model.to_weights(np.eye(tap[0] * tap[1]).reshape(*tap, *tap))[..., 0, :]
        sets = 1 if ring.cooperation == "ring" else ring.nodes
        return loop.NetworkConstants(
            ring.constants(), shares.copy(), sets, np.zeros((0, *ring.shape))
        )

    def state_bytes(self, layout: NetworkShape) -> int:
        ring = self.build(layout)
        window = (layout.sent + 1) * layout.parts * (recent.WINDOW + ring.taps)
        return ring.state_bytes + 8 * ring.nodes * (window + (ring.shape[0] + 1) * ring.inputs + 8)

    def start(self, layout: NetworkShape) -> loop.NetworkState:
        ring, nodes = self.build(layout), layout.nodes
        return loop.NetworkState(
            ring.start(),
            lines=np.zeros((nodes, ring.inputs)),
            means=np.zeros((nodes, layout.parts)),
            idle=np.full(nodes, float(SILENT_ROUNDS)),
            estimates=np.zeros((nodes, *ring.shape)),
            recent=recent.start(nodes * (layout.sent + 1) * layout.parts, ring.taps - layout.sent),
        )

    def learned(self, stream: Stream) -> Filter:
        """A stream's filter, on its live arrays."""
        return self.build(stream.layout).on(stream.state.filter)

    def meaning(self, layout: NetworkShape) -> dict[str, Any]:
        return {"fields": list(self.input_fields), "model": self.build(layout).model.name}

    def save(self, stream: Stream) -> dict[str, Array]:
        own = super().save(stream).items()
        saved = {name: values for name, values in own if not name.startswith(_UNSAVED)}
        return saved | self.learned(stream).save("filter.")

    def load(self, stream: Stream, saved: Mapping[str, Array], meaning: dict[str, Any]) -> None:
        own = {name: values for name, values in saved.items() if not name.startswith("filter.")}
        super().load(stream, own, meaning)
        self.learned(stream).load(saved, "filter.")
        stream.state.estimates[...] = stream.state.filter.weights

    def read_gauges(self, stream: Stream) -> Iterator[Gauge]:
        if stream.truth and (truth := Truth.read(stream.truth, ring := self.build(stream.layout))):
            msd = truth.msd(ring, _estimates(stream))
            for node, label in _active(stream):
                if np.isfinite(msd[node]):
                    yield Gauge("msd", float(msd[node]), label, TRUTH)

    def read_slow_gauges(self, stream: Stream) -> Iterator[Gauge]:
        ring, rows = self.build(stream.layout), recent.ordered(stream.state.recent)
        if len(rows) < ring.taps:
            return
        samples = rows.reshape(len(rows), ring.nodes, -1, ring.model.parts)
        x, d = delayed(samples[:, :, 1:], ring.taps), samples[:, :, 0]
        truth = Truth.read(stream.truth, ring)
        deviations = [] if truth else list(wiener(ring, _estimates(stream), x, d))
        # Theory knows nothing of a system that the filter can't express.
        chosen = self.noise_variance
        noise = stream.truth.get("noise_variance") if chosen is None else chosen
        predicted = predicted_msd(ring, x, None if truth and truth.unmodelled else noise)
        for node, label in _active(stream):
            if deviations:
                yield from wiener_gauges(deviations[node], label)
            if np.isfinite(predicted[node]):
                yield Gauge("msd_predicted", float(predicted[node]), label)

    def view(self, layout: NetworkShape) -> Iterator[Panel]:
        lines = Line("|Error|", "error"), Line("|Output|", "output")
        yield Panel("Error and output", "", lines, power=True)
        if layout.nodes > 1:
            nodes, size = range(min(layout.nodes, _MOST_PLOTTED)), layout.parts
            floats = {f"Node {k}": range(k * size, (k + 1) * size) for k in nodes}
            errors = (Line(label, "error", each, live=False) for label, each in floats.items())
            yield Panel("Error of each node", "", tuple(errors), power=True)

    def summary(self) -> Summary:
        return WeightsSummary(self)

    def _noise_fits(self, nodes: int) -> bool:
        return not isinstance(self.noise_variance, tuple) or len(self.noise_variance) in (1, nodes)


class WeightsSummary(Summary):
    def __init__(self, task: Identify) -> None:
        self._task = task

    def curves(self, stream: Stream) -> Iterator[Curve]:
        """The nodes' mean weights. A widely linear filter's first two forms are h and g."""
        built, mean = self._task.build(stream.layout), stream.state.filter.weights.mean(axis=0)
        lines = {
            part + form: values
            for form, taps in zip(
                "hg", built.model.to_weights(mean[:, : built.columns]), strict=False
            )
            for part, values in zip(_PARTS[taps.shape[1]], taps.T, strict=True)
        }
        yield Curve("Weights", "Tap", "", np.arange(built.taps, dtype=float), lines)


def _estimates(stream: Stream) -> Floats:
    """Each node's weights after its part in the last round."""
    own: Floats = stream.state.filter.weights
    return own if len(own) > 1 else stream.state.estimates


def _active(stream: Stream) -> Iterator[tuple[int, int | None]]:
    """Each node that has learned lately, and its label."""
    idle = stream.state.idle
    for node in np.flatnonzero(idle < SILENT_ROUNDS).tolist():
        yield node, node if len(idle) > 1 else None


class RingNode(Identify):
    """An `identify` stage on one node's stream, whose weights its driver hands round the ring."""

    _shared: Floats = PrivateAttr()

    @classmethod
    def of(cls, whole: Identify, stream: str) -> Self:
        """The part of a ring's stage that takes this stream."""
        # The weights must have their size before this node has seen a sample.
        choice = whole.filter.with_defaults(taps=DEFAULT_TAPS)
        if isinstance(choice.mu, tuple):
            choice = choice.model_copy(update={"mu": choice.mu[whole.ring.index(stream)]})
        own = whole.model_dump(include={"task", "input", "reference", "weights", "rate", "alarms"})
        node = cls(**own, streams=(stream,), filter=choice)
        node._shared = np.zeros_like(choice.build(nodes=1).start().weights)
        return node

    @property
    def shared_weights(self) -> Floats:
        """The live array that each frame starts from and leaves, whatever a checkpoint held."""
        return self._shared

    def layout(self, frame: Frame) -> NetworkShape:
        shape, parts = super().layout(frame), self.filter.kind.model.parts
        if shape.parts != parts:
            detail = f"this ring's {self.filter.type} takes {NUMBERS[parts]}, got complex samples"
            raise RefusalError("field", detail)
        return shape

    def constants(self, layout: NetworkShape) -> NetworkConstants:
        return super().constants(layout)._replace(shared=self._shared)
