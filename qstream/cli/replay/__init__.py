"""`qstream replay`: recordings through the daemon's own engine."""

from pathlib import Path
from typing import Annotated

from typer import Option

from qstream.cli import reading
from qstream.core.errors import InputError


@reading.with_options
def replay(
    files: reading.Files,
    task: Annotated[
        str | None,
        Option(
            "--task",
            metavar="TASK",
            help="forecast (default), frequency, beamform, direction, identify or package:Class.",
        ),
    ] = None,
    horizon: Annotated[
        str | None,
        Option(metavar="N", help="How far ahead: samples (2), a time such as 60s, or several."),
    ] = None,
    target: Annotated[str | None, Option(metavar="wind|gust", help="What to forecast.")] = None,
    filters: Annotated[
        str | None, Option("--filter", metavar="A,B", help="A filter, or several to compare.")
    ] = None,
    levels: Annotated[
        str | None, Option(metavar="A,B", help="Give the probability of passing each of these.")
    ] = None,
    neighbours: Annotated[
        bool, Option("--neighbours", help="Give each stream of --by the others as inputs.")
    ] = False,
    ring: Annotated[bool, Option("--ring", help="Join the streams of --by in one ring.")] = False,
    alarm_above: Annotated[
        list[str] | None,
        Option(metavar="LEVEL", help="List an alarm's events: 15, or '40 knots'. May be repeated."),
    ] = None,
    alarm_below: Annotated[
        list[str] | None, Option(metavar="LEVEL", help="The same, for an alarm on low values.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any setting of a stage. May be repeated."),
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Run the stages of this configuration.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="CSV", help="Write every result; or a beam, to .wav or .sigmf-meta."),
    ] = None,
    plot: Annotated[Path | None, Option(metavar="PNG", help="Draw the results.")] = None,
    events: Annotated[Path | None, Option(metavar="CSV", help="Write every event.")] = None,
    page: Annotated[
        Path | None,
        Option("--report", metavar="HTML", help="Write a report, as `qstream report` does."),
    ] = None,
    start: Annotated[
        str | None, Option("--from", metavar="TIME", help="Before this, only learn: 2024-05-14.")
    ] = None,
    stop: Annotated[str | None, Option("--to", metavar="TIME", help="Stop before this.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    stream: reading.Stream = None,
    **given: str | None,
) -> None:
    """Run recordings through the same stages as the daemon."""
    from qstream.cli.clock import read_time
    from qstream.cli.replay import outputs, report
    from qstream.cli.replay.plan import Plan, read_value
    from qstream.cli.replay.playback import Playback

    if ring and neighbours:
        raise InputError("give either --ring or --neighbours")
    horizons = list(reading.split(horizon))
    plan = Plan(
        config=config,
        task=task,
        filters=reading.split(filters),
        options={
            "horizon": horizons if horizons[1:] else horizon,
            "target": target,
            "levels": list(map(read_value, reading.split(levels))) or None,
        },
        levels={"above": alarm_above or (), "below": alarm_below or ()},
        assignments=assignments or (),
    )
    outputs.check_paths(out, plot, events, page, inputs=[*files, config] if config else files)
    recording = reading.read(files, limits=plan.limits, **plan.wanted, **given)
    names = reading.stream_names(recording, stream, given["by"])
    playback = Playback(
        recording, names, plan, "ring" if ring else "inputs" if neighbours else None
    )
    first = read_time("--from", start, playback.clock, given["timezone"])
    last = read_time("--to", stop, playback.clock, given["timezone"])
    with outputs.opened(out, plot, events, playback) as writers:
        if page is not None:
            from qstream.cli.replay.archiving import ReportFile

            writers.append(ReportFile(page, files, playback, (first, last), given["timezone"]))
        playback.run(writers, first, last)
        reading.warn(recording)
        entries = report.entries(playback)
    print(report.as_json(entries) if as_json else report.as_text(entries))
