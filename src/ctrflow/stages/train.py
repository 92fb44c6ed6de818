"""Fit the model, and keep the weights that did best on the validation rows."""

import logging
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from ctrflow.config.project import Project
from ctrflow.evaluation.by_label import MORE_LABELS
from ctrflow.features.dataset import shared_encoder
from ctrflow.features.encoder import encoder_files, layout_of, read_features
from ctrflow.files import atomic, file_hash, fingerprint, remove, write_json
from ctrflow.layout import Examples
from ctrflow.negatives.catalogue import Sampling
from ctrflow.negatives.sampler import Sampler
from ctrflow.pipeline.summaries import ENCODED_INFO, EncodedInfo
from ctrflow.training.architecture import find_models_in
from ctrflow.training.loop import Job
from ctrflow.training.network import Network
from ctrflow.training.planning import first_plan
from ctrflow.training.process_group import ProcessGroup
from ctrflow.training.refit import RefitReport, refit
from ctrflow.training.search import SEARCHED, Trial, best_of, search_and_distill
from ctrflow.training.trained import REFITTED, Trained

logger = logging.getLogger(__name__)


def load_job(
    project: Project, checkpoints: Path | None = None, group: ProcessGroup | None = None, warm: bool = True
) -> Job:
    find_models_in(project.source)
    info = EncodedInfo.load(project.encoded)
    negatives = None
    if sampling := Sampling.load(project.encoded):
        negatives = Sampler(project.encoded, shared_encoder(project.encoded, project.texts), info.schema, sampling)
    parent = None
    if warm and info.parent:
        parent = Trained.load(project.parent, layout_of(read_features(project.parent)))
    return Job(
        layout_of(read_features(project.encoded)),
        Examples.map(project.encoded / "train"),
        Examples.map(project.encoded / "valid"),
        logit_offset=info.logit_offset,
        calibrate=project.settings.train.calibrate,
        parent=parent,
        window_rows=info.window_rows if parent else None,
        has_rates=any(feature.kind == "rate" for feature in project.settings.features.values()),
        checkpoints=checkpoints,
        checkpoint_seconds=project.settings.train.checkpoint_seconds,
        group=group or ProcessGroup(),
        negatives=negatives,
        more_labels=info.more_labels,
    )


def _checkpoint_folder(project: Project) -> Path:
    """Named by all that the weights depend on, so that a checkpoint of other data is never resumed."""
    described = [
        project.validated,
        project.code / "train",
        project.encoded / ENCODED_INFO,
        *encoder_files(project.encoded),
    ]
    settings = project.settings.model_dump(include={"data", "encode"}), project.settings.train.calibrate
    folder = project.checkpoints / fingerprint([file_hash(path) for path in described], settings)
    for other in project.checkpoints.glob("*"):
        if other != folder:
            remove(other)
    return folder


def _check_export(job: Job, project: Project) -> None:
    """A user's model is exported once untrained, so that no training is spent on one that can't ship."""
    architecture = first_plan(job, project.settings.model, project.settings.train).architecture
    if not architecture.is_built_in:
        from ctrflow.export.tracing import export_network

        export_network(Network(job.layout, architecture, job.labels).eval(), architecture.name)


def _report(job: Job, shipped: Trial, trials: list[Trial], all_runs: list[Trial]) -> dict[str, Any]:
    rows_seen = sum(run.state.rows_seen for run in all_runs)
    seconds = sum(run.state.seconds for run in all_runs)
    best = best_of(trials)
    model = shipped.model
    return {
        "rows_seen": rows_seen,
        "seconds": seconds,
        "rows_per_second": rows_seen / seconds,
        "best_epoch": best.state.best.epoch,
        "valid_logloss": shipped.loss,
        "distilled": shipped is not best,
        "warm_start": job.parent is not None,
        "chosen": asdict(model.architecture) | asdict(model.recipe),
        "calibration": {"scale": model.scale, "shift": model.shift},
        MORE_LABELS: {
            label.name: {"loss_weight": label.loss_weight, "calibration": {"scale": scale, "shift": shift}}
            for label, (scale, shift) in zip(model.more_labels, model.more_calibrations, strict=True)
        },
        "search": [
            {key: trial.plan.values()[key] for key in SEARCHED} | {"valid_logloss": trial.loss} for trial in trials
        ],
        "workers": job.group.workers,
        "bytes_sent_per_step": job.group.bytes_sent // max(job.group.steps, 1),
    }


def _refit(project: Project, job: Job, judged: Trained) -> tuple[Trained | None, RefitReport | None]:
    """Done here, while the workers are up. It ships only if `judged` then passes the gate."""
    if not project.settings.refits:
        return None, None
    refitted, report = refit(job, judged, Examples.map(project.encoded / "test"), project.checkpoints)
    if job.group.rank == 0:
        if refitted:
            logger.info(f"Refitted on the newest {report.rows:,} rows.")
        else:
            logger.warning("Learning the held-out rows made the model worse, so it ships without them.")
    return refitted, report


def train_and_save(project: Project, checkpoints: Path, group: ProcessGroup) -> None:
    """What each worker runs. The first one writes the results."""
    job = load_job(project, checkpoints, group)
    _check_export(job, project)
    all_runs: list[Trial] = []

    def note(run: Trial) -> None:
        all_runs.append(run)
        if group.rank == 0:
            logger.info(
                f"Run {len(all_runs)}: validation logloss {run.loss:.4f} at epoch {run.state.best.epoch:.1f}, "
                f"{run.state.rows_seen / run.state.seconds:,.0f} rows/s."
            )

    shipped, trials = search_and_distill(job, project.settings.model, project.settings.train, note)
    refitted, refit_report = _refit(project, job, shipped.model)
    if group.rank != 0:
        return
    with atomic(project.weights) as draft:
        shipped.model.save(draft)
        if refitted:
            refitted.save(draft / REFITTED)
    report = _report(job, shipped, trials, all_runs)
    report["refit"] = asdict(refit_report) if refit_report else None
    report["chosen"] |= EncodedInfo.load(project.encoded).chosen
    write_json(project.report("train"), report)
    write_json(project.report("history"), [asdict(validation) for validation in best_of(trials).state.history])


def run(project: Project) -> None:
    checkpoints = _checkpoint_folder(project)
    if project.settings.engine == "ray":
        from ctrflow.training.on_ray import run_workers

        run_workers(partial(train_and_save, project, checkpoints), project.settings, project.state / "ray")
    else:
        train_and_save(project, checkpoints, ProcessGroup())
    remove(project.checkpoints)
