"""Rank on a Ray cluster: each worker holds the model and the catalogue, and is sent a few users at a time."""

import pickle
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Any

from ctrflow.cluster import connect
from ctrflow.scoring.ranking.top import Best, Job, Ranker

JOBS_AHEAD = 2


class _Worker:
    def __init__(self, shipped: list[Any]) -> None:
        import ray

        self.ranker: Ranker = pickle.loads(ray.get(shipped[0]))

    def rank(self, job: Job) -> Best:
        return self.ranker(job)


def on_ray(address: str | None, ranker: Ranker, jobs: Iterable[Job]) -> Iterator[Best]:
    ray = connect(address)
    on_gpus = ranker.scorer.device == "cuda"
    count = max(1, int(ray.available_resources().get("GPU" if on_gpus else "CPU", 1)))
    # A worker that is lost is started again, and its jobs with it.
    actor = ray.remote(_Worker).options(num_cpus=1, num_gpus=int(on_gpus), max_restarts=3, max_task_retries=3)
    # In a list, Ray passes the reference itself, which stays good for a restart as long as it is held here.
    shipped = [ray.put(pickle.dumps(ranker))]
    workers: dict[int, Any] = {}
    pending: deque[Any] = deque()
    for number, job in zip(cycle(range(count)), jobs, strict=False):
        if number not in workers:
            workers[number] = actor.remote(shipped)
        pending.append(workers[number].rank.remote(job))
        if len(pending) > JOBS_AHEAD * count:
            yield ray.get(pending.popleft())
    while pending:
        yield ray.get(pending.popleft())
