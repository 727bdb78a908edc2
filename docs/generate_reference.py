"""Writes reference.md from the settings' docstrings, the commands' help and the metrics.

python docs/generate_reference.py
"""

import ast
import inspect
import json
import pkgutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.main import get_command

from qstream.alarms.groups import GroupSettings
from qstream.cli import build_app
from qstream.config import LogSettings, MetricsSettings, StateSettings
from qstream.config.cluster import ClusterSettings, NatsSettings, NodeSettings
from qstream.core.reader_options import ReaderOptions
from qstream.core.settings import Limits
from qstream.decode.parsers import PAYLOADS
from qstream.decode.parsers.device import WindPaths
from qstream.decode.parsers.payload import Payload
from qstream.monitoring.metrics import METRICS
from qstream.net.credentials import Credentials, TokenSettings
from qstream.net.link import SinkSettings
from qstream.net.mqtt import Broker
from qstream.net.zeromq import Endpoint
from qstream.sinks import SINKS
from qstream.sinks.rotation import FileSink
from qstream.sources import SOURCES
from qstream.sources.carrier import Carrier
from qstream.tasks import TASKS
from qstream.tasks.array.geometry import ArrayTask
from qstream.toolkit.filtering import FilterChoice
from qstream.toolkit.settings import AlarmSettings, HistorySettings, StageSettings

PAGE = Path(__file__).with_name("reference.md")
Model = type[BaseModel]

INTRODUCTION = """\
# Reference

<!-- Written by generate_reference.py from the code. Edit the docstrings, and run it again. -->

Every [configuration key](#stages), [command](#commands) and [metric](#metrics).

A configuration is one TOML file of `[sources.NAME]`, `[stages.NAME]` and `[sinks.NAME]` tables.
Paths start from its folder. A duration is a number of seconds, or text such as `"10min"`. In a
pattern, `*` stands for any text, `/` included."""

METRICS_INTRODUCTION = """\
A stream's series have the labels `stage` and `stream`, and where they apply `node`, `horizon`,
`level`, `phase` or `source`. The MSD's `reference` is `truth` or `wiener` (least squares). The
daemon's own series have `source`, `sink` or `partition`. "Recent" is about 1,000 samples; for skill
and coverage it is 2,000, or 50 horizons if that is more."""

SHARED: dict[Model, str] = {
    ReaderOptions: "Table keys",
    Endpoint: "ZeroMQ keys",
    Broker: "MQTT keys",
    NatsSettings: "NATS keys",
    Credentials: "Login keys",
    TokenSettings: "Token keys",
    SinkSettings: "Result keys",
    FileSink: "File keys",
    ArrayTask: "Array keys",
}
"""Keys that several tables take, each set under one heading."""
LISTED_FIRST = StageSettings, Payload
"""Keys that head their chapter, and so need no link from its tables."""
SHARED_BY_COMMANDS = "init", "inspect", "replay", "send"


class Declaration(NamedTuple):
    annotation: str
    docstring: str


@cache
def declarations(model: type) -> dict[str, Declaration]:
    """The attributes that this class itself declares with a docstring."""
    (definition,) = ast.parse(inspect.getsource(model)).body
    found = {}
    for statement, following in pairwise(getattr(definition, "body", ())):
        match statement, following:
            case (
                ast.AnnAssign(target=ast.Name(id=name), annotation=annotation),
                ast.Expr(value=ast.Constant(value=str(text))),
            ):
                found[name] = Declaration(ast.unparse(annotation), " ".join(text.split()))
    return found


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    cells = [[cell.replace("|", r"\|") for cell in row] for row in (header, *rows)]
    lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join([lines[0], "|" + "---|" * len(cells[0]), *lines[1:]]) if lines[1:] else ""


def in_units(value: float, units: Mapping[str, int]) -> str:
    """In the largest of `units` that divides it, or else the last."""
    unit = next((unit for unit, size in units.items() if value % size == 0), [*units][-1])
    return f"{value / units[unit]:g} {unit}"


def default_of(name: str, field: FieldInfo, annotation: str) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, tuple) and len(value) == 1:
        (value,) = value
    if isinstance(value, FilterChoice):
        value = value.type
    if value in (None, "", (), {}):
        return ""
    if value and "Seconds" in annotation:
        return in_units(value, {"d": 86400, "h": 3600, "min": 60, "s": 1})
    if name.endswith("_bytes"):
        return in_units(value, {"GiB": 2**30, "GB": 10**9, "MiB": 2**20, "KiB": 2**10, "bytes": 1})
    return f"`{value:g}`" if isinstance(value, float) else f"`{json.dumps(value, default=str)}`"


def key_row(name: str, field: FieldInfo, declaration: Declaration) -> list[str]:
    meaning = declaration.docstring
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    if not all(choice in meaning for choice in choices):
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    return [f"`{name}`", default_of(name, field, declaration.annotation), meaning]


def key_rows(model: Model, elsewhere: Iterable[Model]) -> Iterator[list[str]]:
    """A row for each key, but those that are described with one of the classes `elsewhere`."""
    described = {base for other in elsewhere for base in other.__mro__}
    for name, field in model.model_fields.items():
        bases = model.__mro__[: model.__mro__.index(BaseModel)]
        if owner := next((base for base in bases if name in declarations(base)), None):
            if owner not in described:
                yield key_row(name, field, declarations(owner)[name])
        elif name != "type":
            raise ValueError(f"{model.__name__}.{name} needs a docstring under it")


def link(heading: str) -> str:
    return f"[{heading}](#{heading.lower().replace(' ', '-')})"


def keys(model: Model, *, summary: str = "") -> Iterator[str]:
    """What a table is for, where its shared keys are, and its own keys."""
    bases = [base for base in SHARED if base is not model and issubclass(model, base)]
    nearest = [base for base in bases if sum(issubclass(each, base) for each in bases) == 1]
    elsewhere = [base for base in LISTED_FIRST if base is not model and issubclass(model, base)]
    links = [link(SHARED[base]) for base in nearest]
    if issubclass(model, Carrier):
        links.insert(0, link("Payloads"))
        if Payload in elsewhere:  # A source that has the keys of its default payload.
            elsewhere.append(pkgutil.resolve_name(PAYLOADS["json"]))
            links.remove(link(SHARED[ReaderOptions]))
    yield " ".join([summary, f"See also {', '.join(links)}." if links else ""]).strip()
    yield table(["Key", "Default", "Meaning"], key_rows(model, [*bases, *elsewhere]))


def sections(models: Mapping[str, Model]) -> Iterator[str]:
    for heading, model in models.items():
        yield f"### {heading}"
        yield from keys(model)


def kinds(noun: str, paths: Mapping[str, str]) -> Iterator[str]:
    """A section for each class in a registry, with the first paragraph of its docstring."""
    for path in dict.fromkeys(paths.values()):
        model = pkgutil.resolve_name(path)
        yield f"### {noun} {' or '.join(f'`{name}`' for name in paths if paths[name] == path)}"
        yield from keys(model, summary=" ".join((model.__doc__ or "").split("\n\n")[0].split()))


def configuration() -> Iterator[str]:
    yield "## Stages"
    yield from keys(StageSettings)
    yield from sections(
        {"`alarms.NAME`": AlarmSettings, "`filter`": FilterChoice, "`history`": HistorySettings}
    )
    yield from kinds("Task", TASKS)
    yield "## Sources"
    yield from kinds("Source", SOURCES)
    yield "## Payloads"
    yield from keys(Payload)
    yield from kinds("Payload", PAYLOADS)
    yield from sections({"`fields.wind`": WindPaths})
    yield "## Sinks"
    yield from kinds("Sink", SINKS)
    yield "## Other tables"
    yield from sections(
        {
            "`[groups.NAME]`": GroupSettings,
            "`[metrics]`": MetricsSettings,
            "`[state]`": StateSettings,
            "`[log]`": LogSettings,
            "`[limits]`": Limits,
            "`[cluster]`": ClusterSettings,
            "`[node]`": NodeSettings,
        }
    )
    yield "## Shared keys"
    yield from sections({heading: model for model, heading in SHARED.items()})


def leaves(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each command by its name, such as `state list`."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from leaves(command, f"{name} ")
        else:
            yield prefix + name, command


def option_row(option: Any) -> tuple[str, str]:
    usage = " ".join(filter(None, ["/".join(option.opts + option.secondary_opts), option.metavar]))
    meaning, default = option.help, option.default
    if default is not None and not option.is_flag:
        meaning += f" Default: `{f'{default:g}' if isinstance(default, float) else default}`."
    return f"`{usage}`", meaning


def argument_name(argument: Any) -> str:
    name = (argument.metavar or argument.name.upper()).strip("[]") + "..." * (argument.nargs < 0)
    return name if argument.required else f"[{name}]"


def commands() -> Iterator[str]:
    found = dict(leaves(get_command(build_app())))
    options = {
        name: [option_row(each) for each in command.params if each.param_type_name == "option"]
        for name, command in found.items()
    }
    counts = Counter(row for name in SHARED_BY_COMMANDS for row in options[name])
    shared = [row for row, count in counts.items() if count == len(SHARED_BY_COMMANDS)]
    yield "## Commands"
    yield "The exit status is 2 for a wrong call, configuration or file, and 1 for other failures."
    for name, command in found.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield f"### `{' '.join(['qstream', name, *map(argument_name, arguments)])}`"
        yield " ".join(command.help.split()) + (
            f" See also {link('Reading options')}." if name in SHARED_BY_COMMANDS else ""
        )
        rows = [(f"`{argument_name(each)}`", each.help) for each in arguments if each.help]
        rows += [row for row in options[name] if row not in shared]
        yield table(["Argument", "Meaning"], rows)
    yield "### Reading options"
    yield table(["Option", "Meaning"], shared)


def metrics() -> Iterator[str]:
    rows = {name: (metric.kind, metric.meaning) for name, metric in METRICS.items()}
    for path in TASKS.values():
        for name, meaning in pkgutil.resolve_name(path).gauges.items():
            rows[name] = "gauge", meaning.removesuffix(".") + "."
    yield "## Metrics"
    yield METRICS_INTRODUCTION
    named = ((f"`qstream_{name}`", *row) for name, row in rows.items())
    yield table(["Metric", "Type", "Meaning"], named)


def reference() -> str:
    return (
        "\n\n".join(filter(None, [INTRODUCTION, *configuration(), *commands(), *metrics()])) + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
