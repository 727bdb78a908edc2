"""`Filter`: the class that every rule extends."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from qstream.core.arrays import Array, Floats, State
from qstream.core.errors import InputError, StateMismatchError
from qstream.core.native import LANES
from qstream.filters import loading, models
from qstream.filters.deviation import Deviation, deviation
from qstream.filters.driver import Driver, Result
from qstream.filters.layout import HELD, FilterConstants, FilterState, Layout
from qstream.filters.parameters import SIZES, Parameter, declared, signature
from qstream.filters.rule import PADDED, check_update
from qstream.filters.samples import SampleShapes, as_numbers, in_form_of, require_shape
from qstream.filters.topology import Topology
from qstream.migration.filters import convert_pickle

_PICKLE_FORMAT = 3
_FIXED = (*SIZES, "cooperation")
_ABSENT = np.empty(0)


class Filter:
    """An adaptive filter, y = Σ w x. To make a rule of your own, extend it and write `update`.

    Annotated attributes are the rule's parameters. `update(self, w, x, e)` changes the weights w
    (outputs, taps) in place, from the regressor x (taps,) and the error e (outputs,). It may also
    name the target `d`, `energy` for |x|², its `node`, the last `order` `regressors` and their
    `errors`, and the arrays that `memory` and `scratch` declare.

    Parameters
    ----------
    taps
        The length of the regressor.
    outputs
        How many targets a real filter learns from its one input.
    weights
        The weights to start from, in place of zeros.
    nodes
        More than one makes any rule a network. Its `mu` may then be a list, with one for each.
    cooperation
        "ring"; diffusion as "atc" (adapt, then combine) or "cta"; or "none".
    graph
        For diffusion, an adjacency matrix. By default each node has its two neighbours in a ring.
    link_noise, link_loss, seed
        The variance that a link adds to each weight, the probability that it is lost for a round,
        and the seed of both.

    Examples
    --------
    >>> class LeastMeanFourth(Filter):
    ...     mu: float = 0.1
    ...
    ...     def update(self, w, x, e):
    ...         for i in range(len(x)):
    ...             w[0, i] += self.mu * e[0] ** 3 * x[i]
    >>> LeastMeanFourth(taps=1, mu=0.5).run([1, 1, 1], [1, 1, 1]).error
    array([1.    , 0.5   , 0.4375])
    """

    taps: int
    outputs: int = 1
    nodes: int = 1
    frozen: bool = False

    model: ClassVar[models.Model] = models.REAL
    networked: ClassVar[bool] = False
    """Whether samples have an axis of nodes even if there is only one."""
    cooperation: ClassVar[str] = "ring"
    update: ClassVar[Callable[..., None]]
    declared: ClassVar[dict[str, Parameter]]
    _leading: ClassVar[tuple[str, ...]] = ("taps",)
    """The constructor's first arguments."""
    __signature__: ClassVar[inspect.Signature]

    def __init_subclass__(cls) -> None:
        cls.declared = declared(cls)
        last = ["outputs", "weights"] if cls.model.parts == 1 and not cls.networked else ["weights"]
        cls.__signature__ = signature(cls.declared, cls._leading, last)

    def __init__(self, *values: Any, **keywords: Any) -> None:
        if not hasattr(self, "update"):
            raise TypeError(f"{type(self).__name__} must define update(self, w, x, e)")
        # Any filter takes these, though only some list them.
        unlisted = {*SIZES, "frozen", *Topology._fields} - self.__signature__.parameters.keys()
        given = {name: keywords.pop(name) for name in unlisted & keywords.keys()}
        try:
            given |= self.__signature__.bind(*values, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{self.__signature__}: {error}") from None
        self._configure(given)
        if given.get("weights") is not None:
            self.weights = given["weights"]

    def check(self) -> None:
        """Refuse parameters that the rule can't work with, by calling `require`."""

    def require(self, name: str, holds: bool, constraint: str) -> None:
        """Raise the `InputError` "`name` must `constraint`", unless that `holds`."""
        if not holds:
            raise InputError(f"{name} must {constraint}, got {getattr(self, name)!r}")

    def memory(self) -> Mapping[str, int | tuple[int, ...]]:
        """The name and shape of each array that a node keeps between samples, from zeros."""
        return {}

    def scratch(self) -> Mapping[str, int | tuple[int, ...]]:
        """Likewise for arrays that the rule needs only within one update."""
        return {}

    def run(
        self, x: ArrayLike, d: ArrayLike, *, history: bool = False, mu: ArrayLike | None = None
    ) -> Result:
        """Learn to give `d` from `x`, going on from where the last call stopped.

        Parameters
        ----------
        x
            A series, which passes through the filter's delay line; or with an axis of taps, each
            sample's regressor. A sample that is not finite teaches nothing.
        d
            Each sample's target. The output and the error have its form.
        history
            Whether the result also has the `weights` before each sample's update, and each node's
            `estimates` after it.
        mu
            The step for this call alone: one number, or one for each sample.

        Examples
        --------
        >>> from qstream import LMS
        >>> result = LMS(taps=1).run([1, 1, 1], [4, 4, 4], history=True, mu=[0.5, 0.25, 0])
        >>> result.error, result.weights.ravel()
        (array([4. , 2. , 1.5]), array([0. , 2. , 2.5]))
        """
        record, options = self.driver.read(x, d), {}
        count, driver = len(record[0]), self.driver
        if mu is not None:
            options["steps"] = self._steps(mu, count)
            if isinstance(vars(self)["mu"], tuple):  # The nodes' own steps would replace these.
                driver = self.on(self._state, mu=0.0, _lines=self._lines).driver
        if history:
            past = np.empty((count + 1, self.nodes, *self.shape))
            past[0] = self._state.weights
            options["trace"] = past.reshape(count + 1, self.nodes, -1)[1:]
        output, error = driver.run(*record, 1.0, **options)
        result = Result(in_form_of(d, self.model, output), in_form_of(d, self.model, error))
        if history:
            estimates = self.to_weights(past)
            result.weights = estimates[:-1, -1] if self.cooperation == "ring" else estimates[:-1]
            result.estimates = estimates[1:] if self.node_axis else estimates[1:, 0]
        return result

    def step(self, x: ArrayLike, d: ArrayLike) -> Result:
        """`run` for one sample, with the same result to the bit.

        Parameters
        ----------
        x
            The series' next value, or a whole regressor.
        d
            Its target.

        Examples
        --------
        >>> from qstream import LMS
        >>> lms = LMS(taps=2, mu=0.25)
        >>> lms.step([1, 1], 4), lms.step([1, 1], 4)
        (Result(output=0.0, error=4.0), Result(output=2.0, error=2.0))
        """
        return self.driver.step(x, d)

    def predict(self, x: ArrayLike) -> Array:
        """The output from the present weights. Nothing is learned, and no delay line moves.

        Parameters
        ----------
        x
            The series' next value, a regressor, or an array of regressors.

        Examples
        --------
        >>> from qstream import LMS
        >>> lms = LMS(taps=2, weights=[1, 10])
        >>> float(lms.predict([2, 3])), lms.predict([[2, 3], [0, 1]])
        (32.0, array([32., 10.]))
        """
        return self.driver.predict(x)

    def reset(self) -> None:
        """Forget all that was seen, and start from zero weights."""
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
    def held(self) -> int:
        """The samples, over all nodes, that taught nothing because the filter was in a hold."""
        return int(self._state.memory[:, HELD].sum())

    @property
    def weights(self) -> Array:
        """A read-only copy of the weights, tap 0 first. Assign to it to set them.

        The nodes of any network but a ring, several outputs, and several forms of x each add a
        first axis. A ring's weights are those that its last node passed on.
        """
        w = self._state.weights
        weights = self.to_weights(w[-1] if self.cooperation == "ring" else w)
        weights.flags.writeable = False
        return weights

    @weights.setter
    def weights(self, weights: ArrayLike) -> None:
        self._state.weights[...] = self.from_weights(weights)
        self.layout.forget_fit(self._state.memory)

    def msd(self, weights: ArrayLike) -> float:
        """The squared distance from other weights; its mean over nodes, if they have an axis."""
        w = self._state.weights[-1:] if self.cooperation == "ring" else self._state.weights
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
        return deviation(self.model, self._state.weights[..., : self.columns], *rows)

    def to_weights(self, w: Floats) -> Array:
        """The rule's w, with any leading axes, in the shape of one node's `weights`."""
        floats = np.ascontiguousarray(self.model.to_weights(w[..., : self.columns]))
        return floats.view(self.model.dtype).reshape(*w.shape[:-2], *self._weights_shape)

    def from_weights(self, given: ArrayLike, name: str = "weights") -> Floats:
        """Weights as the rule's w."""
        weights, shape = as_numbers(self.model, name, given), self._weights_shape
        whole = shape if self.cooperation == "ring" else (self.nodes, *shape)
        if weights.shape not in (shape, whole):
            raise InputError(f"{name} must have the shape {whole}, got {weights.shape}")
        if not np.isfinite(weights).all():
            raise InputError(f"{name} must be finite")
        nodes = weights.shape[: -len(shape)]
        floats = weights.view(np.float64).reshape(*nodes, -1, self.taps, self.model.parts)
        w = np.zeros((*nodes, *self.shape))
        w[..., : self.columns] = self.model.from_weights(floats)
        return w

    @classmethod
    def keywords(cls) -> tuple[str, ...]:
        """The names of the parameters that this filter lists."""
        return tuple(name for name in cls.__signature__.parameters if name != "weights")

    @property
    def parameters(self) -> dict[str, Any]:
        """The value of each, with a network's keys."""
        return {name: vars(self)[name] for name in (*self.declared, *Topology._fields)}

    @property
    def inputs(self) -> int:
        """Floats in a regressor."""
        return self.taps * self.model.parts

    @property
    def targets(self) -> int:
        """Floats in a target."""
        return self.outputs * self.model.parts

    @property
    def columns(self) -> int:
        """Those of w that are not padding."""
        return self.inputs if self.model.complete else self.taps * self.model.forms

    @property
    def shape(self) -> tuple[int, int]:
        """That of the w which `update` gets."""
        is_short = self.columns <= LANES // 2  # Then a scalar loop is quicker than one vector.
        padded = type(self).update in PADDED and not (self.model.complete or is_short)
        return self.targets, self.columns + (-self.columns % LANES if padded else 0)

    @property
    def node_axis(self) -> tuple[int, ...]:
        """The axis of nodes that samples have, if they do."""
        return (self.nodes,) if self.networked or self.nodes > 1 else ()

    @property
    def sample_shapes(self) -> SampleShapes:
        return SampleShapes.of(self.model, self.node_axis, self.taps, self.outputs)

    @cached_property
    def topology(self) -> Topology:
        """The network's keys. A rule's own parameter of the same name is not one of them."""
        return Topology(**{k: vars(self)[k] for k in Topology._fields if k not in self.declared})

    @cached_property
    def layout(self) -> Layout:
        return Layout(self)

    @cached_property
    def driver(self) -> Driver:
        return Driver(self, self._state, self._lines)

    def start(self) -> FilterState:
        """The state of a stage's stream that has learned nothing."""
        return self.layout.start()

    @property
    def state_bytes(self) -> int:
        """The memory that `start` takes, with the scratch."""
        return 8 * sum(map(math.prod, (*self.layout.state_shapes, *self.layout.scratch.values())))

    def constants(self) -> FilterConstants:
        """The rule and its parameters, as `qstream.filters.steps` takes them.

        Those that are made for plain Python must never reach compiled code.
        """
        slow = loading.needs_interpreter(self)
        return loading.load(self, loading.shared_interpreter(self) if slow else None)

    def like(self, **changes: Any) -> Self:
        """A filter that has learned nothing, with these parameters but for unchecked changes."""
        other = object.__new__(type(self))
        vars(other).update(self.parameters, **changes)
        return other

    def on(self, state: FilterState, **changes: Any) -> Self:
        """Likewise, but it works on the given arrays, in place."""
        return self.like(_state=state, **changes)

    def save(self, prefix: str = "") -> State:
        """What was learned, by name. The arrays may be live."""
        saved, w = {"weights": self.weights}, self._state.weights
        for group in self.layout.groups(self._state.memory):
            saved |= group
        # The way to `weights` and back would round, or would lose all but a ring's last node.
        if self.model.redundancy > 1 or self.topology.is_linked:
            saved["real_form"] = w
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
        for group in self.layout.groups(self._state.memory):
            found = [saved.get(prefix + name, _ABSENT) for name in group]
            if all(a.shape == b.shape for a, b in zip(found, group.values(), strict=True)):
                for values, live in zip(found, group.values(), strict=True):
                    live[...] = values

    def __setattr__(self, name: str, value: Any) -> None:
        """Setting a parameter takes effect from the next sample, and keeps what was learned."""
        if name == "weights":
            super().__setattr__(name, value)
            return
        if name in _FIXED or name not in self.parameters:
            settable = ", ".join(["weights", *(k for k in self.parameters if k not in _FIXED)])
            raise AttributeError(f"{name} can't be set; {type(self).__name__} can set {settable}")
        if name in self.declared and type(vars(self)[name]) is float and isinstance(value, float):
            value = self.declared[name].accept(name, value)
            self.like(**{name: value})._check_steps()
            vars(self)[name] = value
            if "driver" in vars(self):
                self.driver.set(name, self.layout.place(name), value)
            return
        changed = object.__new__(type(self))
        changed._configure(self.parameters | {name: value})
        kept = {key: vars(self)[key] for key in ("_state", "_lines") if key in vars(self)}
        if "_state" in kept and not changed.layout.fits(self.layout):
            changed.load(self.save())
            del kept["_state"]
        vars(self).clear()
        vars(self).update(vars(changed) | kept)

    def __getstate__(self) -> dict[str, Any]:
        state = {"parameters": self.parameters, "saved": self.save(), "line": self._lines}
        return {"format": _PICKLE_FORMAT, **state}

    def __setstate__(self, pickled: Any) -> None:
        if isinstance(pickled, tuple):
            pickled = convert_pickle(type(self), pickled)
        elif pickled["format"] > _PICKLE_FORMAT:
            raise InputError("this filter was pickled by a newer qstream")
        self._configure(pickled["parameters"])
        self.load(pickled["saved"])
        self._lines[...] = pickled["line"]

    def __repr__(self) -> str:
        usual = {"nodes": 1, **Topology(type(self).cooperation)._asdict()}
        names = [*self.keywords(), *(key for key in usual if vars(self)[key] != usual[key])]
        shown = ", ".join(f"{name}={vars(self)[name]!r}" for name in dict.fromkeys(names))
        return f"{type(self).__name__}({shown})"

    def _configure(self, given: Mapping[str, Any]) -> None:
        """Take the parameters, or raise an error that names the one at fault."""
        for name, parameter in self.declared.items():
            vars(self)[name] = parameter.accept(name, given.get(name, parameter.default))
        for name in SIZES:
            self.require(name, getattr(self, name) > 0, "be a positive integer")
        self.require("outputs", self.model.parts == 1 or self.outputs == 1, "be 1 unless x is real")
        keys = {
            name: given[name] for name in given.keys() & Topology._fields - self.declared.keys()
        }
        topology = Topology.read({"cooperation": self.cooperation} | keys, self.nodes)
        vars(self).update(topology._asdict() | vars(self))
        self._check_steps()
        check_update(type(self).update, tuple(self.memory()), *self.scratch())
        vars(self)["layout"] = Layout(self)

    def _check_steps(self) -> None:
        """`check`, with each node's step if they differ."""
        if not isinstance(mu := vars(self).get("mu"), tuple):
            self.check()
            return
        self.require("mu", bool(self.node_axis), "be a number, unless there are nodes")
        self.require("mu", len(mu) == self.nodes, f"be a number, or {self.nodes}: one a node")
        for step in set(mu):
            self.like(mu=step).check()

    def _steps(self, mu: ArrayLike, count: int) -> Floats:
        """A step for each sample. Zero is allowed here, to pause."""
        if "mu" not in self.declared:
            raise InputError(f"{type(self).__name__} has no mu")
        steps = as_numbers(models.REAL, "mu", mu)
        require_shape("mu", steps.shape, (), (count,))
        if (given := steps[steps != 0]).size:
            for extreme in (given.min(), given.max()):
                self.like(mu=self.declared["mu"].accept("mu", float(extreme))).check()
        return np.full(count, steps)

    @cached_property
    def _state(self) -> FilterState:
        return self.start()

    @cached_property
    def _lines(self) -> Floats:
        return np.zeros((self.nodes, self.inputs))

    @property
    def _weights_shape(self) -> tuple[int, ...]:
        rows = self.outputs * self.model.forms
        return (*((rows,) if rows > 1 else ()), self.taps, *self.model.number_shape)
