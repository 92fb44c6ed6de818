"""Run DVC's stages one at a time, with their real outcomes."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter

from ctrflow.config.loading import parse_yaml
from ctrflow.config.project import Project
from ctrflow.errors import CtrflowError, UsageError, error_for
from ctrflow.files import read_json_or
from ctrflow.locks import locked
from ctrflow.orchestration.tether import tethered
from ctrflow.pipeline.runner import UNATTENDED

_DVC_ADVICE = ("To track the changes", "git add ", "To enable auto", "dvc config core.autostage", "Use `dvc push`")


def _mend_dvc_files(project: Project) -> None:
    """DVC rewrites these in place, so a kill or a full disk can cut them short. Both can be rebuilt."""
    from dvc.schema import COMPILED_LOCKFILE_SCHEMA
    from voluptuous import Invalid

    for path, parse in (
        (project.lock, lambda content: COMPILED_LOCKFILE_SCHEMA(parse_yaml(content, "dvc.lock"))),
        (project.root / ".dvc/tmp/rwlock", json.loads),
    ):
        try:
            parse(path.read_bytes())
        except (FileNotFoundError, ValueError, UsageError, Invalid):
            path.unlink(missing_ok=True)


@contextmanager
def exclusive_run(project: Project) -> Iterator[None]:
    """Hold the project for one run. Another waits its turn."""
    with locked(project.state / "run.lock"):
        _ = project.settings  # A wrong setting should be refused before DVC trips on it.
        _mend_dvc_files(project)
        yield


def stage_order(project: Project, last: str | None = None) -> list[str]:
    """The stages of dvc.yaml, the user's own too, each after those it depends on."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo(str(project.root)) as repo:
            graph = {
                stage.addressing: [other.addressing for other in needed]
                for stage, needed in repo.index.graph.adjacency()
            }
    except DvcException as error:
        raise UsageError(f"DVC can't read this project: {error}") from None
    order = list(TopologicalSorter(graph).static_order())
    return order[: order.index(last) + 1] if last else order


def reproduce(project: Project, stage: str, say: Callable[[str], None] = print, unattended: bool = False) -> bool:
    """Bring one stage up to date. Returns whether it had to run."""
    project.outcome.unlink(missing_ok=True)
    command, ran, last_line = [sys.executable, "-m", "dvc", "repro", "--single-item", stage], False, ""
    environment = {UNATTENDED: "1"} if unattended else {}
    with tethered(
        command, cwd=project.root, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as dvc:
        for line in map(str.strip, dvc.stdout or ()):
            ran |= line.startswith("Running stage")
            if line and not line.startswith(_DVC_ADVICE):
                say(last_line := line)
        code = dvc.wait()
    if code and (outcome := read_json_or(project.outcome, None)):
        raise error_for(outcome["exit_code"], outcome["message"])
    if code:
        raise CtrflowError(f"Stage {stage} failed: {last_line}")
    return ran


def bring_up_to(project: Project, last: str) -> None:
    with exclusive_run(project):
        for stage in stage_order(project, last):
            reproduce(project, stage, lambda line: None)
