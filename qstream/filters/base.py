"""A filter as parameters, sizes and state: all that a stage needs of it."""

import inspect
import logging
import math
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from qstream.arrays import Array, Floats, State
from qstream.compiler import is_plain
from qstream.errors import InputError, StateMismatchError
from qstream.filters import loop, models
from qstream.filters.deviation import Deviation, deviation
from qstream.filters.interpreted import Interpreter, interpreting_loop, plain_interpreting_loop
from qstream.filters.level import LEVELS
from qstream.filters.parameters import SIZES, Parameter, declared
from qstream.filters.rule import (
    GIVEN,
    Rule,
    Shapes,
    aligned_zeros,
    arguments,
    check_update,
    compile_rule,
    outline,
    pack,
    places,
    plain_rule,
)
from qstream.filters.samples import as_numbers
from qstream.filters.steps import FilterConstants, FilterState

log = logging.getLogger(__name__)

_ABSENT = np.empty(0)
_TRIED: set[tuple[Rule, Any]] = set()


class FilterBase:
    """The half of `Filter` that takes no samples."""

    taps: int
    outputs: int = 1
    nodes: int = 1
    frozen: bool = False

    model: ClassVar[models.Model] = models.REAL
    networked: ClassVar[bool] = False
    cooperative: ClassVar[bool] = True
    update: ClassVar[Callable[..., None]]
    _leading: ClassVar[tuple[str, ...]] = ("taps",)
    """The constructor's first arguments."""
    _declared: ClassVar[dict[str, Parameter]]
    __signature__: ClassVar[inspect.Signature]

    def __init_subclass__(cls) -> None:
        cls._declared = declared(cls)
        defaults = {name: each.default for name, each in cls._declared.items()} | {"weights": None}
        own = [name for name in cls._declared if name not in (*SIZES, "frozen", *cls._leading)]
        own.sort(key=lambda name: defaults[name] is not inspect.Parameter.empty)
        last = ["outputs", "weights"] if cls.model.parts == 1 and not cls.networked else ["weights"]
        new = inspect.Parameter
        cls.__signature__ = inspect.Signature(
            [new(n, new.POSITIONAL_OR_KEYWORD, default=defaults[n]) for n in (*cls._leading, *own)]
            + [new(name, new.KEYWORD_ONLY, default=defaults[name]) for name in last],
            __validate_parameters__=False,
        )

    def __init__(self, *values: Any, **keywords: Any) -> None:
        if not hasattr(self, "update"):
            raise TypeError(f"{type(self).__name__} must define update(self, w, x, e)")
        # Any filter takes these, though only some list them.
        unlisted = {"outputs", "nodes", "frozen"} - self.__signature__.parameters.keys()
        given = {name: keywords.pop(name) for name in unlisted & keywords.keys()}
        try:
            given |= self.__signature__.bind(*values, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{self.__signature__}: {error}") from None
        for name, parameter in self._declared.items():
            vars(self)[name] = parameter.accept(name, given.get(name, parameter.default))
        for name in SIZES:
            self.require(name, getattr(self, name) > 0, "be a positive integer")
        self.require("outputs", self.model.parts == 1 or self.outputs == 1, "be 1 unless x is real")
        self.check()
        check_update(type(self).update, tuple(self.memory()), *self.scratch())
        if given.get("weights") is not None:
            self.weights = given["weights"]

    def check(self) -> None:
        """Refuse parameters that the rule can't work with, by calling `require`."""

    def require(self, name: str, holds: bool, constraint: str) -> None:
        """Raise the `InputError` "`name` must `constraint`", unless that `holds`."""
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
        self._state.memory[:, LEVELS["onset"]] = 0.0  # How the last weights did is of no account.

    def msd(self, weights: ArrayLike) -> float:
        """The squared distance from other weights; its mean over nodes that don't cooperate."""
        w = self._state.weights
        squares = np.square(w - self.from_weights(weights)).sum()
        return float(squares / len(w) / self.model.redundancy)

    def deviation(self, x: ArrayLike, d: ArrayLike) -> Deviation:
        """How far the weights are from the best for some samples, where the truth is unknown.

        Parameters
        ----------
        x, d
            Regressors and their targets, as the filter's numbers or as the floats of those. A
            sample that is not finite is left out, and with none left the result is NaN.
        """
        x, d = (np.ascontiguousarray(v, complex if np.iscomplexobj(v) else float) for v in (x, d))
        x, d = x.view(np.float64), d.view(np.float64)
        if x.size % self.inputs or x.size // self.inputs * self.targets != d.size:
            wanted = f"a regressor of {self.taps} taps for each target"
            raise InputError(f"x must have {wanted}, got the shapes {x.shape} and {d.shape}")
        rows = x.reshape(-1, self.inputs), d.reshape(-1, self.targets)
        return deviation(self.model, self._state.weights, *rows)

    def to_weights(self, w: Floats) -> Array:
        """The rule's w, with any leading axes, in the shape of `weights`."""
        floats = np.ascontiguousarray(self.model.to_weights(w))
        return floats.view(self.model.dtype).reshape(*w.shape[:-2], *self._weights_shape)

    def from_weights(self, given: ArrayLike) -> Floats:
        """Weights as the rule's w."""
        weights, shape = as_numbers(self.model, "weights", given), self._weights_shape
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
        return FilterState(*(aligned_zeros(*shape) for shape in self.state_shapes))

    @property
    def state_bytes(self) -> int:
        """The memory that `start` takes, with the scratch."""
        return 8 * sum(map(math.prod, (*self.state_shapes, *self._scratch.values())))

    def constants(self) -> FilterConstants:
        """The rule and its parameters, as `qstream.filters.steps` takes them.

        Those that are made for plain Python must never reach compiled code.
        """
        built_in = self._rule.update.__module__.startswith(f"{__package__}.")
        if not built_in and (key := (self._rule, self.state_shapes)) not in _TRIED:
            self._try_in_python()
            _TRIED.add(key)
        if is_plain():
            return (plain_rule(self._rule), self._pack()) if built_in else self._plain()
        if isinstance(function := compile_rule(self._rule), str):
            return self._interpreted(_stage_interpreter((type(self), *self._parameters.items())))
        return function.address, self._pack()

    def on(self, state: FilterState) -> Self:
        """A filter with these parameters that works on the given arrays, in place."""
        other = self._with()
        vars(other)["_state"] = state
        return other

    def save(self, prefix: str = "") -> State:
        """What was learned, by name. The arrays may be live."""
        saved = {"weights": self.weights}
        for group in self._memory_groups():
            saved |= group
        if self.model.redundancy > 1:  # The way to `weights` and back would round.
            saved["real_form"] = self._state.weights
        return {prefix + name: values for name, values in saved.items()}

    def load(self, saved: Mapping[str, Array], prefix: str = "") -> None:
        """Go on from what `save` gave, under any parameters and any rule on the same model."""
        weights, shape, dtype = saved[prefix + "weights"], self.weights.shape, self.model.dtype
        if weights.shape != shape or weights.dtype.kind != dtype.kind:
            was = f"{weights.dtype} {weights.shape}"
            raise StateMismatchError(f"the weights were {was}, and are {dtype} {shape}")
        w, exact = self._state.weights, saved.get(prefix + "real_form", _ABSENT)
        w[...] = exact if exact.shape == w.shape else 0.0
        if not np.array_equal(self.weights, weights):  # Weights that had diverged start again.
            self.weights = weights if np.isfinite(weights).all() else np.zeros_like(weights)
        self._state.memory.fill(0.0)
        for group in self._memory_groups():
            found = [saved.get(prefix + name, _ABSENT) for name in group]
            if all(a.shape == b.shape for a, b in zip(found, group.values(), strict=True)):
                for values, live in zip(found, group.values(), strict=True):
                    live[...] = values

    def __repr__(self) -> str:
        names = dict.fromkeys([*self.keywords(), *(["nodes"] if self.nodes > 1 else [])])
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in names)})"

    def _with(self, **changes: Any) -> Self:
        """A filter that has learned nothing, with these parameters but for the changes."""
        other = object.__new__(type(self))
        vars(other).update(self._parameters, **changes)
        return other

    @property
    def _parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._declared}

    @property
    def _numbers(self) -> dict[str, Any]:
        """The parameters as compiled code sees them."""
        return {name: math.nan if v is None else v for name, v in self._parameters.items()}

    @property
    def _scale_free(self) -> bool:
        return getattr(self, "delta", 0.0) is None

    @cached_property
    def _state(self) -> FilterState:
        return self.start()

    @cached_property
    def _memory(self) -> Shapes:
        return _as_shapes(self.memory())

    @cached_property
    def _scratch(self) -> Shapes:
        return _as_shapes(self.scratch())

    @cached_property
    def _rule(self) -> Rule:
        normalised = "delta" in self._declared and self._declared["delta"].optional
        kinds = tuple((name, each.kind) for name, each in self._declared.items())
        arrays = outline(self._memory), outline(self._scratch)
        return Rule(type(self).update, self.model.planes, normalised, kinds, *arrays)

    @property
    def state_shapes(self) -> tuple[tuple[int, ...], ...]:
        """Those of the weights and the memory that `start` gives."""
        sets = 1 if self.cooperative else self.nodes
        return (sets, *self.shape), (self.nodes, places(self._memory)[1])

    @property
    def _weights_shape(self) -> tuple[int, ...]:
        rows = self.outputs * self.model.forms
        return (*((rows,) if rows > 1 else ()), self.taps, *self.model.number_shape)

    def _pack(self, owner: int = 0) -> Floats:
        header = {
            loop.ROWS: self.shape[0],
            loop.COLUMNS: self.shape[1],
            loop.FORMS: 1 if self.model.complete else self.model.forms,
            loop.WEIGHTS_APART: 0 if self.cooperative else math.prod(self.shape),
            loop.REDUNDANCY: 0 if self.frozen else self.model.redundancy,
            loop.SCALE_FREE: self._scale_free,
            loop.OWNER: owner,
        }
        values = list(self._numbers.values())
        return pack(header, values, self._memory, self._scratch, self.model.planes)

    def _interpreted(self, interpreter: Interpreter) -> FilterConstants:
        """The constants of a rule that Numba can't compile."""
        rule, numbers = self._rule, self._pack(id(interpreter))
        _warn(rule.update.__qualname__, compile_rule(rule))
        return interpreting_loop(rule.planes, rule.normalised, rule.takes).address, numbers

    def _plain(self) -> FilterConstants:
        """The constants of a user's rule as plain Python, whether or not Numba can compile it."""
        rule, interpreter = self._rule, _stage_interpreter((type(self), *self._numbers.items()))
        address = plain_interpreting_loop(rule.planes, rule.normalised, rule.takes)
        return address, self._pack(id(interpreter))

    def _memory_views(self, rows: Floats) -> State:
        """The rule's arrays within one node's memory, or within each one's."""
        return {
            name: rows[..., place].reshape(*rows.shape[:-1], *self._memory[name])
            for name, place in places(self._memory)[0].items()
        }

    def _memory_groups(self) -> list[State]:
        """Views of the memory under their saved names, in groups that make sense only whole."""
        memory = self._state.memory
        rule = next(kind for kind in type(self).__mro__ if "update" in vars(kind)).__name__.lower()
        own = {f"{rule}.{name}": values for name, values in self._memory_views(memory).items()}
        levels = LEVELS if self._scale_free else {}
        return [own, *({name: memory[:, place]} for name, place in levels.items())]

    def _update_in_python(self, memory: Floats, w: Floats, x: Any, e: Floats, *given: Any) -> None:
        known = dict(zip(GIVEN, given, strict=True)) | self._memory_views(memory)
        known |= {name: np.zeros(shape) for name, shape in self._scratch.items()}
        update = self._rule.update
        if update(self, w, x, e, *(known[name] for name in arguments(update))) is not None:
            raise TypeError(f"{update.__qualname__} must change w in place, and return nothing")

    def _try_in_python(self) -> None:
        """Make one update where a wrong index raises an error: compiled code doesn't check."""
        (w, memory), planes = self.start(), self.model.planes
        x, e = np.ones((planes, self.shape[1])), np.ones(self.targets)
        trial = self._with(**self._numbers)
        given = e.copy(), np.float64(x.size), x.size if self._scale_free else math.nan, 1.0
        with np.errstate(all="ignore"):
            trial._update_in_python(memory[0], w[0], tuple(x) if planes > 1 else x[0], e, *given)


@cache
def _stage_interpreter(key: tuple[Any, ...]) -> Interpreter:
    """It serves all of a stage's streams, so an exception must cost only the one at hand."""
    kind, *parameters = key
    rule = object.__new__(kind)
    vars(rule).update(parameters)

    def update(memory: Floats, w: Floats, *given: Any) -> None:
        try:
            rule._update_in_python(memory, w, *given)
        except Exception:
            log.exception("%s.update failed, and the filter starts again", kind.__name__)
            w.fill(math.nan)  # To the task, it has diverged.

    return Interpreter(update)


@cache
def _warn(name: str, objection: str) -> None:
    log.warning("%s runs in Python, which is slow, as Numba can't compile it: %s", name, objection)


def _as_shapes(given: Mapping[str, int | tuple[int, ...]]) -> Shapes:
    return {name: shape if isinstance(shape, tuple) else (shape,) for name, shape in given.items()}
