"""What every filter can do."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from qstream.arrays import Array, Floats, State
from qstream.errors import InputError, StateMismatchError
from qstream.filters import loop, models
from qstream.filters.blocks import BLOCK, run_samples
from qstream.filters.deviation import Deviation, deviation
from qstream.filters.level import LEVELS
from qstream.filters.models import Model
from qstream.filters.parameters import SIZES, Parameter, declared
from qstream.filters.rule import Rule, aligned_zeros, compile_rule, pack, places
from qstream.filters.steps import FilterConstants, FilterState

_NOTHING = np.empty(0)


class Result(NamedTuple):
    """What a filter gave for each sample, before it learned from that sample."""

    output: Array
    error: Array


class Filter:
    """An adaptive filter. A quaternion is a last axis of four floats, real part first."""

    taps: int
    outputs: int = 1
    nodes: int = 1
    frozen: bool = False

    model: ClassVar[Model] = models.REAL
    networked: ClassVar[bool] = False
    cooperative: ClassVar[bool] = True
    update: ClassVar[Callable[..., None]]
    _declared: ClassVar[dict[str, Parameter]]
    _leading: ClassVar[tuple[str, ...]] = ("taps",)
    __signature__: ClassVar[inspect.Signature]

    def __init_subclass__(cls) -> None:
        cls._declared = declared(cls)
        own = [name for name in cls._declared if name not in (*SIZES, "frozen", *cls._leading)]
        last = ["outputs"] if cls.model.parts == 1 and not cls.networked else []
        argument = inspect.Parameter
        defaults = {name: each.default for name, each in cls._declared.items()} | {"weights": None}
        kinds = dict.fromkeys([*cls._leading, *own], argument.POSITIONAL_OR_KEYWORD)
        kinds |= dict.fromkeys([*last, "weights"], argument.KEYWORD_ONLY)  # type: ignore[arg-type]
        arguments = [argument(name, kind, default=defaults[name]) for name, kind in kinds.items()]
        cls.__signature__ = inspect.Signature(arguments, __validate_parameters__=False)

    def __init__(self, *values: Any, **keywords: Any) -> None:
        if not hasattr(self, "update"):
            raise TypeError(f"{type(self).__name__} must define update(self, w, x, e)")
        hidden = {name: keywords.pop(name) for name in ("outputs", "nodes") if name in keywords}
        try:
            shown = {name: value for name, value in hidden.items() if name in self.keywords()}
            given = self.__signature__.bind(*values, **keywords, **shown).arguments | hidden
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{self.__signature__}: {error}") from None
        for name, parameter in self._declared.items():
            vars(self)[name] = parameter.accept(name, given.get(name, parameter.default))
        for name in SIZES:
            self.require(name, getattr(self, name) > 0, "be a positive integer")
        self.require("outputs", self.model.parts == 1 or self.outputs == 1, "be 1 unless x is real")
        self.check()
        if given.get("weights") is not None:
            self.weights = given["weights"]

    def check(self) -> None:
        """Refuse parameters that the rule can't work with, by calling `require`."""

    def require(self, name: str, holds: bool, constraint: str) -> None:
        """Raise an `InputError` that names a parameter, unless its constraint holds."""
        if not holds:
            raise InputError(f"{name} must {constraint}, got {getattr(self, name)!r}")

    def memory(self) -> Mapping[str, int | tuple[int, ...]]:
        """The name and shape of each array that the rule keeps between samples, from zeros."""
        return {}

    def scratch(self) -> Mapping[str, int | tuple[int, ...]]:
        """Likewise for arrays that the rule needs only within one update."""
        return {}

    @classmethod
    def keywords(cls) -> tuple[str, ...]:
        """The names of the parameters that this filter takes."""
        return tuple(name for name in cls.__signature__.parameters if name != "weights")

    @property
    def inputs(self) -> int:
        """Floats in a regressor."""
        return self.taps * self.model.parts

    @property
    def targets(self) -> int:
        """Floats in a target."""
        return self.outputs * self.model.parts

    @property
    def shape(self) -> tuple[int, int]:
        """That of the w which `update` gets."""
        return self.targets, self.inputs if self.model.complete else self.taps * self.model.forms

    @property
    def scale_free(self) -> bool:
        """Whether the rule has a `delta` that is left to follow the input's power."""
        return getattr(self, "delta", 0.0) is None

    def run(self, x: ArrayLike, d: ArrayLike) -> Result:
        """Learn to give `d` from `x`, going on from where the last call stopped."""
        x, d = self._samples(x, d)
        output, error = np.empty_like(d), np.empty_like(d)
        if len(d):
            flat = (each.reshape(-1).view(np.float64) for each in (x, d, output, error))
            own = *self._constants, *self._state, self._lines, self._tape
            run_samples(*own, *flat, 1.0, 0, _NOTHING, _NOTHING)
        return Result(output, error)

    def reset(self) -> None:
        """Forget all that was seen."""
        for values in self.state.values():
            values.fill(0.0)

    def copy(self) -> Self:
        """An independent filter in the same state."""
        return copy.copy(self)

    @property
    def state(self) -> State:
        """All that the next output depends on. Writing into these arrays restores the filter."""
        return {**self._state._asdict(), "line": self._lines}

    @property
    def weights(self) -> Array:
        """A read-only copy of the weights, tap 0 first. Assign to it to set them.

        Nodes that don't cooperate, several outputs, and several forms of x each add a first axis.
        """
        w = self._state.weights
        weights = self.to_weights(w[0] if self.cooperative else w)
        weights.flags.writeable = False
        return weights

    @weights.setter
    def weights(self, weights: ArrayLike) -> None:
        self._state.weights[...] = self.from_weights(weights)

    def msd(self, weights: ArrayLike) -> float:
        """The squared distance from other weights; its mean over nodes that don't cooperate."""
        w = self._state.weights
        squares = np.square(w - self.from_weights(weights)).sum()
        return float(squares / len(w) / self.model.redundancy)

    def deviation(self, x: Array, d: Array) -> Deviation:
        """How far the weights are from the best for regressors x and targets d."""
        x = np.ascontiguousarray(x).view(np.float64).reshape(-1, self.inputs)
        d = np.ascontiguousarray(d).view(np.float64).reshape(-1, self.targets)
        return deviation(self.model, self._state.weights, x, d)

    def to_weights(self, w: Floats) -> Array:
        """The rule's w, with any leading axes, in the shape of `weights`."""
        floats = np.ascontiguousarray(self.model.to_weights(w))
        return floats.view(self._dtype).reshape(*w.shape[:-2], *self._weights_shape)

    def from_weights(self, given: ArrayLike) -> Floats:
        """Weights as the rule's w."""
        weights, shape = self._numbers("weights", given), self._weights_shape
        whole = shape if self.cooperative else (self.nodes, *shape)
        if weights.shape not in (shape, whole):
            raise InputError(f"weights must have the shape {whole}, got {weights.shape}")
        if not np.isfinite(weights).all():
            raise InputError("weights must be finite")
        nodes = weights.shape[: -len(shape)]
        floats = weights.view(np.float64).reshape(*nodes, -1, self.taps, self.model.parts)
        return self.model.from_weights(floats)

    def start(self) -> FilterState:
        """The state of a stream that has learned nothing."""
        return FilterState(*(aligned_zeros(*shape) for shape in self._state_shapes))

    @property
    def state_bytes(self) -> int:
        """The memory that `start` takes, with the scratch."""
        shapes = *self._state_shapes, *_shapes(self.scratch()).values()
        return 8 * sum(map(math.prod, shapes))

    def constants(self) -> FilterConstants:
        """The rule and its parameters, as `qstream.filters.steps` takes them."""
        memory, scratch = _shapes(self.memory()), _shapes(self.scratch())
        own = {name: each.kind for name, each in self._declared.items()}
        axes = (tuple((name, len(s)) for name, s in each.items()) for each in (memory, scratch))
        rule = Rule(type(self).update, self.model.planes, tuple(own.items()), *axes)
        header: dict[int, float] = {
            loop.ROWS: self.shape[0],
            loop.COLUMNS: self.shape[1],
            loop.FORMS: 1 if self.model.complete else self.model.forms,
            loop.SHARED: self.cooperative,
            loop.REDUNDANCY: self.model.redundancy,
            loop.FROZEN: self.frozen,
            loop.SCALE_FREE: self.scale_free,
        }
        values = [math.nan if (value := getattr(self, name)) is None else value for name in own]
        return compile_rule(rule).address, pack(header, values, memory, scratch, rule.planes)

    def on(self, state: FilterState) -> Self:
        """A filter with these parameters that works on the given arrays, in place."""
        other = object.__new__(type(self))
        vars(other).update({name: getattr(self, name) for name in self._declared}, _state=state)
        return other

    def save(self, prefix: str = "") -> State:
        """What was learned, by name. The arrays may be live."""
        saved = {"weights": self.weights, **self._levels(), **self._memories()}
        if self.model.redundancy > 1:  # The way to `weights` and back rounds.
            saved["real_form"] = self._state.weights
        return {prefix + name: values for name, values in saved.items()}

    def load(self, saved: Mapping[str, Array], prefix: str = "") -> None:
        """Go on from what `save` gave, under any parameters and any rule on the same model."""
        weights, shape = saved[prefix + "weights"], self.weights.shape
        if weights.shape != shape or weights.dtype.kind != self._dtype.kind:
            was = f"{weights.dtype} {weights.shape}"
            raise StateMismatchError(f"the weights were {was}, and are {self._dtype} {shape}")
        w, memory = self._state
        memory.fill(0.0)
        exact = saved.get(prefix + "real_form", _NOTHING)
        w[...] = exact if exact.shape == w.shape else 0.0
        if not np.array_equal(self.weights, weights):
            # A filter that had diverged starts again.
            self.weights = weights if np.isfinite(weights).all() else np.zeros_like(weights)
        for group in (self._levels(), self._memories()):
            found = [saved.get(prefix + name, _NOTHING) for name in group]
            if all(a.shape == b.shape for a, b in zip(found, group.values(), strict=True)):
                for values, live in zip(found, group.values(), strict=True):
                    live[...] = values

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weights":
            return super().__setattr__(name, value)
        if name in SIZES or name not in self._declared:
            raise AttributeError(f"{name} can't be set")
        trial = self.on(FilterState(_NOTHING, _NOTHING))
        vars(trial)[name] = self._declared[name].accept(name, value)
        trial.check()
        vars(self)[name] = getattr(trial, name)
        vars(self).pop("_constants", None)
        return None

    def __getstate__(self) -> dict[str, Any]:
        parameters = {name: getattr(self, name) for name in self._declared}
        return {"format": 2, "parameters": parameters, "saved": self.save(), "line": self._lines}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        vars(self).update(pickled["parameters"])
        self.load(pickled["saved"])
        self._lines[...] = pickled["line"]

    def __repr__(self) -> str:
        listed = (f"{name}={getattr(self, name)!r}" for name in self.keywords())
        return f"{type(self).__name__}({', '.join(listed)})"

    @cached_property
    def _state(self) -> FilterState:
        return self.start()

    @cached_property
    def _constants(self) -> FilterConstants:
        return self.constants()

    @cached_property
    def _lines(self) -> Floats:
        return np.zeros((self.nodes, self.inputs))

    @cached_property
    def _tape(self) -> Floats:
        columns = self.shape[1]
        return np.zeros((self.nodes, self.model.planes, columns + BLOCK * columns // self.taps))

    @property
    def _state_shapes(self) -> tuple[tuple[int, ...], ...]:
        size = places(_shapes(self.memory()), len(LEVELS))[1]
        return (1 if self.cooperative else self.nodes, *self.shape), (self.nodes, size)

    def _levels(self) -> State:
        memory = self._state.memory
        return {name: memory[:, k] for k, name in enumerate(LEVELS)} if self.scale_free else {}

    def _memories(self) -> State:
        """Views of the rule's arrays, named after the class that wrote the rule."""
        rule = next(kind for kind in type(self).__mro__ if "update" in vars(kind)).__name__.lower()
        shapes, memory = _shapes(self.memory()), self._state.memory
        return {
            f"{rule}.{name}": memory[:, place].reshape(len(memory), *shapes[name])
            for name, place in places(shapes, len(LEVELS))[0].items()
        }

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(np.complex128 if self.model.parts == 2 else np.float64)

    @property
    def _part_axis(self) -> tuple[int, ...]:
        return (4,) if self.model.parts == 4 else ()

    @property
    def _weights_shape(self) -> tuple[int, ...]:
        rows = self.outputs * self.model.forms
        return (*((rows,) if rows > 1 else ()), self.taps, *self._part_axis)

    def _samples(self, x: ArrayLike, d: ArrayLike) -> tuple[Array, Array]:
        x, d = self._numbers("x", x), self._numbers("d", d)
        nodes = (self.nodes,) if self.networked or self.nodes > 1 else ()
        series = (*nodes, *self._part_axis)
        _require_shape("x", x, series, (*nodes, self.taps, *self._part_axis))
        if self.outputs > 1:
            _require_shape("d", d, (*nodes, self.outputs))
        else:
            _require_shape("d", d, series, *(() if series else [(1,)]))
        if len(x) != len(d):
            raise InputError(f"x and d must be equally long, got {len(x)} and {len(d)} samples")
        return x, d

    def _numbers(self, name: str, given: ArrayLike) -> Array:
        """Any array-like as the one kind of array that the kernel is compiled for."""
        try:
            if isinstance(given, np.ma.MaskedArray):
                given = np.ma.filled(given.astype(np.result_type(given, np.float64)), np.nan)
            values = np.asarray(given)
            if values.dtype.kind not in ("biufcO" if self.model.parts == 2 else "biufO"):
                raise TypeError(f"got {values.dtype}")
            values = np.asarray(values, self._dtype, order="C")
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must hold {self.model.numbers}: {error}") from None
        return values if values.flags.carray else values.copy()


def _shapes(given: Mapping[str, int | tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(np.ravel(shape).tolist()) or (1,) for name, shape in given.items()}


def _require_shape(name: str, values: Array, *samples: tuple[int, ...]) -> None:
    if values.ndim == 0 or values.shape[1:] not in samples:
        shapes = " or ".join(str(("n", *sample)).replace("'", "") for sample in samples)
        raise InputError(f"{name} must have the shape {shapes}, got {values.shape}")
