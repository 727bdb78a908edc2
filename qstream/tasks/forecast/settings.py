"""The settings of a `forecast` stage that need reading: its horizons and its filter."""

from typing import Annotated, Any, Literal, Self, TypeAlias, get_args

from pydantic import BeforeValidator, model_validator

from qstream.toolkit import FILTERS, FilterChoice, RefusalError, parse_duration, suggest

BuiltIn: TypeAlias = Literal["default", "persistence", "mean"]
_FORMS = ("anchored", "increments")
_MOST_SAMPLES = 2**31
_MOST_LISTED = 16


class ForecastFilter(FilterChoice):
    """A filter of the family: on the last samples, on running means, or on the last steps."""

    anchored: bool = False
    increments: bool = False

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        if self.anchored and self.increments:
            raise ValueError("a filter is anchored or on increments, not both")
        on_means = self.anchored or (self.kind.networked and not self.increments)
        if self.taps is not None and on_means:
            raise ValueError("an anchored filter has no taps: its inputs are six running means")
        return self

    def _given(self) -> dict[str, Any]:
        return {name: value for name, value in super()._given().items() if name not in _FORMS}


def samples_in(seconds: float, dt: float | None, need: str) -> int:
    """The nearest whole number of samples, and at least one."""
    if not dt:
        advice = "give the samples times, or state their `rate` (in a replay, give --rate)"
        raise RefusalError("rate", f"{need} needs the sampling rate: {advice}")
    return max(1, round(min(seconds / dt, _MOST_SAMPLES)))


def write_duration(seconds: float) -> str:
    """A duration as people say it.

    >>> [write_duration(seconds) for seconds in (0.1, 90, 1800, 21600)]
    ['0.1 s', '90 s', '30 min', '6 h']
    """
    seconds = float(f"{seconds:.5g}")
    for size, unit in ((3600, "h"), (60, "min")):
        if seconds >= size and seconds % size == 0:
            return f"{seconds / size:g} {unit}"
    return f"{seconds:.4g} s"


def _read_list(given: Any) -> tuple[Any, ...]:
    """One value, a list of them, or a list with commas as a command line has it."""
    if isinstance(given, str):
        return tuple(part.strip() for part in given.split(","))
    values = tuple(given) if hasattr(given, "__iter__") else (given,)
    if len(values) > _MOST_LISTED:
        raise ValueError(f"expected at most {_MOST_LISTED} values, got {len(values)}")
    return values


def _read_horizon(given: Any) -> int | str:
    text = str(given).strip()
    horizon = int(text) if text.removeprefix("-").isdecimal() else text
    try:
        if 0 < (parse_duration(text) if horizon == text else int(text)) < _MOST_SAMPLES:
            return horizon
    except ValueError:
        pass
    raise ValueError(f"expected a count of samples or a duration such as 60s, got {given!r}")


def _read_horizons(given: Any) -> tuple[int | str, ...]:
    return tuple(map(_read_horizon, _read_list(given) or [given]))


def _read_filter(given: Any) -> Any:
    if isinstance(given, ForecastFilter):
        return given
    table = dict(given) if isinstance(given, dict) else {"type": given}
    name = str(table.get("type", ""))
    if name.lower() in get_args(BuiltIn):
        if len(table) > 1:
            raise ValueError(f"{name} takes no parameters")
        return name.lower()
    form, _, kind = name.partition("-")
    if form.lower() in _FORMS:
        table |= {"type": kind, form.lower(): True}
    if ":" not in name and str(table.get("type", "")).lower() not in FILTERS:
        formed = (f"{form}-{kind}" for form in _FORMS for kind in ("qlms", "qnlms", "rls"))
        names = [*get_args(BuiltIn), *FILTERS, *formed]
        raise ValueError(f"unknown filter {name!r}; {suggest(name, names)}")
    return ForecastFilter.model_validate(table)


Horizons = Annotated[tuple[int | str, ...], BeforeValidator(_read_horizons)]
Levels = Annotated[tuple[float | str, ...], BeforeValidator(_read_list)]
Chosen = Annotated[BuiltIn | ForecastFilter, BeforeValidator(_read_filter)]
