"""Three things that C has and Numba lacks: plain pointers, a call by address, and `restrict`.

With them each rule is compiled once, to a C function, and no task is compiled again for it. Numba
can take a function as an argument, but then works out its type in Python on every call.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, type_callable

Pointer: TypeAlias = Any
"""In compiled code, `array.ctypes` is taken for one."""

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic
_FLOATS = types.CPointer(types.float64)
_ARGUMENTS = (*[_FLOATS] * 7, *[types.intp] * 6, types.float64)
SIGNATURE = types.intp(types.CPointer(types.int64), *_ARGUMENTS[1:])
"""That of `loop.adapt_block`, which reads its first array as integers."""


@_intrinsic
def advance(_: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` floats further on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]], inbounds=True)

    return _FLOATS(_FLOATS, types.intp), emit


@_intrinsic
def at(_: Any, address: Any) -> Any:
    """An address as a pointer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(_FLOATS))

    return _FLOATS(types.intp), emit


@_intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the function at an address, with a tuple of arguments that fit `SIGNATURE`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [builder.extract_value(values[1], k) for k in range(len(_ARGUMENTS))]
        kind = ir.FunctionType(values[0].type, [each.type for each in given])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return types.intp(types.intp, types.Tuple(_ARGUMENTS)), emit


def restrict() -> None:
    """Promise that no array which the calling function writes overlaps another of its arguments.

    A vectorised loop otherwise tests each pair first, which cost QLMS a third of its time.
    """


def _mark_arguments(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    for argument in builder.function.args:
        if isinstance(argument.type, ir.PointerType):
            argument.add_attribute("noalias")
    return context.get_dummy_value()


type_callable(restrict)(lambda _: lambda: types.none)
lower_builtin(restrict)(_mark_arguments)
