"""Seal a bundle's folder with a manifest, and check one before use."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctrflow.bundle.held import HeldFile
from ctrflow.bundle.readers import wait_for_readers
from ctrflow.config.paths import destination, real_place
from ctrflow.config.project import Project
from ctrflow.errors import UsageError
from ctrflow.files import atomic, file_hash, fingerprint, read_json, write_json
from ctrflow.storage.location import Location, is_within
from ctrflow.storage.stores import StoreError

if TYPE_CHECKING:
    from ctrflow.bundle.contents import Manifest

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
MODEL = "model.onnx"
LOOKUP_MODEL = "lookup.onnx"
PAIRS_MODEL = "pairs.onnx"
"""These two are the model again, split between a user and the items. Not every model has them."""
VECTORS = "vectors.bin"
JUDGED = "judged"
"""After a refit: a folder with the model from before it. It stays in the project, and a copy leaves it out."""


def side_table_file(number: int) -> str:
    return f"side-{number}.parquet"


def seal(folder: Path, contents: dict[str, Any]) -> None:
    files = {path.name: file_hash(path) for path in sorted(folder.iterdir()) if path.name not in (MANIFEST, JUDGED)}
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, "files": files, **contents})
    # The id is a hash of the manifest as a reader will see it.
    manifest = read_json(folder / MANIFEST)
    write_json(folder / MANIFEST, manifest | {"id": fingerprint(manifest)})


def unusable(folder: Location, reason: str, cure: str = "Copy or export the bundle again.") -> UsageError:
    return UsageError(f"{folder} is not a usable bundle: {reason}. {cure}")


def _hold(folder: Path, name: str) -> HeldFile:
    try:
        return HeldFile(folder / name)
    except (FileNotFoundError, NotADirectoryError):
        if name == MANIFEST:
            raise unusable(folder, f"{name} is missing", "Give the folder of an exported model.") from None
        raise unusable(folder, f"{name} is missing") from None


def checked_manifest(folder: Location, content: bytes) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(content)
        is_newer = manifest["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise unusable(folder, f"{MANIFEST} is damaged") from None
    if is_newer:
        versions = f"its format is version {manifest['format_version']}, newer than this release's {FORMAT_VERSION}"
        raise unusable(folder, versions, "Upgrade ctrflow.")
    if manifest.get("id") != fingerprint({key: value for key, value in manifest.items() if key != "id"}):
        raise unusable(folder, f"{MANIFEST} was altered")
    return manifest


@dataclass(frozen=True)
class Bundle:
    folder: Path
    stored: dict[str, Any]
    """manifest.json as it was read."""
    held: dict[str, HeldFile] = field(default_factory=dict, compare=False, repr=False)
    """The files that were verified, and the manifest. They can be read even when `folder` is gone."""

    @property
    def id(self) -> str:
        return str(self.stored["id"])

    @property
    def files(self) -> dict[str, str]:
        """Each file's SHA-256, by its name."""
        files: dict[str, str] = self.stored["files"]
        return files

    @cached_property
    def manifest(self) -> "Manifest":
        # Imported late: a bundle's checksums are worked out while Polars loads.
        from ctrflow.bundle.contents import Manifest

        return Manifest.from_json(self.stored)

    @classmethod
    def open(cls, folder: Path, verify: bool = True) -> "Bundle":
        held = {MANIFEST: _hold(folder, MANIFEST)}
        manifest = checked_manifest(folder, bytes(held[MANIFEST].content()))
        if not verify:
            return cls(folder, manifest)
        held |= {name: _hold(folder, name) for name in manifest["files"]}
        for name, sha256 in manifest["files"].items():
            if held[name].sha256() != sha256:
                raise unusable(folder, f"{name} was altered, and no longer matches its checksum")
        return cls(folder, manifest, held)

    @property
    def is_in_place(self) -> bool:
        """Whether `folder` still holds the files that were verified."""
        return all(file.is_in_place for file in self.held.values())

    def judged_model(self) -> Path:
        """The ONNX file whose weights never saw the test rows."""
        if not self.manifest.judged:
            return self.folder / MODEL
        if Bundle.open(self.folder / JUDGED).id != self.manifest.judged:
            raise unusable(self.folder, f"{JUDGED} is another model's")
        return self.folder / JUDGED / MODEL

    def refuse_if_overwritten(self, names: list[str]) -> None:
        for name in names:
            if not self.held[name].still_matches(self.files[name]):
                raise UsageError(
                    f"{self.folder / name} was overwritten while its model was in use. Load the bundle again, "
                    "and replace a bundle as a whole, with `ctrflow export --bundle` or by renaming its folder."
                )

    def contents(self) -> dict[str, Any]:
        """Each file's bytes, by its name."""
        whole = self if self.held else Bundle.open(self.folder)
        whole.refuse_if_overwritten(list(whole.files))
        contents = {name: whole.held[name].content() for name in whole.files}
        return contents | {MANIFEST: (json.dumps(whole.stored, indent=1) + "\n").encode()}

    def copy_to(self, target: Path) -> None:
        """Only an empty folder or an earlier bundle is ever replaced."""
        refuse_stored_models(target)
        place = destination(target)
        if place.is_file() or (place.exists() and _holds_other_files(place)):
            raise UsageError(f"{target} holds other files, which would be lost. Give a new folder.")
        with atomic(place, durable=True) as draft:
            write_files(draft, self.contents())
            wait_for_readers(place)


def _is_bundle(folder: Location) -> bool:
    try:
        return (folder / MANIFEST).is_file() and (folder / "encoder.json").is_file()
    except StoreError:
        return False  # Credentials are often good for one prefix, and not for those above it.


def refuse_stored_models(out: Location) -> None:
    """Bundles and registries change only as a whole."""
    place = real_place(out)
    for folder in place.parents:
        if _is_bundle(folder):
            raise UsageError(f"{out} is inside the bundle {folder}, which must not change. Choose another place.")
        if isinstance(folder, Path) and Project(folder).params.is_file() and is_within(place, Project(folder).registry):
            raise UsageError(f"{out} is inside the registry of {folder}, which must not change. Choose another place.")


def write_files(folder: Path, contents: dict[str, Any]) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _holds_other_files(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir()}
    if MANIFEST in names:
        names -= {MANIFEST, JUDGED, *Bundle.open(folder, verify=False).files}
    return bool(names)
