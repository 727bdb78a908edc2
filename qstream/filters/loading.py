"""From a filter to its constants: which loop it gets, as machine code or as Python."""

import functools
import logging
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from qstream.core.compiler import is_plain, objection
from qstream.filters import runtime
from qstream.filters.interpreted import Interpreter
from qstream.filters.layout import GUARD, INNER, OWNER, FilterConstants
from qstream.filters.rule import Rule

if TYPE_CHECKING:
    from qstream.filters.filter import Filter

log = logging.getLogger(__name__)

_TRIED: set[tuple[Rule, Any]] = set()
_SHARED: dict[tuple[Any, ...], Interpreter] = {}


def needs_interpreter(filter: "Filter") -> bool:
    """Whether the rule is a user's that must run as Python. It raises what a first update does."""
    rule = filter.layout.rule
    if rule.is_built_in:
        return False
    if (key := (rule, filter.layout.state_shapes)) not in _TRIED:
        _try_in_python(filter)
        _TRIED.add(key)
    return is_plain() or not _compiles(rule)


def shared_interpreter(filter: "Filter") -> Interpreter:
    """The one for all of a stage's streams, which lives as long as the process."""
    rule = _as_compiled_code_sees(filter) if is_plain() else filter.like()
    key = (type(rule), is_plain(), *filter.parameters.items())
    return _SHARED.setdefault(key, Interpreter(rule, shared=True))


def load(filter: "Filter", interpreter: Interpreter | None) -> FilterConstants:
    """The filter's loop, compiled if need be, and the array that describes the filter to it."""
    layout = filter.layout
    inner = (runtime.interpreter_address if interpreter else runtime.rule_address)(layout.rule)
    guard = runtime.guard_address() if layout.guarded else 0
    numbers = layout.pack(filter, {GUARD: guard, INNER: inner, OWNER: id(interpreter)})
    networked = filter.topology.is_linked or isinstance(filter.parameters.get("mu"), tuple)
    return runtime.network_address() if networked else inner, numbers


def _as_compiled_code_sees(filter: "Filter") -> "Filter":
    left_out = [name for name in filter.declared if filter.parameters[name] is None]
    seen = filter.like(**dict.fromkeys(left_out, math.nan))
    vars(seen)["layout"] = filter.layout
    return seen


def _try_in_python(filter: "Filter") -> None:
    """Make updates where a wrong index raises an error: compiled code doesn't check."""
    (w, memory), planes = filter.start(), filter.model.planes
    x, e = np.ones((planes, filter.shape[1])), np.ones(filter.targets)
    trial, power = _as_compiled_code_sees(filter), x.size if filter.layout.guarded else math.nan
    if isinstance(mu := vars(trial).get("mu"), tuple):
        vars(trial)["mu"] = mu[-1]
    given = e.copy(), np.float64(x.size), power, 1.0, filter.nodes - 1
    with np.errstate(all="ignore"):
        Interpreter(trial).update(memory[0], w[0], tuple(x) if planes > 1 else x[0], e, *given)


@functools.cache
def _compiles(rule: Rule) -> bool:
    try:
        runtime.rule_address(rule)
    except Exception as error:  # Numba has no one class for all that it can't compile.
        message = "%s runs in Python, which is slow, as Numba can't compile it: %s"
        log.warning(message, rule.update.__qualname__, objection(error))
        return False
    return True
