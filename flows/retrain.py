"""Run the stages of dvc.yaml, one Prefect task each. This file is yours to edit."""

from pathlib import Path

from prefect import flow

from ctrflow.config.project import Project
from ctrflow.daily.decay import champion_now, refuse_decay
from ctrflow.orchestration.pipeline import exclusive_run, stage_order
from ctrflow.orchestration.tasks import publish, run_stage


@flow(name="ctrflow-retrain")
def retrain(unattended: bool = False) -> None:
    """An `unattended` run leaves out the files that may still be being written."""
    project = Project(Path(__file__).resolve().parents[1])
    with exclusive_run(project):
        champion = champion_now(project)
        try:
            for stage in stage_order(project):
                run_stage(project, stage, unattended)
            refuse_decay(project, champion)
        finally:
            publish(project)
