"""Pin what DVC does not keep: the version of each object in a bucket, and of each lake table.

The pins are no dependency of any stage. Only content is, so neither compaction nor uploading the same bytes again
reruns anything.
"""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from ctrflow.config.project import Project
from ctrflow.data.content import content_hash, stamp_of
from ctrflow.data.parsed import Input
from ctrflow.data.sources import DataFile, list_files, name_in, reading
from ctrflow.data.tables.parts import TablePart
from ctrflow.errors import DataError
from ctrflow.files import read_json_or, write_json
from ctrflow.storage.location import locate
from ctrflow.storage.stores import ObjectInfo
from ctrflow.storage.url import Url

LOCK = "data.lock"
"""The copy for Git, in the project's folder."""


def run_pins(project: Project) -> Path:
    return project.inputs.with_name("pins.json")


@dataclass(frozen=True)
class Pin:
    file: DataFile
    sha256: str

    @property
    def version(self) -> str | None:
        """None for a local file, which DVC versions."""
        if isinstance(self.file, Url):
            return self.file.stat().version or self.file.stat().etag
        return str(self.file.version) if isinstance(self.file, TablePart) else None

    def still_holds(self, project: Project) -> bool:
        """Whether the file is as it was."""
        file = self.file
        if not isinstance(file, Path):
            with reading(str(file)):
                file = file.current()
            if stamp_of(file) == stamp_of(self.file):
                return True
        return content_hash(project, file) == self.sha256

    def to_json(self, project: Project) -> dict[str, Any]:
        saved: dict[str, Any] = {"sha256": self.sha256}
        if isinstance(self.file, Url):
            saved["object"] = asdict(self.file.stat())
        if isinstance(self.file, TablePart):
            saved["part"] = vars(self.file) | {"table": name_in(project, self.file.table)}
        return saved

    @classmethod
    def from_json(cls, project: Project, name: str, saved: dict[str, Any]) -> Self:
        if part := saved.get("part"):
            return cls(TablePart(**part | {"table": project.root / locate(part["table"])}), saved["sha256"])
        place = project.root / locate(name)
        if isinstance(place, Url):
            place = Url(place.scheme, place.bucket, place.key, ObjectInfo(**saved["object"]))
        return cls(place, saved["sha256"])


@dataclass
class Pins:
    root: Path
    by_pattern: dict[str, dict[str, Pin]] = field(default_factory=dict)
    """For each path in the settings that leads to a bucket or a table: its files, by name."""

    @classmethod
    def load(cls, project: Project, path: Path) -> Self:
        by_pattern = {
            pattern: {name: Pin.from_json(project, name, pin) for name, pin in files.items()}
            for pattern, files in read_json_or(path, {}).items()
        }
        return cls(project.root, by_pattern)

    @classmethod
    def of_run(cls, project: Project) -> Self:
        return cls.load(project, run_pins(project))

    def save(self, project: Project, path: Path) -> None:
        saved = {
            pattern: {name: pin.to_json(project) for name, pin in files.items()}
            for pattern, files in self.by_pattern.items()
        }
        write_json(path, saved)

    def add(self, pattern: str, pins: list[Pin], role: str) -> list[Input]:
        """Returns them as a run's inputs."""
        named = {name_in(Project(self.root), pin.file): pin for pin in pins}
        if not all(isinstance(pin.file, Path) for pin in pins):
            self.by_pattern[pattern] = named
        return [Input(name, pin.sha256, role) for name, pin in named.items()]

    def find(self, name: str) -> Pin | None:
        return next((files[name] for files in self.by_pattern.values() if name in files), None)

    def files_of(self, pattern: str) -> list[DataFile]:
        if pattern not in self.by_pattern:
            return list_files(pattern, self.root)
        return [pin.file for pin in self.by_pattern[pattern].values()]

    def file(self, name: str) -> DataFile:
        """What to read for one of the run's inputs."""
        pin = self.find(name)
        return pin.file if pin else self.root / name

    def refuse_if_changed(self, source: Input) -> None:
        file = self.file(source.path)
        if not Pin(file, source.sha256).still_holds(Project(self.root)):
            raise DataError(f"{source.path}: the file changed while it was being read. Run again once it is complete.")

    def versions(self, names: list[str]) -> dict[str, str]:
        """For the lineage: each object's version by its URL, and each table's by its name."""
        versions = {}
        for pin in filter(None, map(self.find, names)):
            if pin.version:
                place = pin.file.table if isinstance(pin.file, TablePart) else pin.file
                # A bundle names none of this machine's folders.
                versions[place.name if isinstance(place, Path) else str(place)] = pin.version
        return versions
