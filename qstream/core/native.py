"""What C has and Numba lacks: plain pointers, a call by address, a masked load, and `restrict`.

With them each rule is compiled once, to a C function, and no task is compiled again for it. Numba
can take a function as an argument, but then works out its type in Python on every call.

Each function is written in plain Python, where a pointer is a flat view that starts at its target.
Its machine code follows it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from qstream.core.arrays import Floats
from qstream.core.compiler import callback, is_plain, without_inlining

Pointer: TypeAlias = Any
Emitter = TypeVar("Emitter", bound=Callable[..., Any])

LANES = 8
"""Floats in a cache line, and in the widest vector."""

_FLOATS, _INTEGERS = types.CPointer(types.float64), types.CPointer(types.int64)
_KINDS = {"f*": _FLOATS, "i*": _INTEGERS, "f": types.float64, "i": types.intp}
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
    return _view(context, builder, kind, start, shape)


def _view(context: Any, builder: Any, kind: Any, start: Any, shape: list[Any]) -> Any:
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


def integers(start: Pointer) -> Pointer:
    """The same memory, read as integers."""
    return start.view(np.int64)


@_emits(integers, lambda start: _INTEGERS(_FLOATS))
def _integers(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(values[0], context.get_value_type(_INTEGERS))


def as_row(values: Floats) -> Floats:
    """A contiguous array as a matrix of one row. Numba's `reshape` would be a call into C."""
    return values.reshape(1, -1)


@_emits(as_row, lambda values: types.Array(types.float64, 2, "C")(values))
def _as_row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    shape = [context.get_constant(types.intp, 1), array.nitems]
    return _view(context, builder, signature.return_type, array.data, shape)


def copy_lanes(to: Pointer, source: Pointer, count: int) -> None:
    """Write `LANES` floats in one store: up to `count` from the source, and then zeros."""
    to[:LANES] = 0.0
    to[: min(count, LANES)] = source[: min(count, LANES)]


@_emits(copy_lanes, lambda to, source, count: types.none(_FLOATS, _FLOATS, types.intp))
def _copy_lanes(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    to, source, count = values
    floats, indices = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(count.type, LANES)
    counts = indices(None)
    for lane in range(LANES):
        counts = builder.insert_element(counts, count, count.type(lane))
    mask = builder.icmp_signed("<", indices(list(range(LANES))), counts)
    given = builder.bitcast(source, floats.as_pointer()), ir.IntType(32)(8), mask, floats(None)
    kind = ir.FunctionType(floats, [each.type for each in given])
    load = builder.module.declare_intrinsic(f"llvm.masked.load.v{LANES}f64.p0", fnty=kind)
    builder.store(builder.call(load, given), builder.bitcast(to, floats.as_pointer()), align=8)
    return context.get_dummy_value()


def address_of(function: Callable[..., int], arguments: str) -> int:
    """What `call` takes for a function. It is compiled now, unless kernels run as plain Python.

    The kinds of its `arguments` are i and f, with * for a pointer. The first points to integers.
    """
    return _plain_address(function) if is_plain() else int(_callback(function, arguments).address)


@functools.cache
def _callback(function: Callable[..., int], arguments: str) -> Any:
    return callback(function, types.intp(*(_KINDS[kind] for kind in arguments.split())))


@functools.cache
def _plain_address(function: Callable[..., int]) -> int:
    """It is negative, unlike a real one."""
    _PLAIN_FUNCTIONS.append(without_inlining(function))
    return -len(_PLAIN_FUNCTIONS)


def call(address: int, arguments: tuple[Any, ...]) -> int:
    """Call the function at an address. Nothing checks that the arguments are of its kinds."""
    if address >= 0:
        raise TypeError("a compiled filter can be called only from a `compiled` function")
    return _PLAIN_FUNCTIONS[~address](arguments[0].view(np.int64), *arguments[1:])


def _type_call(address: Any, arguments: Any) -> Any:
    def kind(given: Any) -> Any:
        if isinstance(given, types.CPointer):
            return given
        return types.float64 if isinstance(given, types.Float) else types.intp

    return types.intp(types.intp, types.Tuple([kind(each) for each in arguments]))


@_emits(call, _type_call)
def _call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    given = [builder.extract_value(values[1], k) for k in range(len(signature.args[1]))]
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


def interleave_twice() -> None:
    """As a loop's last statement: take two vectors in a turn, where LLVM would take four.

    What is left over goes through a second loop with sums of its own. With four, that was a third
    of 48 taps, and cost a filter of three outputs a tenth of its time.
    """


@_emits(interleave_twice, lambda: types.none)
def _interleave_twice(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    hint = builder.module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(2)])
    loop = builder.module.add_metadata([builder.function.name, builder.block.name])
    loop.operands = loop, hint  # LLVM tells loops apart by a node that refers to itself.

    def branch_back(header: Any) -> Any:
        del builder.branch
        jump = builder.branch(header)
        jump.set_metadata("llvm.loop", loop)
        return jump

    builder.branch = branch_back  # The hint belongs on the loop's last jump, which comes next.
    return context.get_dummy_value()
