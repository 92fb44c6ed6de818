"""Let a reader of a bundle's folder finish before the folder is replaced.

This only spares readers a second try. They never rely on it, since not every file system locks.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

LONGEST_WAIT_SECONDS = 2


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[bool]:
    """Yields whether someone else's lock stood in the way."""
    with ExitStack() as stack:
        is_busy = False
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                is_busy = True
        yield is_busy


@contextmanager
def as_reader(folder: Path) -> Iterator[None]:
    with _locked(folder, fcntl.LOCK_SH):
        yield


def wait_for_readers(folder: Path) -> None:
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    while time.monotonic() < deadline:
        with _locked(folder, fcntl.LOCK_EX) as is_busy:
            if not is_busy:
                return
        time.sleep(0.002)
