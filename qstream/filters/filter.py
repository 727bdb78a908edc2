"""`Filter`: the class that every rule extends, and what it does with samples."""

import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from qstream.arrays import Array, Floats, Integers, State
from qstream.compiler import plain_python
from qstream.errors import InputError
from qstream.filters import format_1, loop
from qstream.filters.base import FilterBase
from qstream.filters.blocks import BLOCK, run_samples, step_sample
from qstream.filters.interpreted import Interpreter
from qstream.filters.parameters import SIZES
from qstream.filters.rule import compile_rule
from qstream.filters.samples import as_numbers, in_form_of, require_rows, require_shape
from qstream.filters.steps import FilterConstants

_PICKLE_FORMAT = 2
_NO_STEPS, _NO_HISTORY = np.empty(0), np.empty((0, 0, 0, 0))
_FLOAT = np.dtype(np.float64)


class _Pair(NamedTuple):
    output: Array
    error: Array


class Result(_Pair):
    """What a filter gave for each sample, before it learned from that sample.

    It unpacks as `output, error`. After `run(x, d, history=True)` it also has the `weights`.
    """

    weights: Array | None = None


class Filter(FilterBase):
    """An adaptive filter, y = Σ w x. To make a rule of your own, extend it and write `update`.

    Annotated attributes are the rule's parameters. `update(self, w, x, e)` changes the weights w
    (outputs, taps) in place, from the regressor x (taps,) and the error e (outputs,). It may also
    name the target `d`, `energy` for |x|², and the arrays that `memory` and `scratch` declare.

    Parameters
    ----------
    taps
        The length of the regressor.
    outputs
        How many targets a real filter learns from its one input.
    weights
        The weights to start from, in place of zeros.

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
            Whether the result also has the `weights` before each sample's update.
        mu
            The step for this call alone: one number, or one for each sample.

        Examples
        --------
        >>> from qstream import LMS
        >>> result = LMS(taps=1).run([1, 1, 1], [4, 4, 4], history=True, mu=[0.5, 0.25, 0])
        >>> result.error, result.weights.ravel()
        (array([4. , 2. , 1.5]), array([0. , 2. , 2.5]))
        """
        inputs, targets = as_numbers(self.model, "x", x), as_numbers(self.model, "d", d)
        require_rows("x", inputs.shape, *self._input_shapes)
        require_rows("d", targets.shape, *self._target_shapes)
        if (count := len(targets)) != len(inputs):
            raise InputError(f"x and d must be equally long, got {len(inputs)} and {count} samples")
        steps = _NO_STEPS if mu is None else self._steps(mu, count)
        past = np.empty((count, *self._state.weights.shape)) if history else _NO_HISTORY
        output, error = self._pass(self._lines, inputs, targets, 1.0, steps, past)
        result = Result(in_form_of(d, self.model, output), in_form_of(d, self.model, error))
        if history:
            result.weights = self.to_weights(past[:, 0] if self.cooperative else past)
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
        places, sample, value, regressor = self._stepping
        # One real output is the usual case, and converting its sample would take most of the time.
        if regressor and isinstance(d, float):
            y = None
            if type(x) is np.ndarray and x.dtype is _FLOAT and x.shape == regressor:
                y = step_sample(places, x, d)
            elif isinstance(x, float):
                value[0] = x
                y = step_sample(places, value, d)
            if y is not None:
                if y != y or self._interpreter:
                    self._raise_any_error(places[-1] != loop.FAILED)
                return tuple.__new__(Result, (y, float(d) - y))

        inputs, target = as_numbers(self.model, "x", x), as_numbers(self.model, "d", d)
        require_shape("x", inputs.shape, *self._input_shapes)
        require_shape("d", target.shape, *self._target_shapes)
        sample[0] = target.ravel().view(_FLOAT)
        step_sample(places, inputs.ravel().view(_FLOAT), sample[0, 0])
        self._raise_any_error(places[-1] != loop.FAILED)
        output = sample[1].copy().view(target.dtype).reshape(target.shape)
        if not target.ndim:
            return Result(output.item(), target.item() - output.item())
        return Result(in_form_of(d, self.model, output), in_form_of(d, self.model, target - output))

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
        inputs, shapes = as_numbers(self.model, "x", x), self._input_shapes
        require_shape("x", inputs.shape, *shapes, ("n", *shapes[1]))
        one = inputs.shape in shapes
        inputs = inputs[None] if one else inputs
        nothing = np.zeros((len(inputs), *self._target_shapes[0]), self.model.dtype)
        output, _ = self._pass(self._lines.copy(), inputs, nothing, loop.PREDICT)
        return in_form_of(x, self.model, output[0] if one else output)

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

    def __setattr__(self, name: str, value: Any) -> None:
        """Setting a parameter takes effect from the next sample, and keeps what was learned."""
        if name == "weights":
            super().__setattr__(name, value)
            return
        if name in SIZES or name not in self._declared:
            settable = ", ".join(["weights", *(key for key in self._declared if key not in SIZES)])
            raise AttributeError(f"{name} can't be set; {type(self).__name__} can set {settable}")
        value = self._declared[name].accept(name, value)
        changed = self._with(**{name: value})
        changed.check()
        if isinstance(value, float) and isinstance(getattr(self, name), float):
            vars(self)[name] = value
            if "_constants" in vars(self):
                self._constants[1][self._place(name)] = value
            return
        kept = {key: vars(self)[key] for key in ("_state", "_lines") if key in vars(self)}
        if "_state" in kept and changed._memory != self._memory:
            changed.load(self.save())
            del kept["_state"]
        vars(self).clear()
        vars(self).update(vars(changed) | kept)

    def __getstate__(self) -> dict[str, Any]:
        state = {"parameters": self._parameters, "saved": self.save(), "line": self._lines}
        return {"format": _PICKLE_FORMAT, **state}

    def __setstate__(self, pickled: Any) -> None:
        if isinstance(pickled, tuple):
            pickled = format_1.convert_pickle(type(self), pickled)
        elif pickled["format"] > _PICKLE_FORMAT:
            raise InputError("this filter was pickled by a newer qstream")
        for name, parameter in self._declared.items():
            value = pickled["parameters"].get(name, parameter.default)
            vars(self)[name] = parameter.accept(name, value)
        self.load(pickled["saved"])
        self._lines[...] = pickled["line"]

    def _pass(
        self,
        lines: Floats,
        x: Array,
        d: Array,
        weight: float,
        steps: Floats = _NO_STEPS,
        history: Floats = _NO_HISTORY,
    ) -> tuple[Array, Array]:
        y, e, constants = np.empty_like(d), np.empty_like(d), self._constants
        if not len(d):
            return y, e
        xs, ds, ys, es = (a.reshape(len(d), self.nodes, -1).view(_FLOAT) for a in (x, d, y, e))
        place = self._place("mu") if len(steps) else 0
        before, own = constants[1][place], (*constants, *self._state, lines, self._tape)
        done = run_samples(*own, xs, ds, ys, es, weight, place, steps, history)
        if len(steps):
            constants[1][place] = vars(self)["mu"] = float(before)
        self._raise_any_error(done)
        return y, e

    def _place(self, parameter: str) -> int:
        """Where the loop reads a parameter."""
        return loop.HEADER + list(self._declared).index(parameter)

    def _steps(self, mu: ArrayLike, count: int) -> Floats:
        """A step for each sample. Zero is allowed here, to pause."""
        if "mu" not in self._declared:
            raise InputError(f"{type(self).__name__} has no mu")
        steps = as_numbers(FilterBase.model, "mu", mu)
        require_shape("mu", steps.shape, (), (count,))
        if (given := steps[steps != 0]).size:
            for extreme in (given.min(), given.max()):
                self._with(mu=self._declared["mu"].accept("mu", float(extreme))).check()
        return np.full(count, steps)

    def _raise_any_error(self, done: bool) -> None:
        if self._interpreter:
            self._interpreter.raise_error()
        if not done:
            raise RuntimeError(f"{self._rule.update.__qualname__} raised the exception shown above")

    @cached_property
    def _interpreter(self) -> Interpreter | None:
        """Stands in for a rule that Numba can't compile."""
        if not isinstance(compile_rule(self._rule), str):
            return None

        def update(*given: Any) -> None:
            if "mu" in self._declared:  # A run may have a step for each sample.
                vars(self)["mu"] = self._constants[1].item(self._place("mu"))
            self._update_in_python(*given)

        return Interpreter(update)

    @cached_property
    def _constants(self) -> FilterConstants:
        with plain_python(False):  # The library's kernels are always compiled.
            return self._interpreted(self._interpreter) if self._interpreter else self.constants()

    @cached_property
    def _stepping(self) -> tuple[Integers, Floats, Floats, tuple[int, ...]]:
        """For `step_sample`: places, d over y, one value of x, and a one-output real x's shape."""
        sample, x = np.zeros((2, self.nodes * self.targets)), np.zeros(self.nodes * self.inputs)
        address, numbers = self._constants
        arrays = numbers, *self._state, self._lines, *sample, x
        places = [address, *(each.ctypes.data for each in arrays), self.nodes, self.inputs, 0]
        plain = self.targets == 1 and not self._node_axis
        return np.array(places), sample, x[:1], x.shape if plain else ()

    @cached_property
    def _lines(self) -> Floats:
        return np.zeros((self.nodes, self.inputs))

    @cached_property
    def _tape(self) -> Floats:
        length = self.shape[1] // self.taps * (self.taps + BLOCK)
        return np.zeros((self.nodes, self.model.planes, length))

    @property
    def _node_axis(self) -> tuple[int, ...]:
        return (self.nodes,) if self.networked or self.nodes > 1 else ()

    @cached_property
    def _input_shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of one sample: of a series, and of a regressor."""
        number = self.model.number_shape
        return (*self._node_axis, *number), (*self._node_axis, self.taps, *number)

    @cached_property
    def _target_shapes(self) -> tuple[tuple[int, ...], ...]:
        if self.outputs > 1:
            return ((*self._node_axis, self.outputs),)
        shape = self._input_shapes[0]
        return (shape,) if shape else ((), (1,))
