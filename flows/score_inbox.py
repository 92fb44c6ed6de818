"""Score each new or changed file of the inbox with the champion. This file is yours to edit."""

from pathlib import Path

from prefect import flow

from ctrflow.config.project import Project
from ctrflow.orchestration.inbox import Inbox
from ctrflow.orchestration.tasks import score_file


@flow(name="ctrflow-score-inbox")
def score_inbox() -> None:
    inbox = Inbox(Project(Path(__file__).resolve().parents[1]))
    # A bad file fails the run, but only after the others have had their turn.
    states = [score_file(inbox, path, return_state=True) for path in inbox.due()]
    for state in states:
        state.result()
