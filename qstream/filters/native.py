"""Pointers, by which a rule is compiled once and serves every caller.

Each rule becomes a C function of one signature. Numba can take such a function as an argument, but
then works out its type in Python on every call. Its address is a plain integer.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

Pointer: TypeAlias = Any
"""To floats. In compiled code, `array.ctypes` is taken for one."""

_POINTER = types.CPointer(types.float64)
SIGNATURE = types.intp(*[_POINTER] * 6, *[types.intp] * 6, types.float64)
"""That of `loop.adapt_block`."""

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


@_intrinsic
def advance(_: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` floats further on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]], inbounds=True)

    return _POINTER(_POINTER, types.intp), emit


@_intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the function at an address, with a tuple of arguments that fit `SIGNATURE`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [builder.extract_value(values[1], k) for k in range(len(SIGNATURE.args))]
        kind = ir.FunctionType(values[0].type, [each.type for each in given])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return types.intp(types.intp, types.Tuple(SIGNATURE.args)), emit
