"""The registry: a folder for each version, and one file whose replacement is the only change of state."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ctrflow.bundle.manifest import Bundle
from ctrflow.bundle.pointer import STATE, version_folder
from ctrflow.errors import UsageError
from ctrflow.files import PARTIAL, atomic, read_json_or, remove, write_json
from ctrflow.locks import locked

FORMAT_VERSION = 1
Record = dict[str, Any]


def _event(record: Record, outcome: str, reasons: list[str], **details: Any) -> None:
    time = datetime.now(UTC).isoformat(timespec="seconds")
    record["events"].append({"time": time, "outcome": outcome, "reasons": reasons, **details})


class Registry:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._read()

    def _read(self) -> None:
        empty: dict[str, Any] = {"format_version": FORMAT_VERSION, "champion": None, "predecessors": [], "versions": []}
        self.state: dict[str, Any] = read_json_or(self.folder / STATE, empty)
        if self.state["format_version"] > FORMAT_VERSION:
            raise UsageError(f"{self.folder} was written by a newer release. Upgrade ctrflow.")

    @contextmanager
    def changing(self) -> Iterator[None]:
        with locked(self.folder / ".lock"):
            self._read()
            yield
            write_json(self.folder / STATE, self.state, durable=True)

    @property
    def champion(self) -> int | None:
        version: int | None = self.state["champion"]
        return version

    @property
    def records(self) -> list[Record]:
        records: list[Record] = self.state["versions"]
        return records

    def record(self, version: int) -> Record:
        stored = {record["version"]: record for record in self.records if record["stored"]}
        if version not in stored:
            raise UsageError(f"The registry has no version {version}. It has: {', '.join(map(str, stored)) or 'none'}.")
        return stored[version]

    def find(self, bundle: Bundle) -> Record | None:
        return next((record for record in self.records if record["id"] == bundle.id), None)

    def path(self, version: int) -> Path:
        return version_folder(self.folder, version)

    def bundle(self, version: int, verify: bool = True) -> Bundle:
        return Bundle.open(self.path(self.record(version)["version"]) / "bundle", verify)

    def add(
        self, bundle: Bundle, companions: list[Path], reasons: list[str], comparison: dict[str, Any] | None
    ) -> Record:
        """Store a candidate, and make it champion unless there are `reasons` not to. Call within `changing`."""
        version = max((record["version"] for record in self.records), default=0) + 1
        with atomic(self.path(version), durable=True) as draft:
            shutil.copytree(bundle.folder, draft / "bundle")
            for path in companions:
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, draft / path.name)
            Bundle.open(draft / "bundle")
        record = {
            "version": version,
            "id": bundle.id,
            "stored": True,
            "metrics": bundle.manifest["metrics"],
            "events": [],
        }
        record["weights"] = bundle.manifest["lineage"]["weights"]
        self.records.append(record)
        _event(record, "held" if reasons else "promoted", reasons, against=self.champion, comparison=comparison)
        if not reasons:
            self._crown(version)
        return record

    def _crown(self, version: int) -> None:
        earlier = [*self.state["predecessors"], self.champion]
        self.state |= {
            "champion": version,
            "predecessors": [other for other in earlier if other not in (None, version)],
        }

    def promote(self, version: int, reason: str) -> None:
        with self.changing():
            self.bundle(version)
            if version != self.champion:
                _event(self.record(version), "promoted by hand", [reason] * bool(reason), against=self.champion)
                self._crown(version)

    def rollback(self, reason: str) -> int:
        with self.changing():
            if not self.champion or not self.state["predecessors"]:
                raise UsageError("There is no earlier champion to go back to.")
            version: int = self.state["predecessors"].pop()
            self.bundle(version)
            _event(self.record(self.champion), "rolled back", [reason] * bool(reason))
            _event(self.record(version), "restored", [reason] * bool(reason))
            self.state["champion"] = version
        return version

    def prune(self, keep: int, pinned: str | None) -> None:
        """Keep the newest versions, the champion, its predecessor and the bundle `pinned`. Every record stays."""
        with self.changing():
            stored = [record for record in self.records if record["stored"]]
            protected = {self.champion, *self.state["predecessors"][-1:]}
            for record in stored[:-keep]:
                record["stored"] = record["version"] in protected or record["id"] == pinned
            gone = [record["version"] for record in self.records if not record["stored"]]
            self.state["predecessors"] = [version for version in self.state["predecessors"] if version not in gone]
            drafts = list(self.folder.glob(f".*{PARTIAL}"))
        for path in (*map(self.path, gone), *drafts):
            remove(path)

    def listing(self) -> list[dict[str, Any]]:
        return [
            {
                "version": record["version"],
                "champion": record["version"] == self.champion,
                **record["metrics"],
                **{key: record[key] for key in ("id", "metrics", "events")},
                "lineage": self.bundle(record["version"], verify=False).manifest["lineage"],
            }
            for record in self.records
            if record["stored"]
        ]
