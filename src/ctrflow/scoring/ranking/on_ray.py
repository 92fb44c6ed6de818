"""Rank on a Ray cluster: each worker holds the model and the catalogue, and is sent a few users at a time."""

import pickle
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from ctrflow.cluster import connect
from ctrflow.scoring.ranking.top import Best, Job, Ranker

JOBS_AHEAD = 2


@lru_cache(1)
def _ranker(reference: Any) -> Ranker:
    """A worker keeps it from one job to the next."""
    import ray

    ranker: Ranker = pickle.loads(ray.get(reference))
    return ranker


def _rank(shipped: list[Any], job: Job) -> Best:
    return _ranker(shipped[0])(job)


def on_ray(address: str | None, ranker: Ranker, jobs: Iterable[Job]) -> Iterator[Best]:
    ray = connect(address)
    on_gpus = ranker.scorer.device == "cuda"
    workers = max(1, int(ray.cluster_resources().get("GPU" if on_gpus else "CPU", 1)))
    # Ray runs a lost worker's tasks again. Without max_calls, it would start a new process for each task on a GPU.
    task = ray.remote(num_cpus=1, num_gpus=int(on_gpus), max_calls=0)(_rank)
    # In a list, the reference itself is passed, and not the bytes that it stands for.
    shipped = [ray.put(pickle.dumps(ranker))]
    pending: deque[Any] = deque()
    for job in jobs:
        pending.append(task.remote(shipped, job))
        if len(pending) > JOBS_AHEAD * workers:
            yield ray.get(pending.popleft())
    while pending:
        yield ray.get(pending.popleft())
