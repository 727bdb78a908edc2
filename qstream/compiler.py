"""The one way in which code is compiled and cached."""

import functools
import hashlib
import inspect
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    # `fastmath=True` would also delete the checks for NaN. Even so, `math.isfinite` of a
    # difference is folded to True: use `math.isnan`, or compare its size with a limit.
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
}
_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(r"^from qstream\.([\w.]+) import", re.MULTILINE)
_COMPILED: set[Callable[..., Any]] = set()


def kernel(function: Function, uses: Iterable[Any] = ()) -> Function:
    """Compile a loop to be called from Python. `uses` are callees that its file doesn't import."""
    # Numba's cache misses a change to a callee in another file. It names its files after the
    # function, so a digest of all the sources goes into that name.
    sources = (Path(inspect.getfile(each)) for each in (function, *uses))
    names = (each.__qualname__ for each in uses)
    digest = hashlib.sha256("".join([*map(_fingerprint, sources), *names]).encode())
    function.__qualname__ += f"_{digest.hexdigest()[:16]}"
    compiler = numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
    return cast(Function, compiler(function))


def compiled(function: Function) -> Function:
    """Let compiled code call a function. Called from Python, it is still plain Python."""
    overload(function, jit_options={"forceinline": True, **_OPTIONS}, strict=False)(
        lambda *_: function
    )
    _COMPILED.add(function)
    return function


def is_compiled(function: Callable[..., Any]) -> bool:
    return function in _COMPILED


def choice(choose: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """A function that stands for whichever one `choose` picks for the types of its arguments."""

    def chosen(*_: Any) -> Any:
        raise TypeError("this function runs only within a kernel")

    overload(chosen, jit_options={"forceinline": True, **_OPTIONS}, strict=False)(choose)
    return chosen


@functools.cache
def _fingerprint(path: Path) -> str:
    """A digest of a module and of every module of ours that it imports."""
    source = path.read_text(encoding="utf-8")
    imports = (_PACKAGE / f"{name.replace('.', '/')}.py" for name in _IMPORT.findall(source))
    parts = [source, *(_fingerprint(module) for module in imports if module.exists())]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]
