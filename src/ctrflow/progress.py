"""A progress bar on a terminal, and an occasional plain line anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

QUIET_SECONDS, PLAIN_SECONDS = 0.5, 10


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each number of rows done. Short work shows nothing."""
    started = shown = time.perf_counter()
    done, on_terminal = 0, sys.stderr.isatty()
    bar: Any = None

    def advance(rows: int) -> None:
        nonlocal done, shown, bar
        done, now = done + rows, time.perf_counter()
        if now - shown < (QUIET_SECONDS if on_terminal else PLAIN_SECONDS):
            return
        shown, status = now, f"{done:,} rows, {done / (now - started):,.0f} rows/s"
        if not on_terminal:
            print(f"{title}: {status}", file=sys.stderr, flush=True)
            return
        bar = bar or _start_bar(title, total)
        bar.update(bar.task_ids[0], completed=done, status=status)

    try:
        yield advance
    finally:
        if bar:
            bar.stop()


def _start_bar(title: str, total: int | None) -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[status]}")
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    bar.add_task(title, total=total, status="")
    bar.start()
    return bar
