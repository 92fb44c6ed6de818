"""Score through Ray Data: the model is loaded once in each worker, and blocks come back in order."""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ctrflow.cluster import connect
from ctrflow.data.sources import STANDARD_STREAM, DataFile
from ctrflow.errors import CtrflowError, UsageError
from ctrflow.scoring.batch import Options, Scored, scoring_jobs
from ctrflow.scoring.scorer import Scorer


class _Worker:
    def __init__(self, shipped: list[Any], options: Options) -> None:
        import ray

        self.scorer: Scorer = pickle.loads(ray.get(shipped[0]))
        self.files: list[DataFile] = ray.get(shipped[1])
        self.options = options

    def __call__(self, batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
        def row(result: Scored | CtrflowError) -> dict[str, Any]:
            return {"result": np.array([pickle.dumps(result)], object)}

        try:
            for job in scoring_jobs(self.scorer, [self.files[number] for number in batch["item"]], self.options):
                yield row(job())
        except CtrflowError as error:
            yield row(error)


def on_ray(address: str | None, scorer: Scorer, files: Sequence[DataFile], options: Options) -> Iterator[Scored]:
    if STANDARD_STREAM in files:
        raise UsageError("--engine ray reads files that every node can see, not standard input.")
    resources = connect(address).cluster_resources()
    from ray import data, put

    context = data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    on_gpus = scorer.device == "cuda"
    workers = max(1, min(len(files), int(resources.get("GPU" if on_gpus else "CPU", 1))))
    numbers = data.from_items(list(range(len(files))), override_num_blocks=len(files))
    # Workers get the model itself, since its folder could be replaced while they start.
    arguments = ([put(pickle.dumps(scorer)), put([file.absolute() for file in files])], options)
    scored = numbers.map_batches(
        _Worker,
        fn_constructor_args=arguments,
        batch_size=None,
        compute=data.ActorPoolStrategy(size=workers),
        num_cpus=1,
        num_gpus=int(on_gpus),
    )
    for row in scored.iter_rows():
        if isinstance(result := pickle.loads(row["result"]), CtrflowError):
            raise result
        yield result
