"""The options of `replay`, and the order of its work."""

from pathlib import Path
from typing import Annotated

from typer import Option

from qstream.cli import reading


@reading.with_options
def replay(
    files: reading.Files,
    task: Annotated[
        str | None,
        Option(
            "--task",
            metavar="TASK",
            help="forecast (the default), frequency, beamform, direction or identify.",
        ),
    ] = None,
    horizon: Annotated[
        str | None, Option(metavar="N", help="How far ahead: samples (2), or a time such as 60s.")
    ] = None,
    target: Annotated[str | None, Option(metavar="wind|gust", help="What to forecast.")] = None,
    filters: Annotated[
        str | None, Option("--filter", metavar="A,B", help="A filter, or several to compare.")
    ] = None,
    ring: Annotated[bool, Option("--ring", help="Join the streams of --by in one ring.")] = False,
    alarm_above: Annotated[
        list[str] | None,
        Option(metavar="LEVEL", help="List an alarm's events: 15, or '40 knots'. May be repeated."),
    ] = None,
    alarm_below: Annotated[
        list[str] | None, Option(metavar="LEVEL", help="Likewise, below.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any setting of a stage. May be repeated."),
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Run the stages of this configuration.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="CSV", help="Write every result; or to NAME.sigmf-meta.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="PNG", help="Draw the results.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    stream: reading.Stream = None,
    **given: str | None,
) -> None:
    """Run recordings through the same stages as the daemon."""
    from qstream.cli.replay import outputs, report
    from qstream.cli.replay.plan import Plan
    from qstream.cli.replay.playback import Playback

    plan = Plan(
        config=config,
        task=task,
        filters=reading.split(filters),
        forecast={"horizon": horizon, "target": target},
        levels={"above": (alarm_above or [None])[-1], "below": (alarm_below or [None])[-1]},
        assignments=assignments or (),
        ring=ring,
    )
    outputs.check_paths(out, plot, inputs=[*files, config] if config else files)
    recording = reading.read(files, kind=plan.kind, limits=plan.limits, **given)
    playback = Playback(recording, reading.stream_names(recording, stream, given["by"]), plan)
    with outputs.opened(out, plot, playback) as writers:
        playback.run(writers)
        reading.warn(recording)
        entries = report.entries(playback)
    print(report.as_json(entries) if as_json else report.as_text(entries))
