"""Reach a Ray cluster, and run tasks on it in order."""

import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any

from ctrflow.errors import CtrflowError, UsageError, missing_extra
from ctrflow.machine import cpu_count


def _stay_on_loopback() -> None:
    # Otherwise Ray listens on the machine's outside address, which it finds by aiming a socket at a public one.
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


def starting_locally() -> AbstractContextManager[Any]:
    """Within this, a new cluster connects to nothing but loopback."""
    from unittest.mock import patch

    _stay_on_loopback()
    # Ray's API server asks the clouds' metadata services who they are, even with the dashboard and usage
    # statistics off. No setting stops it, and nothing here needs that server. The name is private, so
    # pyproject.toml pins Ray to the releases that have it.
    return patch("ray._private.node.Node.start_api_server")


def connect(address: str | None, least_cpus: int = 1) -> Any:
    """Join `address`, or start a cluster on this machine. Returns the ray module."""
    if not find_spec("ray"):
        raise missing_extra("The ray engine", "ray")
    if not address or address.startswith(("127.", "localhost")):
        _stay_on_loopback()
    import ray

    if ray.is_initialized():
        return ray
    if not address:
        with starting_locally():
            ray.init(
                "local", logging_level=logging.WARNING, include_dashboard=False, num_cpus=max(cpu_count(), least_cpus)
            )
        return ray
    try:
        ray.init(address, logging_level=logging.WARNING)
    except ConnectionError as error:
        raise UsageError(f"ray.address: no cluster answers at {address} ({error}).") from None
    return ray


def _attempt(work: Callable[[Any], Any], item: Any) -> Any:
    """A user's mistake comes back as a value, so that Ray does not wrap it in a traceback."""
    try:
        return work(item)
    except CtrflowError as error:
        return error


def ray_map(address: str | None, work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    ray = connect(address)
    task = ray.remote(_attempt).options(scheduling_strategy="SPREAD")
    shared = ray.put(work)
    pending = deque(task.remote(shared, item) for item in items)
    while pending:
        if isinstance(result := ray.get(pending.popleft()), CtrflowError):
            raise result
        yield result
