"""Named tuples of arrays, which may be nested: the form that all state has."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from qstream.core.arrays import Array
from qstream.core.errors import StateMismatchError


def transform(change: Callable[..., Array], state: Any, *others: Any) -> Any:
    """A state of the same form, with `change` applied to each array and to those of `others`."""
    if isinstance(state, tuple):
        parts = [transform(change, *each) for each in zip(state, *others, strict=True)]
        return type(state)(*parts) if hasattr(state, "_fields") else tuple(parts)
    return change(state, *others)


def leaves(state: Any) -> Iterator[Array]:
    """Each array, in order."""
    if isinstance(state, tuple):
        for part in state:
            yield from leaves(part)
    else:
        yield state


def arrays(state: Any, name: str = "") -> Iterator[tuple[str, Array]]:
    """Each live array under its dotted name. A field of a record array counts as an array.

    >>> import collections, numpy as np
    >>> State = collections.namedtuple("State", "weights means")
    >>> list(dict(arrays(State(np.zeros(3), np.zeros(1, [("fast", float), ("slow", float)])))))
    ['weights', 'means.fast', 'means.slow']
    """
    if isinstance(state, tuple):
        parts = zip(getattr(state, "_fields", range(len(state))), state, strict=True)
    elif state.dtype.names:
        parts = ((field, state[field]) for field in state.dtype.names)  # type: ignore[assignment]
    else:
        yield name, state
        return
    for field, part in parts:
        yield from arrays(part, f"{name}.{field}" if name else str(field))


def by_field(saved: Mapping[str, Array]) -> dict[str, Array]:
    """Saved arrays, with each field of a record array under its own dotted name."""
    return dict(field for name, values in saved.items() for field in arrays(values, name))


def fill(state: Any, saved: Mapping[str, Array], name: str = "") -> None:
    """Copy saved arrays into those of the same name. An array that was not saved stays as it is."""
    for key, values in arrays(state, name):
        if key in saved:
            if saved[key].shape != values.shape:
                raise StateMismatchError(f"{key} was {saved[key].shape}, and is {values.shape}")
            values[...] = saved[key]
