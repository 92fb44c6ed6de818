"""Run the training loop on each worker of Ray Train."""

import logging
import os
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import distributed

from ctrflow.cluster import connect
from ctrflow.config.settings import Settings
from ctrflow.errors import CtrflowError, UsageError, error_for
from ctrflow.files import read_json_or, remove, write_json
from ctrflow.training.process_group import DistributedGroup, ProcessGroup

RESTARTS = 3


def _trainer_class() -> Any:
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    # Checkpoints are ours, so nothing would heed a notice of preemption. The print patch doubles each line.
    for feature in ("PREEMPTION_WATCHER", "PRINT_PATCH"):
        os.environ.setdefault(f"RAY_TRAIN_ENABLE_{feature}", "0")

    class Trainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            # The cleaner stalls where there is no API server, and this job's end frees its workers anyway.
            return [c for c in super()._create_default_callbacks() if "PlacementGroupCleaner" not in type(c).__name__]

    return Trainer


def _cores_per_worker(node_cores: list[float], workers: int) -> int:
    """The most that still leaves room for every worker."""
    for cores in range(int(max(node_cores)), 1, -1):
        if sum(available // cores for available in node_cores) >= workers:
            return cores
    return 1


def _log_to_driver() -> None:
    """Ray passes on what a worker prints."""
    logger = logging.getLogger("ctrflow")
    logger.handlers = [logging.StreamHandler(sys.stdout)]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def run_workers(work: Callable[[ProcessGroup], None], settings: Settings, storage: Path) -> None:
    """After a worker is lost Ray restarts them all, and `work` resumes from its own last checkpoint."""
    workers = settings.ray.workers
    refusal = storage / "refusal.json"
    resources = connect(settings.ray.address, workers).cluster_resources()
    from ray.train import FailureConfig, RunConfig, ScalingConfig, get_context
    from ray.train.collective import broadcast_from_rank_zero

    on_gpus = settings.train.device == "cuda" or (
        settings.train.device == "auto" and resources.get("GPU", 0) >= workers
    )
    if (available := resources.get("GPU" if on_gpus else "CPU", 0)) < workers:
        raise UsageError(
            f"ray.workers is {workers}, but the cluster has {available:g} {'CUDA devices' if on_gpus else 'CPUs'}."
        )
    nodes = [node["Resources"].get("CPU", 0) for node in connect(settings.ray.address).nodes() if node["Alive"]]
    cores = _cores_per_worker(nodes, workers)

    def worker() -> None:
        _log_to_driver()
        if not on_gpus:
            # Or `device: auto` would put every worker of a node on its first card.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        # Workers meet through a file. TorchTrainer's TCP meeting point asks a DNS server for each one's name.
        meeting = storage / broadcast_from_rank_zero(uuid.uuid4().hex)
        rank = get_context().get_world_rank()
        backend = "nccl" if on_gpus else "gloo"
        store = distributed.FileStore(str(meeting), workers)  # type: ignore[attr-defined]
        distributed.init_process_group(backend, store=store, rank=rank, world_size=workers)
        try:
            work(DistributedGroup())
        except CtrflowError as error:  # No restart would mend it.
            write_json(refusal, [error.exit_code, str(error)])

    remove(storage)
    storage.mkdir(parents=True)
    scaling = ScalingConfig(
        num_workers=workers,
        use_gpu=on_gpus,
        resources_per_worker={"GPU": 1} if on_gpus else {"CPU": cores},
        placement_strategy="SPREAD",
    )
    running = RunConfig(name="train", storage_path=str(storage), failure_config=FailureConfig(max_failures=RESTARTS))
    _trainer_class()(worker, scaling_config=scaling, run_config=running).fit()
    if refused := read_json_or(refusal, None):
        raise error_for(*refused)
