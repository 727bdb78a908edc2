"""The pieces from which each part declares its own section of the configuration."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

_SECONDS_IN = {"ms": 1e-3, "s": 1.0, "min": 60.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_DURATION = re.compile(rf"\s*(\d+\.?\d*|\.\d+)\s*({'|'.join(_SECONDS_IN)})\s*", re.IGNORECASE)


def parse_duration(text: str) -> float:
    """Seconds in a duration that has a unit.

    >>> parse_duration("1.5 min")
    90.0
    """
    if match := _DURATION.fullmatch(text):
        return float(match[1]) * _SECONDS_IN[match[2].lower()]
    raise ValueError(f"expected a duration such as 500ms, 60s, 10min or 1h, got {text!r}")


def _as_seconds(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _beside_configuration(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


Seconds = Annotated[float, BeforeValidator(_as_seconds), Field(ge=0)]
"""A number of seconds, or a duration with a unit."""
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
"""One string, or a list of them."""
LocalPath = Annotated[Path, AfterValidator(_beside_configuration)]
"""A path, taken from the configuration file's folder."""


SECOND_SENSOR = "~"
"""Where two sensors would have one stream, the second's name ends in this and a short label."""
_ENDING = rf"(?:{SECOND_SENSOR}[0-9A-Za-z]{{1,3}})"


def first_sensor(stream: str) -> str:
    return re.sub(rf"{_ENDING}+$", "", stream)


def compile_patterns(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """An expression whose `fullmatch` accepts stream names; only `*` is special.

    What names a stream also names a second sensor on it, with its results and alarms.

    >>> matches = compile_patterns(("mast/*", "gusts/quay/alarms/red")).fullmatch
    >>> bool(matches("mast/north/10m")), bool(matches("gusts/quay~II/alarms/red"))
    (True, True)
    """

    def literal(text: str) -> str:
        return re.escape(text).replace("/", f"{_ENDING}{{0,2}}/")

    def translate(pattern: str) -> str:
        first, *rest = map(literal, pattern.split("*"))
        # Atomic groups keep the time linear in the length of the name.
        middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
        return (f"{first}{middle}.*{rest[-1]}" if rest else first) + f"{_ENDING}{{0,2}}"

    return re.compile("|".join(map(translate, patterns)), re.DOTALL)


class Section(BaseModel):
    """A table of the configuration. An unknown key is an error that suggests the nearest one."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in table if isinstance(table, dict) else ():
            if key not in known:
                raise ValueError(f"unknown key {key!r}; {suggest(key, known)}")
        return table


def suggest(word: str, known: list[str]) -> str:
    """Advice for someone who wrote `word` where one of `known` belongs."""
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"


def explain(error: ValidationError) -> str:
    """Each fault on a line of its own: the key, then the cause."""
    lines = []
    for fault in error.errors():
        place = ".".join(str(part) for part in fault["loc"] if part != "[key]")
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] in ("greater_than", "greater_than_equal", "less_than", "less_than_equal"):
            cause += f", got {fault['input']}"
        lines.append(f"{place}: {cause}" if place else cause)
    return "\n".join(lines)


class Limits(Section):
    """What the daemon refuses, so that no input can exhaust it."""

    message_bytes: int = Field(default=16 * 2**20, ge=1024)
    """The largest message. At four times this, ZeroMQ cuts the connection."""
    queue_bytes: int = Field(default=64 * 2**20, ge=1024)
    """The size of the queue of each source, sink and ring."""
    nesting: int = Field(default=16, ge=4, le=200)
    """The deepest JSON."""
    fields: int = Field(default=64, ge=1)
    """The most fields in a message."""
    name_bytes: int = Field(default=256, ge=1)
    """The longest name of a stream."""
    streams: int = Field(default=10_000, ge=1)
    """The most streams in memory. Those with saved alarms may take it to twice this."""
    filter_bytes: int = Field(default=64 * 2**20, ge=1024)
    """The most memory for one stage on one stream."""
    unpacked_bytes: int = Field(default=16 * 2**30, ge=1024)
    """The most that a compressed recording may hold."""
    idle: Seconds = 3600.0
    """The silence, at least ten sampling intervals, after which a stream leaves memory. It resumes
    from its checkpoint."""


def share_a_name(pattern: str, other: str) -> bool:
    """Whether some name could match both."""
    if "*" not in pattern:
        pattern, other = other, pattern
    if "*" not in other:
        return bool(compile_patterns((pattern,)).fullmatch(other))
    # The stars can absorb all that lies between, so only the two ends need agree.
    (head, *_, tail), (start, *_, end) = pattern.split("*"), other.split("*")
    heads = head.startswith(start) or start.startswith(head)
    return heads and (tail.endswith(end) or end.endswith(tail))
