"""`qstream reproduce`: the published experiments, as figures and a table."""

import functools
import json
from pathlib import Path
from typing import Annotated

import typer

from qstream.core.errors import InputError


def reproduce(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the figures and results.json.")
    ] = Path("reproduction"),
) -> None:
    """Run the published experiments, and compare each claim with our figure."""
    from rich.console import Console
    from rich.progress import Progress
    from rich.table import Table

    from qstream.experiments import EXPERIMENTS

    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}") from None

    table, results = Table("Published claim", "Our figure", "Agrees", show_lines=True), {}
    own = Table("Our finding, which the papers don't claim", "Our figure", show_lines=True)
    with Progress(console=Console(stderr=True)) as progress:
        for name, run in EXPERIMENTS.items():
            track = functools.partial(progress.track, description=name)
            claims, findings, measured, figures = run(track)
            for stem, figure in figures.items():
                figure.savefig(out / f"{stem}.png", dpi=100)
            for claim in claims:
                table.add_row(claim.published, claim.ours, "yes" if claim.agrees else "no")
            for finding in findings:
                own.add_row(*finding)
            results[name] = {
                "claims": [claim._asdict() for claim in claims],
                "findings": [finding._asdict() for finding in findings],
                **measured,
            }
    text = json.dumps(results, indent=2, ensure_ascii=False)
    (out / "results.json").write_text(text + "\n", encoding="utf-8")
    Console().print(table, own)
    typer.echo(f"The figures and results.json are in {out}", err=True)
