"""Run the speed benchmarks, and write their table and chart into the manual.

make bench
"""

import os
import platform
import re
from pathlib import Path

import numba
from matplotlib.figure import Figure

from benchmarks import array_daemon, beside_released, daemon, forecast, kernels, messages, page
from benchmarks.measure import Row, show

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CHART = PAGE.parent / "images" / "performance.png"
MARK = "<!-- written by make bench -->"


def machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores; "
        f"Python {platform.python_version()}, Numba {numba.__version__}"
    )


def table(rows: list[Row]) -> str:
    lines = [
        f"Measured on: {machine()}.",
        "",
        "| Work | Target | Measured | Met |",
        "|---" * 4 + "|",
    ]
    lines += [
        f"| {r.work} | {r.target} | {r.measured} | {'yes' if r.met else '**no**'} |" for r in rows
    ]
    return "\n".join(lines)


def chart(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(9, 0.26 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    labels = [f"{row.work}: {row.target}".replace("`", "") for row in rows]
    colours = ["tab:blue" if row.met else "tab:red" for row in rows]
    bars = axes.barh(labels, [row.ratio - 1 for row in rows], left=1, color=colours)
    axes.bar_label(bars, [f"{row.ratio:.2f}" for row in rows], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.2g}")
    axes.set(xlabel="Times better than the target", ylim=(len(rows) - 0.4, -0.6))
    axes.margins(x=0.15)
    axes.use_sticky_edges = False
    axes.tick_params(labelsize=8)
    return figure


if __name__ == "__main__":
    rows = [*kernels.rows(), *beside_released.first_compile(), *forecast.rows()]
    rows += [*messages.rows(), *daemon.rows(), *page.rows(), *array_daemon.rows()]
    show(rows)
    before, _, after = PAGE.read_text(encoding="utf-8").split(MARK)
    PAGE.write_text(f"{before}{MARK}\n{table(rows)}\n\n{MARK}{after}", encoding="utf-8")
    chart(rows).savefig(CHART, dpi=100)
