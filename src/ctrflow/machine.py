"""What this process may use of the machine, and a way to keep those cores busy."""

import ctypes
import gc
import math
import os
import platform
import stat
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
MAX_WORKER_THREADS = 8
CGROUP = Path("/sys/fs/cgroup")


def _limits(cgroup: Path, *names: str) -> list[int]:
    """The positive numbers in those control-group files that exist; "max" and -1 mean no limit."""
    paths = [cgroup / name for name in names]
    words = [word for path in paths if path.exists() for word in path.read_text().split()]
    return [int(word) for word in words if word.isdigit()]


def cpu_count(cgroup: Path = CGROUP) -> int:
    """Usable cores: a container's quota counts, not its host's size."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _limits(cgroup, "cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(cores, math.ceil(quota[0] / quota[1])) if len(quota) == 2 else cores


def worker_threads() -> int:
    """Each worker holds a block of rows, so the cap bounds the memory on a large machine."""
    return min(cpu_count(), MAX_WORKER_THREADS)


def memory_bytes(cgroup: Path = CGROUP) -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *_limits(cgroup, "memory.max", "memory/memory.limit_in_bytes")])


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, so each batch would fault all its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1
        mmap_threshold = -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def give_numba_a_cache(package: Path) -> None:
    """Numba caches beside the source or in the user's home, and refuses to compile if it can write to neither."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    has_home = caches.is_absolute() and os.access(caches if caches.exists() else caches.parent, os.W_OK)
    if "NUMBA_CACHE_DIR" in os.environ or has_home or os.access(package, os.W_OK):
        return
    folder = Path(tempfile.gettempdir(), f"ctrflow-numba-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    # What Numba finds there is run as code, so no one else may have made the folder, or be able to write to it.
    is_private = status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700
    os.environ["NUMBA_CACHE_DIR"] = str(folder) if is_private else tempfile.mkdtemp(prefix="ctrflow-numba-")


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For a command's imports, which make many objects and no garbage: the collector never searches them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def ordered_map(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map` on threads. Unlike `Executor.map` it reads only a few items ahead, so memory is flat."""
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
