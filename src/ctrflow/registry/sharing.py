"""Put the versions under DVC, so that `dvc push` and `dvc pull` carry them.

One file, models/registry.dvc, names them all. It is written from the record, and never the reverse. It is no
stage's output, because DVC deletes those before a run.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path

from ctrflow.bundle.manifest import MANIFEST
from ctrflow.bundle.pointer import BUNDLE, bundle_id, version_folder
from ctrflow.bundle.record import Record, Version, shared_copy, write_record
from ctrflow.config.loading import parse_yaml, yaml_text
from ctrflow.config.project import Project
from ctrflow.files import write_text
from ctrflow.registry.commands import DVC, add_new_to_git, attempt, git_files, run, uses_dvc

logger = logging.getLogger(__name__)


def dvc_file(project: Project) -> Path:
    return project.registry.with_suffix(".dvc")


def _name(project: Project, version: Version) -> str:
    return str(version_folder(project.registry, version.version).relative_to(project.registry.parent))


def _write_dvc_file(project: Project, versions: list[Version]) -> None:
    outputs = [{**(version.dvc or {"hash": "md5"}), "path": _name(project, version)} for version in versions]
    text = yaml_text({"outs": outputs})
    path = dvc_file(project)
    if not path.exists() or path.read_bytes() != text.encode():
        write_text(path, text)


def _cached(record: Record) -> list[Version]:
    return [version for version in record.versions if version.stored and version.dvc]


def _can_share(project: Project) -> bool:
    if not uses_dvc(project.root) or git_files(project.root, [project.registry]):
        return False  # Its owner keeps the versions in Git itself.
    if attempt(project.root, "git", "check-ignore", "--quiet", dvc_file(project)).returncode == 0:
        logger.warning("Git ignores models/registry.dvc, so the registry stays on this disk alone. See .gitignore.")
        return False
    return True


def _add_to_cache(project: Project, record: Record, new: list[Version]) -> None:
    _write_dvc_file(project, _cached(record) + new)
    folders = [project.name_of(version_folder(project.registry, version.version)) for version in new]
    failure = "The registry is up to date, but DVC could not take its new versions. The next run tries again."
    run(project.root, [*DVC, "add", "--no-relink", "--", *folders], failure)
    outputs = parse_yaml(dvc_file(project).read_bytes(), "registry.dvc")["outs"]
    hashes = {output.pop("path"): output for output in outputs}
    for version in new:
        version.dvc = hashes[_name(project, version)]
    write_record(project.registry, record)


def share(project: Project, record: Record) -> None:
    """Copy new versions to DVC's cache, note their hashes in the record, and stage the files for Git."""
    if not record.versions or not _can_share(project):
        return
    new = []
    for version in record.versions:
        folder = version_folder(project.registry, version.version)
        if not version.stored or bundle_id(folder) != version.id:
            continue
        if not version.dvc:
            new.append(version)
        # At an older commit, `dvc checkout` deletes a folder that it once wrote, unless that was touched since.
        with suppress(PermissionError):
            os.utime(folder / BUNDLE / MANIFEST)
    try:
        if new:
            _add_to_cache(project, record, new)
    finally:
        _write_dvc_file(project, _cached(record))
    add_new_to_git(project.root, [dvc_file(project), shared_copy(project.registry), project.lock])


def restore(project: Project, record: Record, version: Version) -> None:
    """Bring a version's folder back from DVC's cache, if it is there."""
    if version.dvc and _can_share(project):
        _write_dvc_file(project, _cached(record))
        attempt(project.root, *DVC, "checkout", project.name_of(version_folder(project.registry, version.version)))
