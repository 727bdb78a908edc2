"""Passes a caller's samples through a filter: whole records, or one sample at little cost."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qstream.core.arrays import Array, Floats
from qstream.core.compiler import plain_python
from qstream.core.errors import InputError
from qstream.filters import loading, models
from qstream.filters.interpreted import Interpreter
from qstream.filters.layout import MU, FilterState
from qstream.filters.models import Model
from qstream.filters.runtime import BLOCK, PREDICT, run_samples, step_sample
from qstream.filters.samples import as_numbers, as_sample, in_form_of, require_rows, require_shape

if TYPE_CHECKING:
    from qstream.filters.filter import Filter

_NO_STEPS, _NO_TRUTH, _NO_TRACE = np.empty(0), np.empty((0, 0)), np.empty((0, 0, 0))
_new_tuple = tuple.__new__


class _Pair(NamedTuple):
    output: Array
    error: Array


class Result(_Pair):
    """What a filter gave for each sample, before it learned from that sample.

    It unpacks as `output, error`. After `run(x, d, history=True)` it also has the filter's
    `weights` before each sample, and each node's `estimates` after it.
    """

    weights: Array | None = None
    estimates: Array | None = None


class _Buffer:
    """Room for samples of one form, with views in that form. So a form is checked only once.

    For a sample of its `type`, `door[index] = sample` writes it, or raises a `ValueError` if its
    shape or dtype is another. The door is the quickest object that does so.
    """

    __slots__ = ("address", "door", "error", "floats", "index", "output", "type", "view")

    def __init__(self, model: Model, like: Any, shape: tuple[int, ...]) -> None:
        numbers = np.zeros((3, *shape), model.dtype)
        self.address, self.floats = numbers.ctypes.data, numbers[:1].nbytes // 8
        self.type, self.view = type(like), in_form_of(like, model, numbers)
        self.output, self.error = self.view[1, ...], self.view[2, ...]
        self.door: Any = self if isinstance(like, np.ndarray) else self.view
        self.index: Any = 0
        if self.door is self and self.output.ndim == 1 and self.view.dtype == np.float64:
            self.door, self.index = self.view[0].data, slice(None)

    def __setitem__(self, index: int, sample: Array) -> None:
        if sample.shape != self.output.shape or sample.dtype != self.output.dtype:
            raise ValueError
        self.view[index] = sample


_NO_BUFFER = _Buffer(models.REAL, object(), ())


class Driver:
    """A filter's loop, with the buffers that the library's calls need."""

    def __init__(self, filter: "Filter", state: FilterState, lines: Floats) -> None:
        self._model, self._state, self._lines = filter.model, state, lines
        self._name, self._shapes = type(filter).update.__qualname__, filter.sample_shapes
        with plain_python(False):  # The library's kernels are always compiled.
            slow = loading.needs_interpreter(filter)
            self._interpreter = Interpreter(filter.on(state)) if slow else None
            self._constants = address, numbers = loading.load(filter, self._interpreter)
        self._mu = int(numbers.view(np.int64)[MU])
        length = filter.columns // filter.taps * (filter.taps + BLOCK)
        self._tape = np.zeros((filter.nodes, filter.model.planes, length))
        self._spare = np.zeros_like(lines)
        addresses = [each.ctypes.data for each in (numbers, *state, lines, self._spare)]
        self._table = np.array([address, *addresses, filter.inputs])
        self._table_address: int = self._table.ctypes.data
        self._buffers: dict[tuple[Any, ...], _Buffer] = {}
        # Those of the last calls. At first no sample fits them.
        self._x = self._d = self._query = self._answer = _NO_BUFFER

    def set(self, name: str, place: int, value: float) -> None:
        """Change one of the rule's floats."""
        self._constants[1][place] = value
        if self._interpreter:
            vars(self._interpreter.filter)[name] = value

    def read(self, x: ArrayLike, d: ArrayLike) -> tuple[Array, Array]:
        """A record as the filter's numbers, or an `InputError`."""
        inputs, targets = as_numbers(self._model, "x", x), as_numbers(self._model, "d", d)
        require_rows("x", inputs.shape, *self._shapes.inputs)
        require_rows("d", targets.shape, *self._shapes.targets)
        if len(targets) != len(inputs):
            lengths = f"{len(inputs)} and {len(targets)} samples"
            raise InputError(f"x and d must be equally long, got {lengths}")
        return inputs, targets

    def run(
        self,
        x: Array,
        d: Array,
        weight: float = 1.0,
        *,
        steps: Floats = _NO_STEPS,
        trace: Floats = _NO_TRACE,
        truth: Floats = _NO_TRUTH,
    ) -> tuple[Array, Array]:
        """The outputs and errors on a record that was `read`. The rest is as for `run_samples`."""
        y, e = np.empty_like(d), np.empty_like(d)
        if len(d):
            shape = len(d), len(self._lines), -1
            xs, ds, ys, es = (each.reshape(shape).view(np.float64) for each in (x, d, y, e))
            own = *self._constants, *self._state, self._lines, self._tape
            usual_mu = self._constants[1][self._mu]
            done = run_samples(*own, xs, ds, ys, es, weight, steps, trace, truth)
            self._constants[1][self._mu] = usual_mu
            self._raise_any_error(done)
        return y, e

    def step(self, x: Any, d: Any) -> Result:
        """`run` for one sample."""
        a, b = self._x, self._d
        try:
            if type(x) is not a.type or type(d) is not b.type:
                raise ValueError
            a.door[a.index] = x
            b.door[b.index] = d
        except ValueError:
            a = b = _NO_BUFFER
        if a is _NO_BUFFER:
            a = self._x = self._write("x", x, self._shapes.inputs)
            b = self._d = self._write("d", d, self._shapes.targets)
        done = step_sample(self._table_address, a.address, a.floats, b.address, 1.0)
        if not done or self._interpreter:
            self._raise_any_error(done)
        if b.output.ndim:
            return _new_tuple(Result, (b.output.copy(), b.error.copy()))
        return _new_tuple(Result, (b.output.item(), b.error.item()))

    def predict(self, x: Any) -> Array:
        """The output for one sample, or for an array of regressors."""
        a, (series, regressor) = self._query, self._shapes.inputs
        try:
            if type(x) is not a.type:
                raise ValueError
            a.door[a.index] = x
        except ValueError:
            a = _NO_BUFFER
        if a is _NO_BUFFER:
            inputs = as_numbers(self._model, "x", x)
            require_shape("x", inputs.shape, series, regressor, ("n", *regressor))
            if inputs.shape not in (series, regressor):
                return in_form_of(x, self._model, self._predict_many(inputs))
            a = self._query = self._write("x", x, self._shapes.inputs)
            self._answer = self._buffer("y", a.view[0], self._shapes.targets)
        step_sample(self._table_address, a.address, a.floats, self._answer.address, PREDICT)
        y: Array = self._answer.output
        return y.copy() if y.ndim else y[()]

    def _predict_many(self, x: Array) -> Array:
        nothing = np.zeros((len(x), *self._shapes.targets[0]), self._model.dtype)
        return self.run(x, nothing, PREDICT)[0]

    def _write(self, name: str, given: Any, shapes: tuple[tuple[int, ...], ...]) -> _Buffer:
        """Put a sample of any form into the buffer for that form."""
        sample = as_sample(self._model, name, given)
        buffer = self._buffer(name, sample, shapes)
        buffer.view[0] = sample
        return buffer

    def _buffer(self, name: str, sample: Any, shapes: tuple[tuple[int, ...], ...]) -> _Buffer:
        """That for an x or a d of this form, or for the y of such an x; or an `InputError`."""
        key = name, type(sample), getattr(sample, "shape", ()), getattr(sample, "dtype", None)
        if key not in self._buffers:
            shape = shapes[0] if name == "y" else as_numbers(self._model, name, sample).shape
            require_shape(name, shape, *shapes)
            self._buffers[key] = _Buffer(self._model, sample, shape)
        return self._buffers[key]

    def _raise_any_error(self, done: bool) -> None:
        if self._interpreter:
            self._interpreter.raise_error()
        if not done:
            raise RuntimeError(f"{self._name} raised the exception shown above")
