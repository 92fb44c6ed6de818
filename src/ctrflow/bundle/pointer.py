"""The little of the registry that scoring needs: which bundle is the champion."""

from pathlib import Path

from ctrflow.config.project import Project
from ctrflow.errors import UsageError
from ctrflow.files import read_json_or

STATE = "registry.json"


def version_folder(registry: Path, version: int) -> Path:
    return registry / f"v{version:04}"


def champion_bundle(registry: Path) -> Path | None:
    version = read_json_or(registry / STATE, {}).get("champion")
    return version_folder(registry, version) / "bundle" if version else None


def resolve(path: Path | None) -> Path:
    """A bundle itself, or the champion of a project or registry. None is the current project."""
    project = Project(path) if path else Project.find()
    if path and not project.params.exists() and not (path / STATE).exists():
        return path
    if champion := champion_bundle(project.registry if project.params.exists() else project.root):
        return champion
    raise UsageError(f"{project.root} has no champion. Run `dvc repro` in a project, or give a bundle with --model.")
