"""Keep disk use flat. Only what ctrflow derived is ever removed, and nothing that Git names."""

import re
from collections.abc import Iterable
from pathlib import Path

from ctrflow.bundle.record import read_record
from ctrflow.config.loading import parse_yaml
from ctrflow.config.project import Project
from ctrflow.files import PARTIAL, read_json_or, remove, write_json
from ctrflow.registry.commands import attempt

_MD5 = re.compile(r"\b[0-9a-f]{32}\b(?:\.dir)?")
_DVC_FILES = ("*.dvc", "*dvc.lock")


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


def _cache_path(project: Project, md5: str) -> Path:
    return project.root / ".dvc/cache/files/md5" / md5[:2] / md5[2:]


def _with_contents(project: Project, hashes: Iterable[str]) -> set[str]:
    """A hash that ends in .dir is a folder's, and its object lists the files' hashes."""
    objects = set(hashes)
    for folder in [md5 for md5 in objects if md5.endswith(".dir")]:
        objects.update(entry["md5"] for entry in read_json_or(_cache_path(project, folder), []))
    return objects


def _objects_of_last_run(project: Project) -> set[str]:
    derived = {project.name_of(path) for path in (project.weights, project.candidate, project.parent)}
    stages = (parse_yaml(project.lock.read_bytes(), "dvc.lock") or {}).get("stages", {})
    outputs = [output for stage in stages.values() for output in stage.get("outs", [])]
    return _with_contents(project, (output["md5"] for output in outputs if output["path"] in derived))


def _named_by_git(project: Project) -> set[str] | None:
    """Every object that a .dvc file or a dvc.lock names: in the working tree, the index or any commit.

    None if Git could not say.
    """
    plain = ("--text", "--no-color", "--no-textconv")
    every_change = ("--all", "--reflog", "--full-history", "--root", "-m", "-p", "-U0", "--format=", "--no-ext-diff")
    history = attempt(project.root, "git", "log", *plain, *every_change, "--", *_DVC_FILES)
    searches = [
        attempt(project.root, "git", "grep", *plain, place, "-h", "md5", "--", *_DVC_FILES)
        for place in ("--untracked", "--cached")
    ]
    # `git grep` exits with 1 when it finds nothing.
    if history.returncode or any(search.returncode > 1 for search in searches):
        return None
    return _with_contents(project, (md5 for done in (history, *searches) for md5 in _MD5.findall(done.stdout)))


def prune_dvc_cache(project: Project, keep: int) -> None:
    """Drop the weights and bundles of old runs and of pruned versions, unless Git names them.

    `dvc gc` would take older versions of the raw data too. A cache outside the project is left alone.
    """
    if not project.lock.exists():
        return
    ledger = project.state / "derived.json"
    current = sorted(_objects_of_last_run(project))
    runs = [run for run in read_json_or(ledger, []) if run != current] + [current]
    if len(runs) > keep:
        named = _named_by_git(project)
        if named is None:
            return
        versions = read_record(project.registry).versions
        stored = _with_contents(project, (v.dvc["md5"] for v in versions if v.dvc and v.stored))
        pruned = _with_contents(project, (v.dvc["md5"] for v in versions if v.dvc and not v.stored))
        for md5 in pruned.union(*runs[:-keep]) - named.union(stored, *runs[-keep:]):
            _cache_path(project, md5).unlink(missing_ok=True)
    write_json(ledger, runs[-keep:])
