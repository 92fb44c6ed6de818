"""The little of the registry that scoring needs: which bundle is the champion."""

from pathlib import Path

from ctrflow.bundle.in_bucket import local_copy
from ctrflow.bundle.manifest import MANIFEST, Bundle
from ctrflow.bundle.record import RECORD, read_record
from ctrflow.config.project import Project
from ctrflow.errors import UsageError
from ctrflow.files import read_json
from ctrflow.storage.location import Location
from ctrflow.storage.url import Url

BUNDLE = "bundle"


def version_folder(registry: Path, version: int) -> Path:
    return registry / f"v{version:04}"


def version_folders(registry: Path) -> dict[int, Path]:
    """The versions that are on this disk."""
    return {int(folder.name[1:]): folder for folder in registry.glob("v*") if folder.name[1:].isdecimal()}


def bundle_id(folder: Path) -> str | None:
    """The id of the bundle in a version's folder, if one is there and says."""
    try:
        return str(read_json(folder / BUNDLE / MANIFEST)["id"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def version_of(bundle: Bundle) -> int | None:
    """None outside a registry. The record decides, since another machine may have given out a folder's number too."""
    registry = bundle.folder.resolve().parent.parent
    if bundle.folder.resolve().parent not in version_folders(registry).values():
        return None
    return next((version.version for version in read_record(registry).versions if version.id == bundle.id), None)


def not_pulled(version: int) -> UsageError:
    return UsageError(f"Version {version} is in the registry's record, but not on this disk. Run `dvc pull`.")


def champion_bundle(registry: Path) -> Path | None:
    record = read_record(registry)
    if not record.champion:
        return None
    wanted = record.numbered(record.champion).id
    usual = version_folder(registry, record.champion)
    # Another machine may have given out the same number, so the id decides.
    for folder in (usual, *version_folders(registry).values()):
        if bundle_id(folder) == wanted:
            return folder / BUNDLE
    if not usual.exists() or bundle_id(usual):
        raise not_pulled(record.champion)
    return usual / BUNDLE  # It is damaged, and opening it will say how.


def resolve(path: Location | None) -> Path:
    """A bundle itself, or the champion of a project or registry. None is the current project."""
    if isinstance(path, Url):
        return local_copy(path)
    project = Project(path) if path else Project.find()
    if project.params.exists():
        registry = project.registry
    elif not path or (path / RECORD).exists() or version_folders(path):
        registry = project.root
    else:
        return path
    if champion := champion_bundle(registry):
        return champion
    raise UsageError(f"{project.root} has no champion. Run `dvc repro` in a project, or give a bundle's path.")
