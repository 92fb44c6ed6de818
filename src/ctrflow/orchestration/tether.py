"""Run a command so that it, and all it starts, ends when its owner does, even by `kill -9`.

A small go-between holds the reading end of a pipe. When the owner's end closes, it ends the command's group.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

GRACE_SECONDS = 15


@contextmanager
def tethered(command: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[str]"]:
    # The stages' commands must find this installation, even if its environment was not activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    environment = os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"} | options.pop("env", {})
    process = subprocess.Popen(
        [sys.executable, "-m", __name__, *command],
        stdin=subprocess.PIPE,
        env=environment,
        text=True,
        start_new_session=True,
        **options,
    )
    try:
        yield process
    finally:
        assert process.stdin
        process.stdin.close()
        process.wait()


def _hold(command: list[str]) -> int:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)

    def signal_group(number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, number)

    def end_with_owner() -> None:
        os.read(sys.stdin.fileno(), 1)
        signal_group(signal.SIGTERM)
        threading.Event().wait(GRACE_SECONDS)
        signal_group(signal.SIGKILL)

    threading.Thread(target=end_with_owner, daemon=True).start()
    code = child.wait()
    signal_group(signal.SIGKILL)
    return code if code >= 0 else 1


if __name__ == "__main__":
    sys.exit(_hold(sys.argv[1:]))
