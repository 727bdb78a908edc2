"""How benchmarks time their work, and the rows in which they report it."""

import math
import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

T = TypeVar("T")

QUICK = "--quick" in sys.argv
"""Tiny sizes, which show that a benchmark runs. Its figures then mean little."""


class Row(NamedTuple):
    """One figure, and perhaps another's on the same work in the same run."""

    work: str
    ours: str
    other: str = ""
    theirs: str = ""
    ratio: float = math.nan
    """Our time over theirs."""
    is_limit: bool = False
    """Whether the other does only a part of the work, or is written for this case alone."""

    @property
    def comparison(self) -> str:
        if self.ratio < 1:
            return f"{rounded(1 / self.ratio)} × as fast"
        return f"{rounded(self.ratio)} × as long"


def beside_peer(work: str, ours: float, peer: str, theirs: float, unit: str) -> Row:
    return Row(work, f"{rounded(ours)} {unit}", peer, f"{rounded(theirs)} {unit}", ours / theirs)


def beside_limit(work: str, ours: float, limit: str, theirs: float, unit: str) -> Row:
    return beside_peer(work, ours, limit, theirs, unit)._replace(is_limit=True)


def rounded(value: float) -> str:
    """To two digits, since runs differ by a tenth."""
    value = float(f"{value:.2g}")
    return f"{value:,.0f}" if value >= 10 else f"{value:#.2g}"


def sized(full: T, quick: T) -> T:
    return quick if QUICK else full


def best_seconds(*jobs: Callable[[], object], rounds: int = 15) -> list[float]:
    """Each job's least CPU time. They take turns, so that a busy spell falls on all alike."""
    best = [math.inf] * len(jobs)
    for _ in range(sized(rounds, 2)):
        for index, job in enumerate(jobs):
            start = time.process_time()
            job()
            best[index] = min(best[index], time.process_time() - start)
    return best


def table(head: list[str], lines: Iterable[Iterable[str]]) -> str:
    """In Markdown."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *lines))


def tables(rows: Iterable[Row]) -> str:
    """The comparisons, and then the figures that stand alone."""
    rows, parts = list(rows), []
    if compared := [row for row in rows if row.other]:
        lines = ((r.work, r.ours, f"{r.other}: {r.theirs}", r.comparison) for r in compared)
        parts.append(table(["Work", "qstream", "Beside", "qstream is, or takes"], lines))
    if alone := [row for row in rows if not row.other]:
        parts.append(table(["Work", "Measured"], ((row.work, row.ours) for row in alone)))
    return "\n\n".join(parts)


def show(rows: Iterable[Row]) -> None:
    print(tables(rows))
