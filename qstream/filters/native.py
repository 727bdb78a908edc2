"""Three things that C has and Numba lacks: plain pointers, a call by address, and `restrict`.

With them each rule is compiled once, to a C function, and no task is compiled again for it. Numba
can take a function as an argument, but then works out its type in Python on every call.

Each function is written in plain Python, where a pointer is a flat view that starts at its target.
Its machine code follows it.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from qstream.arrays import Floats

Pointer: TypeAlias = Any
Emitter = TypeVar("Emitter", bound=Callable[..., Any])

_FLOATS = types.CPointer(types.float64)
_ARGUMENTS = (*[_FLOATS] * 7, *[types.intp] * 6, types.float64)
SIGNATURE = types.intp(types.CPointer(types.int64), *_ARGUMENTS[1:])
"""That of `loop.adapt_block`, which reads its first array as integers."""

_PLAIN_FUNCTIONS: list[Callable[..., int]] = []


def _emits(function: Callable[..., Any], typer: Callable[..., Any]) -> Callable[[Emitter], Emitter]:
    """Register the machine code of `function`. `typer` gives its signature for a call's types."""
    type_callable(function)(lambda _: typer)
    return lower_builtin(function, types.VarArg(types.Any))  # type: ignore[no-any-return]


def pointer(array: Floats) -> Pointer:
    """The first float of a contiguous array."""
    return array.reshape(-1)


@_emits(pointer, lambda array: _FLOATS(array))
def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.make_array(signature.args[0])(context, builder, values[0]).data


def advance(start: Pointer, count: int) -> Pointer:
    """The pointer `count` floats further on. Only compiled code can go backwards."""
    return start[count:]


@_emits(advance, lambda start, count: _FLOATS(_FLOATS, types.intp))
def _advance(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]], inbounds=True)


def carray(start: Pointer, shape: int | tuple[int, ...]) -> Floats:
    """The floats from `start` on, as an array."""
    if isinstance(shape, tuple):
        return start[: math.prod(shape)].reshape(shape)  # type: ignore[no-any-return]
    return start[:shape]  # type: ignore[no-any-return]


def _type_carray(start: Any, shape: Any) -> Any:
    if isinstance(shape, types.BaseTuple):
        return types.Array(types.float64, len(shape), "C")(
            _FLOATS, types.UniTuple(types.intp, len(shape))
        )
    return types.float64[::1](_FLOATS, types.intp)


@_emits(carray, _type_carray)
def _carray(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (start, lengths), kind = values, signature.return_type
    shape = [lengths]
    if isinstance(signature.args[1], types.BaseTuple):
        shape = [builder.extract_value(lengths, axis) for axis in range(kind.ndim)]
    strides = [itemsize := context.get_constant(types.intp, 8)]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array, data=start, shape=shape, strides=strides, itemsize=itemsize, meminfo=None
    )
    return array._getvalue()


def at(address: int) -> Pointer:
    """An address as a pointer."""
    raise NotImplementedError("only compiled code can read memory by its address")


@_emits(at, lambda address: _FLOATS(types.intp))
def _at(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.inttoptr(values[0], context.get_value_type(_FLOATS))


def plain_address(function: Callable[..., int]) -> int:
    """What stands for a function's address in plain Python. It is negative, unlike a real one."""
    _PLAIN_FUNCTIONS.append(function)
    return -len(_PLAIN_FUNCTIONS)


def call(address: int, arguments: tuple[Any, ...]) -> int:
    """Call the function at an address, with arguments that fit `SIGNATURE`."""
    if address >= 0:
        raise TypeError("a compiled filter can be called only from a `compiled` function")
    return _PLAIN_FUNCTIONS[~address](arguments[0].view(np.int64), *arguments[1:])


@_emits(call, lambda address, arguments: types.intp(types.intp, types.Tuple(_ARGUMENTS)))
def _call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    given = [builder.extract_value(values[1], k) for k in range(len(_ARGUMENTS))]
    kind = ir.FunctionType(values[0].type, [each.type for each in given])
    return builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)


def restrict() -> None:
    """Promise that no array which the calling function writes overlaps another of its arguments.

    A vectorised loop otherwise tests each pair first, which cost QLMS a third of its time.
    """


@_emits(restrict, lambda: types.none)
def _restrict(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    for argument in builder.function.args:
        if isinstance(argument.type, ir.PointerType):
            argument.add_attribute("noalias")
    return context.get_dummy_value()
