"""What a rule's `update` may ask for, and what decides the machine code round it."""

import dis
import functools
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

Update = TypeVar("Update", bound=Callable[..., None])
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]
Outline: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]
"""Each array's name, and its shape with 0 for any axis that is not `Fixed`."""

GIVEN = ("d", "energy", "power", "weight", "node")
"""The values that `update` may name, besides its own arrays."""
WINDOW = ("window.regressors", "window.targets", "window.errors", "window.new")
"""The arrays that `window.slide` takes. `update` may name the regressors and the errors."""
FROM_WINDOW = {"regressors": "window.regressors", "errors": "window.errors"}
PADDED: set[Callable[..., Any]] = set()


class Fixed(int):
    """The length of a short axis, which is compiled into the loop so that it unrolls."""


def takes_padding(update: Update) -> Update:
    """Mark an update whose work is the same if w and x have more taps, all zero.

    A complex or quaternion filter then fills whole vectors. Taps that are left over go singly, at
    which six quaternions took longer than sixteen.
    """
    PADDED.add(update)
    return update


class Rule(NamedTuple):
    """All that decides a loop's machine code. Sizes and the parameters' values do not."""

    update: Callable[..., Any]
    planes: int
    normalised: bool
    parameters: tuple[tuple[str, type], ...]
    memory: Outline
    scratch: Outline

    @property
    def takes(self) -> frozenset[str]:
        """Those of `GIVEN` that the update names."""
        return frozenset(arguments(self.update)).intersection(GIVEN)

    @property
    def is_built_in(self) -> bool:
        return self.update.__module__.startswith(f"{__package__}.")


def outline(shapes: Shapes) -> Outline:
    """Shapes as a `Rule` has them."""
    return tuple(
        (name, tuple(int(n) if isinstance(n, Fixed) else 0 for n in shape))
        for name, shape in shapes.items()
    )


@functools.cache
def arguments(update: Callable[..., Any]) -> tuple[str, ...]:
    """The names that `update` takes after self, w, x and e."""
    return tuple(inspect.signature(update).parameters)[4:]


def pick_arguments(update: Callable[..., Any], known: Mapping[str, Any]) -> list[Any]:
    """What `update` names, from the given values and all the arrays."""
    return [known[name if name in known else FROM_WINDOW[name]] for name in arguments(update)]


@functools.cache
def check_update(update: Callable[..., Any], memory: tuple[str, ...], *scratch: str) -> None:
    """Refuse an update that can't be called, or whose work would be lost."""
    names = list(inspect.signature(update).parameters)
    known = (*GIVEN, *FROM_WINDOW, *memory, *scratch)
    if len(names) < 4 or not set(names[4:]) <= set(known):
        wanted = f"self, w, x, e, and then any of {', '.join(known)}"
        raise TypeError(f"{update.__qualname__} must take {wanted}; it takes {', '.join(names)}")
    for before, step in itertools.pairwise(dis.get_instructions(update)):
        in_place = before.opname == "BINARY_OP" and before.argrepr.endswith("=")
        if step.opname == "STORE_FAST" and step.argval in (names[1], *memory) and not in_place:
            advice = f"as in `{step.argval} += ...` or `{step.argval}[:] = ...`"
            raise TypeError(f"{update.__qualname__} must change {step.argval} in place, {advice}")
