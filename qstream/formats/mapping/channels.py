"""The channels of an antenna array, or the nodes of a network, and their wanted signal."""

from collections.abc import Sequence

import numpy as np

from qstream.arrays import Array
from qstream.errors import InputError
from qstream.formats.mapping.cells import as_numbers
from qstream.formats.mapping.header import Cells, Header, Log
from qstream.formats.mapping.signals import Signal, numeric_columns
from qstream.formats.options import Options
from qstream.formats.roles import names
from qstream.formats.roles.names import Column
from qstream.formats.roles.role import ASSUMED, GIVEN, NAMED, NotFoundError, Role, given_roles

_PAIRS = (("re", "im"), ("real", "imag"), ("i", "q"))
_REFERENCE = r"(?:d|ref|reference|desired)\d*(?:re|real|i)?\d*"


class Channels(Signal):
    """Each is one column, or two that are named for the real and imaginary parts.

    Real samples stay real. So do quaternions and regressors, which have a third axis.
    """

    def __init__(self, header: Header, head: dict[int, Cells], options: Options) -> None:
        super().__init__(header, head, options)
        self._network = options.kind == "network"
        columns = header.columns
        pairs = _imaginary_parts([names.words(column.name) for column in columns])
        said = given_roles(columns, options.columns, ("x", "d"), repeat=True)
        given = [role.column for role in said if role.name != "d"]
        wanted = [role.column for role in said if role.name == "d"]
        wanted += [names.find(columns, name, "--reference") for name in options.reference]
        if both := set(given) & set(wanted):
            raise InputError(f"{names.join(columns, both)} can't be an input and a reference too")
        reference = wanted or [at for at in names.named(columns, _REFERENCE) if at not in given]
        inputs = given or _likely(
            columns, [at for at in numeric_columns(head) if at not in reference], pairs
        )
        x, d = (
            [Role(name, at, evidence) for at in chosen if at not in pairs.values()]
            for name, chosen, evidence in (
                ("x", inputs, GIVEN if given else ASSUMED),
                ("d", reference, GIVEN if wanted else NAMED),
            )
        )
        if not x:
            raise NotFoundError
        if self._network and len(d) != len(x):
            advice = f"name as many with --reference as with --columns. {names.listing(columns)}"
            if len(x) == 2 and not d:
                each = (f"--reference {names.spell(columns, [role.column])}" for role in x[::-1])
                advice = f"say which is the wanted one, with {' or '.join(each)}"
            raise InputError(f"a network needs an input and a wanted signal at each node: {advice}")
        if not self._network and len(d) > 1:
            raise InputError(f"an array has one reference: choose from {self.listed(d)}")
        self._inputs, self._paired = len(x), [role.column in pairs for role in x + d]
        self.roles = (
            x + d + [r._replace(column=pairs[r.column]) for r in x + d if r.column in pairs]
        )
        self._complex = any(
            as_numbers(head[at][:100]).dtype.kind == "c" for at in inputs if at in head
        )
        self.description = f"channels {self.listed(x)}"
        if d:
            self.description += f" with the reference {self.listed(d)}"

    def read(self, cells: dict[int, Cells], log: Log, place: str) -> Array:
        real, imaginary = np.split(super().read(cells, log, place), [len(self._paired)], axis=1)
        if real.ndim > 2 or not (imaginary.size or self._complex or real.dtype.kind == "c"):
            return real
        real = real.astype(np.complex128)
        real[:, self._paired] += 1j * imaginary
        return real

    def fields(self, values: Array) -> dict[str, Array]:
        inputs, reference = np.split(values, [self._inputs], axis=1)
        fields = {self.options.field or "x": inputs}
        if reference.size:
            fields[self.options.reference_field] = reference if self._network else reference[:, 0]
        return fields


def _likely(columns: Sequence[Column], numeric: list[int], pairs: dict[int, int]) -> list[int]:
    """Beside complex channels, a real column is something else. And x9 comes before x10."""
    found = [at for at in numeric if at in pairs] or numeric
    words = [names.words(columns[at].name) for at in found]
    if (
        words == sorted(words)
        and len({tuple(w for w in each if not w.isdigit()) for each in words}) == 1
    ):
        found.sort(key=lambda at: [word.zfill(20) for word in names.words(columns[at].name)])
    return found


def _imaginary_parts(words: list[tuple[str, ...]]) -> dict[int, int]:
    """For each column that is a real part, the column of the imaginary one."""
    where = {said: at for at, said in enumerate(words)}
    return {
        at: where[partner]
        for at, said in enumerate(words)
        for real, imaginary in _PAIRS
        if real in said
        and (partner := tuple(imaginary if word == real else word for word in said)) in where
    }
