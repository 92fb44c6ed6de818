"""Seal a bundle's folder with a manifest, and check one before use."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctrflow.errors import UsageError
from ctrflow.files import atomic, file_hash, fingerprint, read_json, write_json

FORMAT_VERSION = 1
MANIFEST, MODEL, VECTORS = "manifest.json", "model.onnx", "vectors.bin"


def side_table_file(number: int) -> str:
    return f"side-{number}.parquet"


def seal(folder: Path, contents: dict[str, Any]) -> None:
    files = {path.name: file_hash(path) for path in sorted(folder.iterdir()) if path.name != MANIFEST}
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, "files": files, **contents})
    # The id is a hash of the manifest as a reader will see it.
    manifest = read_json(folder / MANIFEST)
    write_json(folder / MANIFEST, manifest | {"id": fingerprint(manifest)})


def _own_files(folder: Path) -> set[str]:
    return {MANIFEST, *Bundle.open(folder, verify=False).manifest["files"]} if (folder / MANIFEST).exists() else set()


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: dict[str, Any]

    @property
    def id(self) -> str:
        return str(self.manifest["id"])

    def copy_to(self, target: Path) -> None:
        """Only an empty folder or an earlier bundle is ever replaced."""
        if target.is_file() or (target.exists() and {path.name for path in target.iterdir()} - _own_files(target)):
            raise UsageError(f"{target} holds other files, which would be lost. Give a new folder.")
        with atomic(target) as draft:
            shutil.copytree(self.folder, draft)

    @classmethod
    def open(cls, folder: Path, verify: bool = True) -> "Bundle":
        def refuse(reason: str, cure: str = "Copy or export the bundle again.") -> UsageError:
            return UsageError(f"{folder} is not a usable bundle: {reason}. {cure}")

        try:
            manifest = read_json(folder / MANIFEST)
            newer = manifest["format_version"] > FORMAT_VERSION
        except (FileNotFoundError, NotADirectoryError):
            raise refuse(f"{MANIFEST} is missing", "Give the folder of an exported model.") from None
        except (ValueError, KeyError, TypeError):
            raise refuse(f"{MANIFEST} is damaged") from None
        if newer:
            versions = f"its format is version {manifest['format_version']}, newer than this release's {FORMAT_VERSION}"
            raise refuse(versions, "Upgrade ctrflow.")
        if manifest.get("id") != fingerprint({key: value for key, value in manifest.items() if key != "id"}):
            raise refuse(f"{MANIFEST} was altered")
        for name, checksum in manifest["files"].items() if verify else ():
            if not (folder / name).is_file():
                raise refuse(f"{name} is missing")
            if file_hash(folder / name) != checksum:
                raise refuse(f"{name} was altered, and no longer matches its checksum")
        return cls(folder, manifest)
