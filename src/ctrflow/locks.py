"""File locks. The system frees one when its holder dies, so a crash leaves nothing to repair."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctrflow.errors import UsageError

logger = logging.getLogger(__name__)


@contextmanager
def locked(path: Path, refusal: str | None = None) -> Iterator[None]:
    """Wait for the lock, or with a `refusal`, fail with it."""
    from filelock import FileLock, Timeout  # Not in the base install, whose commands take no lock.

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if refusal:
            raise UsageError(refusal) from None
        logger.warning("Waiting for another run in this project to finish.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
