"""The process that `ctrflow serve` is. It holds the socket, follows the champion and keeps the workers running.

The socket outlives any worker, so new connections wait for a replacement and are never turned away.
"""

import fcntl
import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory

from ctrflow.errors import CtrflowError, UsageError
from ctrflow.serving.access import listen
from ctrflow.serving.following import Follower
from ctrflow.serving.options import ServerOptions
from ctrflow.serving.worker import SHUTDOWN_SECONDS, run_worker

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.1
FOLLOW_SECONDS = 0.25
# A worker that dies as it starts is not started again faster than this.
RESTART_SECONDS = 1.0


def run_server(options: ServerOptions) -> None:
    """Returns after SIGINT or SIGTERM, once the requests in flight are answered."""
    stop = threading.Event()
    with listen(options) as listener, _runtime_folder() as runtime:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        if options.log:
            _check_log_folder(options.log)
        follower = Follower(options, runtime)
        # On a thread, so that copying a large bundle does not delay a worker's replacement.
        following = threading.Thread(target=_follow, args=(follower, stop))
        workers = [WorkerSlot(options, runtime, listener, number) for number in range(options.workers)]
        following.start()
        try:
            while not stop.is_set() and not all(worker.has_started() for worker in workers):
                time.sleep(POLL_SECONDS)
            if not stop.is_set():
                logger.info("Serving version %s at %s", follower.current.version, _url(listener))
            while not stop.is_set():
                for worker in workers:
                    worker.replace_if_dead()
                time.sleep(POLL_SECONDS)
        finally:
            stop.set()
            listener.close()
            _stop_all([worker.process for worker in workers])
            following.join()


class WorkerSlot:
    def __init__(self, options: ServerOptions, runtime: Path, listener: socket.socket, number: int) -> None:
        self._ready = runtime / f"ready-{number}"
        self._arguments = (options, runtime, listener, self._ready)
        self._start()

    def _start(self) -> None:
        # A fork would inherit the locks of Polars' and onnxruntime's threads, without the threads.
        self.process = multiprocessing.get_context("spawn").Process(
            target=run_worker, args=self._arguments, daemon=True
        )
        self.process.start()
        self._started_at = time.monotonic()

    def has_started(self) -> bool:
        if self._ready.exists():
            return True
        if not self.process.is_alive():
            raise CtrflowError(f"A worker ended with code {self.process.exitcode} as it started. Try fewer --workers.")
        return False

    def replace_if_dead(self) -> None:
        if self.process.is_alive() or time.monotonic() - self._started_at < RESTART_SECONDS:
            return
        logger.warning("Worker %s ended with code %s. Starting another.", self.process.pid, self.process.exitcode)
        self._start()


def _stop_all(processes: list[BaseProcess]) -> None:
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + SHUTDOWN_SECONDS + 5
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()


def _follow(follower: Follower, stop: threading.Event) -> None:
    while not stop.wait(FOLLOW_SECONDS):
        follower.poll()


@contextmanager
def _runtime_folder() -> Iterator[Path]:
    """What the supervisor and its workers share: copies of bundles, and counts. Only their user can read it."""
    with TemporaryDirectory(prefix="ctrflow-serve-") as name:
        runtime = Path(name)
        (runtime / "metrics").mkdir()
        # Workers inherit these, and their libraries read them when they are imported.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(runtime / "metrics")
        os.environ.setdefault("POLARS_MAX_THREADS", "1")
        # systemd clears old temporary files, but not from a locked folder.
        descriptor = os.open(runtime, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            yield runtime
        finally:
            os.close(descriptor)


def _check_log_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"--log: {folder} can't be made ({error.strerror}). Give another folder.") from None
    if not os.access(folder, os.W_OK):
        raise UsageError(f"--log: {folder} can't be written to. Give another folder.")


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
