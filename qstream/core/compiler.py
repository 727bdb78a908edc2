"""The one way in which code is compiled and cached.

Every kernel is also plain Python, and runs as that inside `plain_python()`, or while its
task is `awaited`. Code for kernels must mean the same in both: see `kernel`.
"""

import functools
import hashlib
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from numbers import Number
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.errors import NumbaError
from numba.extending import overload

from qstream.core.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    # `fastmath=True` would also delete the checks for NaN. Even so, `math.isfinite` of a
    # difference is folded to True: use `math.isnan`, or compare its size with a limit.
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
}
_LIBRARIES = ("numba", "llvmlite", "numpy", "scipy", "math", "builtins")
_COMPILED: set[Callable[..., Any]] = set()
_PLAIN: ContextVar[bool | None] = ContextVar("plain", default=None)

awaited: list[object] = []
"""The tasks whose machine code is not yet loaded. They run as plain Python."""


@contextmanager
def plain_python(plain: bool = True) -> Iterator[None]:
    """Run this thread's kernels as plain Python; or with False, compiled whatever is `awaited`."""
    token = _PLAIN.set(plain)
    try:
        yield
    finally:
        _PLAIN.reset(token)


def is_plain(task: object = None) -> bool:
    """Whether this thread is to run kernels as plain Python, or this task's kernels."""
    chosen = _PLAIN.get()
    return task in awaited if chosen is None else chosen


def kernel(function: Function, uses: Iterable[Any] = ()) -> Function:
    """Compile a loop to be called from Python. `uses` are callees that its file doesn't import.

    It counts no references, which made a small loop 3.7 times as slow and the forecaster twice. So
    it can't make an array. An `allocating` helper can, and so can a user's `compiled` one.

    As plain Python its floats are NumPy's, which give inf and NaN as machine code does. Literals
    and the results of `math` are Python's, and raise on 0.0 / 0.0, `sqrt(-1.0)` or an overflow.
    """
    machine_code: Any = always_compiled(function, uses)

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        plain = _PLAIN.get()
        if plain is None:  # All stages share this kernel, so it comes with the first to be loaded.
            plain = bool(awaited) and not machine_code.signatures
        if not plain:
            return machine_code(*arguments)
        with np.errstate(all="ignore"):
            return function(*map(_as_numba_sees, arguments))

    return cast(Function, run)


def always_compiled(function: Function, uses: Iterable[Any] = ()) -> Function:
    """A `kernel` of the library, which waits for its machine code and is quicker to call."""
    # As a decorator, this runs before the helpers below the function exist. The cache notices
    # a change to those, and what they call from other files has been imported by now.
    imported = [each for each in function.__globals__.values() if _is_compiled_code(each)]
    constants = [each for name, each in function.__globals__.items() if name.isupper()]
    options = {"nogil": True, "no_cfunc_wrapper": True, "_nrt": False}
    reached = (*uses, *imported, *constants)
    return cast(Function, _cached(function, reached, options, next(iter(uses), function)))


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function now, for kernels to call at its `address` without compiling it again."""
    # `numba.cfunc` would free the constants of a function from the cache, which `print` needs.
    dispatcher = _cached(function, (), {"no_cpython_wrapper": True}, function)
    return numba.types.CompileResultWAP(dispatcher.get_compile_result(signature))


def compiled(function: Function) -> Function:
    """Let compiled code call a function. Called from Python, it is still plain Python.

    >>> @compiled
    ... def clip(e, limit):
    ...     return max(-limit, min(e, limit))
    >>> clip(3.0, 1.0)
    1.0
    """
    if function not in _COMPILED:
        ours = function.__module__.startswith("qstream.")
        compiled_as(function, lambda *_: function, counted=not ours)
    return function


def allocating(function: Function) -> Function:
    """Like `compiled`, for one of this package's helpers that makes arrays, for its own use."""
    compiled_as(function, lambda *_: function, counted=True)
    return function


def inlined(function: Function) -> Function:
    """Like `compiled`, for a few lines with one caller: they are not first compiled alone."""
    return cast(Function, numba.njit(inline="always")(function))


def without_inlining(function: Function) -> Function:
    """A copy of a function that reaches its `inlined` callees as plain Python."""
    python = getattr(function, "py_func", function)
    reached: dict[str, Any] = {
        name: python.__globals__.get(name) for name in _names(python.__code__)
    }
    callees = {name: without_inlining(f) for name, f in reached.items() if _is_compiled_code(f)}
    names = python.__globals__ | callees
    copy = FunctionType(python.__code__, names, None, python.__defaults__, python.__closure__)
    return cast(Function, copy)


def compiled_as(
    function: Callable[..., Any], choose: Callable[..., Callable[..., Any]], counted: bool = False
) -> None:
    """In compiled code, let `function` be whichever one `choose` picks for its arguments' types.

    Its references must be `counted` if it makes an array, or gives one to a user's function.
    """
    options = {"forceinline": True, "no_cfunc_wrapper": True, "_nrt": counted}
    overload(function, jit_options=options | _OPTIONS, strict=False)(choose)
    _COMPILED.add(function)


def is_compiled(function: Callable[..., Any]) -> bool:
    """Whether compiled code can call this function."""
    return function in _COMPILED


def objection(error: Exception) -> str:
    """An error in a line. Of Numba's long message, that is the innermost cause and its place."""
    if not isinstance(error, NumbaError):
        return str(error)
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    # Each caller's rejection quotes its callee's, and only then names its own line.
    place = re.search(r'File "(?![^"]*/numba/)[^"]+", line \d+', text)
    inner = text[: place.start() if place else None].split("raised a specific error:")[-1]
    lines = [line.strip() for line in inner.splitlines() if line.strip()]
    causes = [line for line in lines if "Failed in nopython mode" not in line] or [""]
    cause = " ".join(causes[:2]) if causes[0].endswith(":") else causes[0]
    return f"{cause[:300]} ({place[0]})" if place else cause[:300]


def _as_numba_sees(value: Any) -> Any:
    """An argument whose records have their fields as attributes, and whose floats never raise."""
    if isinstance(value, np.ndarray):
        return value.view(_record(value.dtype)) if value.dtype.names else value
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_as_numba_sees, value))
    return np.float64(value) if isinstance(value, float) else value


class _Record(np.void):  # type: ignore[misc]
    """Like `np.record`, but fields that are read by key stay as quick as they were."""

    __getattr__ = np.void.__getitem__
    __setattr__ = np.void.__setitem__


@functools.cache
def _record(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype((_Record, dtype))


def _cached(
    function: Callable[..., Any], uses: Iterable[Any], options: dict[str, Any], known_as: Any
) -> Any:
    # The function's name is that of its entries in the cache and of its symbols, so a digest of
    # all that it reaches goes into it.
    flags = *sorted(cast(set[str], _OPTIONS["fastmath"])), numba.config.BOUNDSCHECK
    parts = _describe((function, *uses, *flags), set())
    digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]
    function.__qualname__ = f"{function.__name__}_{digest}"
    dispatcher = numba.njit(**options, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function, f"{known_as.__module__}.{known_as.__name__}")
    return dispatcher


def _is_compiled_code(value: Any) -> bool:
    return numba.extending.is_jitted(value) or (inspect.isfunction(value) and value in _COMPILED)


def _describe(value: Any, seen: set[Any], names: tuple[str, ...] = ()) -> Iterator[str]:
    """All that Numba would build into a caller of `value`, the same in every process.

    `names` are those that the caller uses, and so the attributes that it may take from a module.
    """
    if isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, Number | str | bytes | np.dtype | np.generic | Enum | None):
        yield repr(value)
    elif isinstance(value, tuple):  # A list is never a constant, and may differ by process.
        yield f"{len(value)} {getattr(value, '_fields', '')}"
        for each in value:
            yield from _describe(each, seen, names)
    elif isinstance(value, frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names} {value.co_varnames}"
        yield from _describe(value.co_consts, seen)
    elif isinstance(value, type):
        members = list(value) if issubclass(value, Enum) else getattr(value, "_field_defaults", "")
        yield f"{value.__qualname__} {getattr(value, '_fields', '')} {members}"
    elif isinstance(value, ModuleType):
        yield value.__name__
        if value.__name__.partition(".")[0] not in _LIBRARIES and (value, names) not in seen:
            seen.add((value, names))
            yield from _describe(tuple(getattr(value, name, None) for name in names), seen, names)
    elif hasattr(value, "__wrapped__"):  # Numba's decorators.
        yield from _describe(value.__wrapped__, seen)
    elif isinstance(value, FunctionType) and str(value.__module__).split(".")[0] not in _LIBRARIES:
        yield f"{value.__module__}.{value.__name__}"  # Loading from the cache imports that module.
        if value not in seen:
            seen.add(value)
            names = _names(value.__code__)
            reached = tuple(value.__globals__.get(name) for name in names)
            cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
            yield from _describe((value.__code__, value.__defaults__, reached, cells), seen, names)
    else:
        yield getattr(value, "__name__", type(value).__name__)


def _names(code: CodeType) -> tuple[str, ...]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return (*code.co_names, *(name for each in inner for name in _names(each)))
