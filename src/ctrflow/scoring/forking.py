"""Polars' threads do not survive a fork, and a child that waits for them hangs. This fails in its place."""

import os

from ctrflow.errors import UsageError

_first_process: int | None = None


def refuse_forked_process() -> None:
    """Call before any use of Polars."""
    global _first_process
    process = os.getpid()
    _first_process = _first_process or process
    if process != _first_process:
        raise UsageError(
            "This process was forked after a model was loaded, and Polars' threads do not survive a fork. "
            "Load the model in each worker and not in the parent (with gunicorn, drop --preload), "
            "or start workers with multiprocessing.get_context('spawn'), to which a scorer can be passed."
        )
