"""Run the speed benchmarks, and write their tables and chart into the manual.

make bench

With `--quick` it runs on tiny sizes, and writes into a temporary folder.
"""

import os
import platform
import re
import tempfile
import time
from pathlib import Path

import numba
from matplotlib.figure import Figure

from benchmarks import array_daemon, kernels, messages, start, ways
from benchmarks.measure import QUICK, Row, rounded, tables

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- written by make bench -->"


def machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores; "
        f"Python {platform.python_version()}, Numba {numba.__version__}"
    )


def chart(rows: list[Row]) -> Figure:
    peers = [row for row in rows if row.other and not row.is_limit]
    limits = [row for row in rows if row.is_limit]
    figure = Figure(figsize=(9, 0.27 * len(peers + limits) + 1.6), layout="constrained")
    above, below = figure.subplots(2, height_ratios=[len(peers), len(limits)])
    for axes, own, ratios, colour, title in (
        (above, peers, [1 / row.ratio for row in peers], "tab:blue", "Times as fast as a peer"),
        (below, limits, [row.ratio for row in limits], "tab:gray", "Times as long as a limit"),
    ):
        labels = [f"{row.work} / {row.other}".replace("`", "") for row in own]
        axes.use_sticky_edges = False
        bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colour)
        axes.bar_label(bars, list(map(rounded, ratios)), padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel=title, ylim=(len(own) - 0.4, -0.6), xmargin=0.12)
        axes.tick_params(labelsize=8)
    return figure


def main() -> None:
    began, rows = time.monotonic(), list[Row]()
    for part in (kernels, messages, array_daemon, start):
        rows += part.rows()
        print(f"{part.__name__} is done after {time.monotonic() - began:.0f} s", flush=True)
    table_of_ways, limits = ways.run()
    rows += limits

    written = f"Measured on: {machine()}.\n\n{tables(rows)}", table_of_ways
    parts = (DOCS / "performance.md").read_text(encoding="utf-8").split(MARK)
    parts[1::2] = (f"\n{text}\n\n" for text in written)
    folder = Path(tempfile.mkdtemp()) if QUICK else DOCS
    (folder / "images").mkdir(exist_ok=True)
    (folder / "performance.md").write_text(MARK.join(parts), encoding="utf-8")
    chart(rows).savefig(folder / "images" / "performance.png", dpi=100)
    print(*written, f"Written into {folder} after {time.monotonic() - began:.0f} s", sep="\n\n")


if __name__ == "__main__":
    main()
