"""Fit the model, and keep the weights that did best on the validation rows."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

from ctrflow.config.project import Project
from ctrflow.features.encoder import DESCRIPTION, VOCABULARY, layout_of, read_features
from ctrflow.files import atomic, file_hash, fingerprint, read_json, remove, write_json
from ctrflow.layout import Examples
from ctrflow.training.loop import Job
from ctrflow.training.planning import SEARCHED, Outcome, best_of, distill, search
from ctrflow.training.team import Team
from ctrflow.training.trained import Trained


def load_job(project: Project, checkpoints: Path | None = None, team: Team | None = None, warm: bool = True) -> Job:
    info, settings = read_json(project.encoded / "info.json"), project.settings.train
    parent = Trained.load(project.parent, layout_of(read_features(project.parent))) if warm and info["parent"] else None
    return Job(
        layout_of(read_features(project.encoded)),
        Examples.map(project.encoded / "train"),
        Examples.map(project.encoded / "valid"),
        logit_offset=info["logit_offset"],
        calibrate=settings.calibrate,
        parent=parent,
        window_rows=info["window_rows"] if parent else None,
        checkpoints=checkpoints,
        checkpoint_seconds=settings.checkpoint_seconds,
        team=team or Team(),
    )


def _checkpoint_folder(project: Project) -> Path:
    """Named by all that the weights depend on, so that a checkpoint of other data is never resumed."""
    described = [
        project.validated,
        project.code / "train",
        *(project.encoded / name for name in ("info.json", DESCRIPTION, VOCABULARY)),
    ]
    settings = project.settings.model_dump(include={"data", "encode"}), project.settings.train.calibrate
    folder = project.checkpoints / fingerprint([file_hash(path) for path in described], settings)
    for other in project.checkpoints.glob("*"):
        if other != folder:
            remove(other)
    return folder


def train_and_save(project: Project, checkpoints: Path, team: Team) -> None:
    """What each worker runs. The first one writes the results."""
    job, settings, leads = load_job(project, checkpoints, team), project.settings, team.rank == 0
    done: list[Outcome] = []

    def note(outcome: Outcome) -> None:
        done.append(outcome)
        if leads:
            record = outcome.record
            print(
                f"Run {len(done)}: validation logloss {outcome.loss:.4f} at epoch {record.best['epoch']:.1f}, "
                f"{record.rows_seen / record.seconds:,.0f} rows/s."
            )

    runs = search(job, settings.model, settings.train, note)
    best, student = best_of(runs), distill(job, runs, note) if settings.train.distill else None
    outcome = student or best
    if not leads:
        return
    with atomic(project.weights) as draft:
        outcome.model.save(draft)
    info = read_json(project.encoded / "info.json")
    rows_seen, seconds = sum(run.record.rows_seen for run in done), sum(run.record.seconds for run in done)
    report = {
        "rows_seen": rows_seen,
        "seconds": seconds,
        "rows_per_second": rows_seen / seconds,
        "best_epoch": best.record.best["epoch"],
        "valid_logloss": outcome.loss,
        "distilled": student is not None,
        "warm_start": job.parent is not None,
        "chosen": asdict(outcome.model.architecture) | asdict(outcome.model.recipe) | info["chosen"],
        "calibration": {"scale": outcome.model.scale, "shift": outcome.model.shift},
        "search": [{key: run.plan[key] for key in SEARCHED} | {"valid_logloss": run.loss} for run in runs],
        "workers": team.workers,
        "bytes_sent_per_step": team.bytes_sent // max(team.steps, 1),
    }
    write_json(project.report("train"), report)
    write_json(project.report("history"), best.record.history)


def run(project: Project) -> None:
    checkpoints = _checkpoint_folder(project)
    if project.settings.engine == "ray":
        from ctrflow.training.on_ray import run_workers

        run_workers(partial(train_and_save, project, checkpoints), project.settings, project.state / "ray")
    else:
        train_and_save(project, checkpoints, Team())
    remove(project.checkpoints)
