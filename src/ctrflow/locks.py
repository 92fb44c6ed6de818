"""File locks. The system frees one when its holder dies, so a crash leaves nothing to repair."""

import fcntl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctrflow.errors import UsageError


@contextmanager
def locked(path: Path, refusal: str | None = None) -> Iterator[None]:
    """Wait for the lock, or with a `refusal`, fail with it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if refusal:
                raise UsageError(refusal) from None
            print("Waiting for another run in this project to finish.", file=sys.stderr, flush=True)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
