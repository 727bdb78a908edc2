"""`qstream compile`: do now the compiling that a first start would."""

from pathlib import Path
from typing import Annotated

from typer import Argument


def compile(
    path: Annotated[
        Path | None,
        Argument(metavar="[CONFIG]", help="Without one, each task with its default filters."),
    ] = None,
) -> None:
    """Compile all that a configuration can reach, so that a start runs at full speed at once."""
    from qstream.config import load, parse
    from qstream.core import cache
    from qstream.daemon.compiling import rehearse

    config = load(path) if path else parse({"stages": _DEFAULTS})
    folder = cache.writable_folder()
    for name, task in config.stages.items():
        rehearse(name, task, config.limits)
        print(f"stage {name} is compiled", flush=True)
    if cache.unsaved:
        raise OSError("the compiled code could not be saved; set NUMBA_CACHE_DIR")
    if folder:
        print(f"The cache is {folder}")


_DEFAULTS = {
    "forecast": {"task": "forecast", "alarms": {"any": {"above": 1}}},
    "gusts": {"task": "forecast", "target": "gust", "alarms": {"any": {"above": 1}}},
    "frequency": {"task": "frequency", "alarms": {"any": {"below": "1 V"}}},
    "beamform": {"task": "beamform"},
    "look": {"task": "beamform", "look": 0, "spacing": 0.5},
    "direction": {"task": "direction", "spacing": 0.5},
    "identify": {"task": "identify"},
}
