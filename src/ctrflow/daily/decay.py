"""Fail a run whose champion has decayed. It comes last, so that a better challenger has had its turn."""

from ctrflow.config.project import Project
from ctrflow.errors import RejectedError
from ctrflow.registry.decay import decay
from ctrflow.registry.store import Registry
from ctrflow.report.page import restate_champion
from ctrflow.report.verdict import DECAY_CHECK, Failure


def champion_now(project: Project) -> int | None:
    return Registry(project.registry).champion


def refuse_decay(project: Project, served: int | None) -> None:
    """`served` is the version that was the champion when the run began."""
    registry = Registry(project.registry)
    if not served or not (faults := decay(registry, served, project.settings)):
        return
    if registry.champion in [version.version for version in registry.family(served)]:
        cure = f"Mend the data, wait for a better challenger, or accept it with `ctrflow promote {registry.champion}`."
    else:
        cure = f"Version {registry.champion} has replaced it, so the next run will pass. Check the scores that it gave."
    error = RejectedError("\n".join([*faults, cure]))
    restate_champion(project, Failure(DECAY_CHECK, error.exit_code, str(error)))
    raise error
