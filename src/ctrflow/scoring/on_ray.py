"""Score through Ray Data: the model is loaded once in each worker, and blocks come back in order."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ctrflow.bundle.manifest import Bundle
from ctrflow.cluster import connect
from ctrflow.data.sources import STANDARD_STREAM
from ctrflow.errors import CtrflowError, UsageError
from ctrflow.scoring.batch import Options, Scored, blocks_of, score_block
from ctrflow.scoring.monitor import DriftMonitor
from ctrflow.scoring.scorer import Scorer


class _Worker:
    def __init__(self, folder: Path, format: dict[str, Any], device: str, options: Options) -> None:
        self.scorer, self.options = Scorer(Bundle.open(folder), device, **format), options
        self.monitor = DriftMonitor(self.scorer)

    def __call__(self, batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
        def row(result: Scored | CtrflowError) -> dict[str, Any]:
            return {"result": np.array([pickle.dumps(result)], object)}

        try:
            for parse in blocks_of(self.scorer, [Path(path) for path in batch["item"]], self.options):
                yield row(score_block(self.scorer, self.monitor, self.options, parse()))
        except CtrflowError as error:
            yield row(error)


def on_ray(address: str | None, scorer: Scorer, files: Sequence[Path], options: Options) -> Iterator[Scored]:
    if STANDARD_STREAM in files:
        raise UsageError("--engine ray reads files that every node can see, not standard input.")
    resources = connect(address).cluster_resources()
    from ray import data

    context = data.DataContext.get_current()
    context.execution_options.preserve_order, context.enable_progress_bars = True, False
    on_gpus = scorer.device == "cuda"
    workers = max(1, min(len(files), int(resources.get("GPU" if on_gpus else "CPU", 1))))
    paths = data.from_items([str(path.absolute()) for path in files], override_num_blocks=len(files))
    arguments = (scorer.bundle.folder.absolute(), asdict(scorer.reader.schema.format), scorer.device, options)
    scored = paths.map_batches(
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
