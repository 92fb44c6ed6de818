"""A project's stages and outputs, from DVC's own index."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctrflow.config.project import Project
from ctrflow.errors import UsageError


@dataclass(frozen=True)
class Output:
    path: Path
    stage: str
    """Its stage's address, as DVC's commands take it from the project's folder."""
    has_command: bool
    is_added: bool
    """It came from `dvc add`, and no command or import makes it."""


@dataclass(frozen=True)
class Stage:
    needs: list[str]
    has_command: bool
    """A .dvc file is a stage to DVC too, and has none."""


@contextmanager
def _repo(project: Project) -> Iterator[Any]:
    # Imported late: it takes most of a second, and most runs need not ask.
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo(str(project.root)) as repo:
            yield repo
    except DvcException as error:
        raise UsageError(f"DVC can't read this project: {error}") from None


def _address(stage: Any) -> str:
    """DVC's own `addressing` is from the working directory, which may be another than the project's."""
    if stage.is_data_source:
        return str(stage.path_in_repo)
    return str(stage.name) if stage.path_in_repo == "dvc.yaml" else f"{stage.path_in_repo}:{stage.name}"


def dvc_outputs(project: Project) -> list[Output]:
    with _repo(project) as repo:
        return [
            Output(
                path=Path(os.path.normpath(project.root / os.path.relpath(out.fs_path, repo.root_dir))),
                stage=_address(out.stage),
                is_added=out.stage.is_data_source and not out.stage.is_import,
                has_command=not out.stage.is_data_source,
            )
            for out in repo.index.outs
        ]


def dvc_stages(project: Project) -> dict[str, Stage]:
    """By address."""
    with _repo(project) as repo:
        return {
            _address(stage): Stage([_address(other) for other in needed], has_command=not stage.is_data_source)
            for stage, needed in repo.index.graph.adjacency()
        }


def stale_stages(project: Project, names: list[str], excused: dict[str, str]) -> list[str]:
    """Those that `dvc repro` would run. A stage is `excused` if it has that command and merely always runs."""
    with _repo(project) as repo:
        stages = {_address(stage): stage for stage in repo.index.stages}

        def is_stale(name: str) -> bool:
            stage = stages[name]
            changes = stage.status().get(stage.addressing)
            if name in excused:
                return bool(changes != ["always changed"] or stage.cmd != excused[name] or stage.frozen)
            return bool(changes)

        with repo.lock:
            return list(filter(is_stale, names))


def with_needs(stages: dict[str, Stage], names: list[str]) -> dict[str, list[str]]:
    """These stages and all that must run before them, each with those that it needs directly."""
    found = {}
    pending = list(names)
    while pending:
        name = pending.pop(0)
        if name not in found:
            found[name] = stages[name].needs
            pending += stages[name].needs
    return found
