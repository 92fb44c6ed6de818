"""Keep disk use flat. Only what ctrflow derived is ever removed."""

import subprocess
from pathlib import Path
from typing import Any

from ctrflow.config.loading import parse_yaml
from ctrflow.config.project import Project
from ctrflow.files import PARTIAL, read_json_or, remove, write_json


def prune_parsed(project: Project, inputs: set[str], window: set[str]) -> None:
    """Drop the rows of files that have left the window, and all trace of files that are gone."""
    for folder in project.parsed.iterdir():
        if folder.name not in inputs:
            remove(folder)
        elif folder.name not in window:
            for part in folder.glob("*.parquet"):
                part.unlink()


def remove_drafts(project: Project) -> None:
    """What killed stages left behind. Call with the stage lock held."""
    folders = (project.encoded.parent, project.candidate.parent, project.parsed, project.checkpoints)
    for folder in folders:
        for draft in folder.glob(f".*{PARTIAL}"):
            remove(draft)


def _cache_path(cache: Path, md5: str) -> Path:
    return cache / md5[:2] / md5[2:]


def _objects(cache: Path, lock: Any, wanted: set[str]) -> set[str]:
    """The objects in DVC's cache that a dvc.lock names for the `wanted` outputs."""
    outputs = [out for stage in (lock or {}).get("stages", {}).values() for out in stage.get("outs", [])]
    folders = {out["md5"] for out in outputs if out["path"] in wanted}
    return folders | {entry["md5"] for md5 in folders for entry in read_json_or(_cache_path(cache, md5), [])}


def prune_dvc_cache(project: Project, keep: int) -> None:
    """Drop the weights and bundles of all but the last runs and the last commit.

    `dvc gc` would take older versions of the raw data too. A cache outside the project is left alone.
    """
    cache, ledger = project.root / ".dvc/cache/files/md5", project.state / "derived.json"
    derived = {str(path.relative_to(project.root)) for path in (project.weights, project.candidate, project.parent)}
    if not project.lock.exists():
        return
    current = sorted(_objects(cache, parse_yaml(project.lock.read_bytes(), "dvc.lock"), derived))
    runs = [run for run in read_json_or(ledger, []) if run != current] + [current]
    if len(runs) > keep:
        committed = subprocess.run(
            ["git", "show", "HEAD:./dvc.lock"], cwd=project.root, capture_output=True, check=False
        ).stdout
        needed = _objects(cache, parse_yaml(committed, "dvc.lock"), derived).union(*runs[-keep:])
        for md5 in set().union(*runs[:-keep]) - needed:
            _cache_path(cache, md5).unlink(missing_ok=True)
    write_json(ledger, runs[-keep:])
