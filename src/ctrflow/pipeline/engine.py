"""Where a stage's independent tasks run: on threads here, or on Ray."""

from functools import partial

from ctrflow.cluster import ray_map
from ctrflow.config.settings import Settings
from ctrflow.machine import Map, ordered_map, worker_threads


def mapper(settings: Settings) -> Map:
    if settings.engine == "ray":
        return partial(ray_map, settings.ray.address)
    return partial(ordered_map, threads=worker_threads())
