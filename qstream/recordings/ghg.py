"""LI-COR's `.ghg`: a zip of a table, and of metadata that says which inputs carry the wind."""

import configparser
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from qstream.decode.mapping.cells import as_numbers
from qstream.decode.mapping.header import Log
from qstream.decode.options import Options
from qstream.decode.parsers.layout import TextLayout, split
from qstream.decode.roles.names import Heading
from qstream.recordings.archive import File
from qstream.recordings.delimited import DelimitedFile, first_lines, open_text
from qstream.recordings.table import BLOCK_BYTES, Block


class Ghg(DelimitedFile):
    """The sonic reaches the analyser through its auxiliary inputs, perhaps as plain volts."""

    def __init__(self, file: File, options: Options) -> None:
        lines = first_lines(file, options)
        header = next((at for at, line in enumerate(lines) if line.startswith("DATAH\t")), None)
        layout = None
        if header is not None:
            columns = list(map(Heading, split(lines[header], "\t")))
            layout = TextLayout("\t", header + 1, columns, ends_lines=True)
        super().__init__(file, options, layout)

        self._scales: dict[int, tuple[float, float]] = {}
        metadata = _read_metadata(file, options)
        for at, column in enumerate(self.columns):
            said = _entry(metadata, f"col_{at}_")
            if said.get("variable") not in ("u", "v", "w") or self._has(said["variable"]):
                continue
            unit = said.get("unit_in", "")
            if said.get("conversion") in ("gain_offset", "zero_fullscale"):
                self._scales[at], unit = _gain_and_offset(said), said.get("unit_out", "")
            self.columns[at] = Heading(column.name, unit, said["variable"])
            if said["variable"] == "u":
                self.sonic = _sonic(metadata, said.get("instrument"))

    def _has(self, axis: str) -> bool:
        return any(column.axis == axis for column in self.columns)

    def read(self, wanted: Sequence[int], log: Log, strict: bool = True) -> Iterator[Block]:
        for block in super().read(wanted, log, strict):
            for at in self._scales.keys() & wanted:
                gain, offset = self._scales[at]
                values = as_numbers(block.cells[at])
                block.cells[at] = np.where(values == -9999, np.nan, gain * values + offset)
            yield block


def _entry(metadata: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {k.removeprefix(prefix): v for k, v in metadata.items() if k.startswith(prefix)}


def _gain_and_offset(said: Mapping[str, str]) -> tuple[float, float]:
    a, b = (float(said.get(f"{key}_value", "")) for key in "ab")
    if said["conversion"] == "gain_offset":
        return a, b
    # The input's range, from min to max, stands for the range from a to b.
    low, high = (float(said.get(f"{key}_value", "")) for key in ("min", "max"))
    if low == high:
        raise ValueError(f"its metadata gives the input {said['variable']} no range")
    gain = (b - a) / (high - low)
    return gain, a - gain * low


def _sonic(metadata: Mapping[str, str], model: str | None) -> tuple[str, float | None]:
    key = next((k for k, v in metadata.items() if k.endswith("_model") and v == model), None)
    if key is None:
        return model or "", None
    said = _entry(metadata, key.removesuffix("model"))
    if said.get("wformat", "uvw") not in ("uvw", ""):
        raise ValueError(f"its sonic is set to {said['wformat']!r}; only u, v and w can be read")
    offset = float(said["north_offset"]) if said.get("north_offset") else None
    # A Gill's u may lie along its first transducer, 30° anticlockwise of the north spar.
    if offset is not None and (said.get("wref") == "axis" or said["model"].startswith("r2")):
        offset -= 30
    return said["model"], offset


def _read_metadata(table: File, options: Options) -> Mapping[str, str]:
    file = table.beside(f"{table.name.stem}.metadata")
    if file is None:
        return {}
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with open_text(file, options) as stream:
        try:
            parser.read_string(stream.read(BLOCK_BYTES))
            sonics = parser["Instruments"] if parser.has_section("Instruments") else {}
            return {**sonics, **parser["FileDescription"]}
        except (configparser.Error, KeyError):
            raise ValueError(f"{file.name} does not describe its columns") from None
