"""Keep training's threads from spinning while another program wants their cores.

OpenMP's threads spin between operations, which is fastest on an idle machine. On a busy one they spin away the time
that the thread they wait for needs. GNU OpenMP reads its wait policy only when it is loaded, but its manual
(GOMP_SPINCOUNT) gives one more rule: it hardly spins while it has more threads than there are cores.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import torch

THREADS = Path("/proc/self/task")
SECONDS_BETWEEN_LOOKS = 0.25
# The cores count as shared when the threads together wait for one during this share of the time.
MOST_WAITING = 0.3
# Enough for torch to split an operation among all its threads.
CELLS_FOR_ALL_THREADS = 1 << 22


def _seconds_waited() -> float:
    """How long this process's threads have been ready to run with no core. Zero where the system does not say."""
    nanoseconds = 0
    for path in THREADS.glob("*/schedstat"):
        with suppress(OSError):  # The thread has just ended.
            nanoseconds += int(path.read_text().split()[1])
    return nanoseconds / 1e9


class SharedCores:
    """Call `look` after each step. The number of working threads never changes, and so neither do the results."""

    def __init__(self) -> None:
        self.is_yielding = False
        self._finished = threading.Event()
        self._looked_at = time.perf_counter()
        self._waited = _seconds_waited()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()

    def look(self) -> None:
        now = time.perf_counter()
        if self.is_yielding or now - self._looked_at < SECONDS_BETWEEN_LOOKS:
            return
        waited = _seconds_waited()
        if waited - self._waited > MOST_WAITING * (now - self._looked_at):
            self.is_yielding = True
            threading.Thread(target=self._hold_idle_threads).start()
        self._looked_at = now
        self._waited = waited

    def _hold_idle_threads(self) -> None:
        """Each Python thread has an OpenMP pool of its own. This one sleeps, and is freed when the thread ends."""
        torch.ones(CELLS_FOR_ALL_THREADS)
        self._finished.wait()
