"""Run DVC's stages one at a time, with their real outcomes."""

import json
import logging
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter

from ctrflow.config.loading import parse_yaml
from ctrflow.config.project import Project
from ctrflow.errors import CtrflowError, UsageError, error_for
from ctrflow.files import read_json_or
from ctrflow.locks import locked
from ctrflow.orchestration.reproduce import ALREADY_FRESH
from ctrflow.orchestration.tether import tethered
from ctrflow.pipeline.dvc_outputs import dvc_stages, with_needs
from ctrflow.pipeline.runner import UNATTENDED
from ctrflow.pipeline.upstream import link_upstream
from ctrflow.registry.sharing import dvc_file
from ctrflow.registry.store import Registry

CACHED = "Cached, since nothing changed."
DONE = "Done."
# How a stage's account of its own failure begins.
_FAILURE_OPENINGS = ("Error: ", "Traceback (most recent call last):")

logger = logging.getLogger(__name__)


def _mend_dvc_files(project: Project) -> None:
    """DVC rewrites these in place, so a kill or a full disk can cut them short. All can be rebuilt."""
    from dvc.schema import COMPILED_LOCKFILE_SCHEMA, COMPILED_SINGLE_STAGE_SCHEMA
    from voluptuous import Invalid

    parsers: dict[str, Callable[[bytes], object]] = {
        "dvc.lock": lambda content: COMPILED_LOCKFILE_SCHEMA(parse_yaml(content, "dvc.lock")),
        project.name_of(dvc_file(project)): lambda content: COMPILED_SINGLE_STAGE_SCHEMA(parse_yaml(content, ".dvc")),
        ".dvc/tmp/rwlock": json.loads,
    }
    for name, parse in parsers.items():
        path = project.root / name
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
        link_upstream(project)
        yield


def stage_order(project: Project, last: str | None = None) -> list[str]:
    """The stages of dvc.yaml, the user's own too, each after those it depends on. With `last`, up to that one."""
    stages = dvc_stages(project)
    # A .dvc file runs only if a command depends on it, so one that is not pulled stops nothing else.
    wanted = [last] if last else [name for name, stage in stages.items() if stage.has_command]
    return list(TopologicalSorter(with_needs(stages, wanted)).static_order())


def _relay(output: Iterable[str], say: Callable[[str], None]) -> tuple[str | None, list[str]]:
    """-> the last line that was said, and the lines from a failure's first on, which are left to the caller"""
    last_said = None
    failure: list[str] = []
    for line in filter(None, map(str.rstrip, output)):
        if failure or line.startswith(_FAILURE_OPENINGS):
            failure.append(line)
        else:
            say(line)
            last_said = line
    return last_said, failure


def reproduce(project: Project, stage: str, say: Callable[[str], None] = logger.info, unattended: bool = False) -> bool:
    """Bring one stage up to date, and say at least one line. Returns whether it had to run."""
    project.outcome.unlink(missing_ok=True)
    with tethered(
        [sys.executable, "-m", "ctrflow.orchestration.reproduce", stage],
        cwd=project.root,
        env={UNATTENDED: "1"} if unattended else {},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as dvc:
        last_said, failure = _relay(dvc.stdout or (), say)
        code = dvc.wait()
    if code in (0, ALREADY_FRESH):
        for line in failure:  # It went on, after all.
            say(line)
        if not last_said:
            say(CACHED if code == ALREADY_FRESH else DONE)
        return code == 0
    outcome = read_json_or(project.outcome, None)
    if outcome and not any(line.startswith("Traceback") for line in failure):
        raise error_for(outcome["exit_code"], outcome["message"])
    raise CtrflowError("\n".join([f"Stage {stage} failed.", *(line.removeprefix("Error: ") for line in failure)]))


def refresh_if_held(project: Project) -> str | None:
    """A held challenger leaves the old champion in place, whose tables would otherwise fall behind."""
    if not Registry(project.registry).held_challenger():
        return None
    from ctrflow.daily import refresh  # Most runs need none of its imports.

    return refresh.refresh_if_held(project)


def bring_up_to(project: Project, last: str) -> None:
    with exclusive_run(project):
        for stage in stage_order(project, last):
            reproduce(project, stage, lambda line: None)
