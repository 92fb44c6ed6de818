"""A progress bar on a terminal, and an occasional plain line anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

SECONDS_BETWEEN_LINES = 10
Advance = Callable[[int], None]


def progress(title: str, total: int | None = None, unit: str = "rows") -> AbstractContextManager[Advance]:
    """Yields a function to call with each number of rows done."""
    return _bar(title, total, unit) if sys.stderr.isatty() else _lines(title, unit)


@contextmanager
def _bar(title: str, total: int | None, unit: str) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,.0f} " + unit),
        TimeElapsedColumn(),
    )
    # Standard output may carry scores, so Rich must leave it alone.
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda rows: bar.advance(task, rows)


@contextmanager
def _lines(title: str, unit: str) -> Iterator[Advance]:
    started = last_line = time.perf_counter()
    done = 0

    def advance(rows: int) -> None:
        nonlocal done, last_line
        done += rows
        now = time.perf_counter()
        if now - last_line >= SECONDS_BETWEEN_LINES:
            last_line = now
            sys.stderr.write(f"{title}: {done:,} {unit}, {done / (now - started):,.0f} {unit}/s\n")

    yield advance
