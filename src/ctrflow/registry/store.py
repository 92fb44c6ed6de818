"""The registry: a folder for each version, and a record whose replacement is the only change of state."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctrflow.bundle.manifest import Bundle
from ctrflow.bundle.pointer import BUNDLE, bundle_id, not_pulled, version_folder, version_folders
from ctrflow.bundle.record import CROWNINGS, Event, Outcome, Version, read_record, write_record
from ctrflow.config.project import Project
from ctrflow.errors import UsageError
from ctrflow.files import PARTIAL, atomic, fingerprint, read_json_or, remove
from ctrflow.locks import locked
from ctrflow.registry.changes import Choices, differences, stored_choices, without_paths
from ctrflow.registry.sharing import restore, share


class Registry:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.project = Project(folder.parents[1])
        self.record = read_record(folder)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the registry. If the block ends well, its changes are written, and handed to DVC and Git."""
        with locked(self.folder / ".lock"):
            self.record = read_record(self.folder)
            self._renumber_folders()
            yield
            # Written first, so that a rollback holds even if DVC then fails.
            write_record(self.folder, self.record)
            share(self.project, self.record)

    def _renumber_folders(self) -> None:
        """A version whose number another machine had taken now has a higher one."""
        numbers = {version.id: version.version for version in self.versions}
        for _, folder in sorted(version_folders(self.folder).items(), reverse=True):
            number = numbers.get(bundle_id(folder) or "")
            if number and not self.path(number).exists():
                folder.rename(self.path(number))

    @property
    def champion(self) -> int | None:
        return self.record.champion

    @property
    def versions(self) -> list[Version]:
        return self.record.versions

    def version(self, number: int) -> Version:
        stored = {version.version: version for version in self.versions if version.stored}
        if number not in stored:
            raise UsageError(f"The registry has no version {number}. It has: {', '.join(map(str, stored)) or 'none'}.")
        return stored[number]

    def find(self, bundle: str | None) -> Version | None:
        """The version whose bundle has this id."""
        return next((version for version in self.versions if version.id == bundle), None)

    def held_challenger(self) -> Version | None:
        """The one that the last run offered, if a champion stays in its place."""
        offered = self.find(read_json_or(self.project.report("promotion"), {}).get("id"))
        return offered if self.champion and offered and offered.is_held else None

    def family(self, number: int) -> list[Version]:
        """The version that training made, and all its refreshes."""
        origin = self.record.numbered(number).origin
        return [version for version in self.versions if version.origin == origin]

    def previous_model(self) -> int | None:
        """The latest predecessor that is not just the champion with other tables."""
        own = {version.version for version in self.family(self.champion)} if self.champion else set()
        return next((number for number in reversed(self.record.predecessors) if number not in own), None)

    def path(self, number: int) -> Path:
        return version_folder(self.folder, number)

    def is_on_disk(self, number: int) -> bool:
        """Whole or damaged, but not another machine's version of that number."""
        folder = self.path(number)
        return folder.exists() and bundle_id(folder) in (None, self.record.numbered(number).id)

    def fetch(self, number: int) -> bool:
        """Whether the version is on this disk, after a look in DVC's cache."""
        version = self.record.numbered(number)
        if version.stored and not self.is_on_disk(number):
            restore(self.project, self.record, version)
        return self.is_on_disk(number)

    def bundle(self, number: int, verify: bool = True) -> Bundle:
        if not self.fetch(self.version(number).version):
            raise not_pulled(number)
        return Bundle.open(self.path(number) / BUNDLE, verify)

    def choices(self, number: int) -> Choices | None:
        """The settings that made a version, if it is at hand."""
        return stored_choices(self.path(number)) if self.fetch(number) else None

    def _next_number(self, bundle: Bundle) -> int:
        """No folder is overwritten, but for one that a killed run left of this same bundle."""
        taken = [number for number, folder in version_folders(self.folder).items() if bundle_id(folder) != bundle.id]
        return max([*taken, *(version.version for version in self.versions)], default=0) + 1

    def store(self, bundle: Bundle, companions: list[Path]) -> Version:
        """Copy a bundle in, with the files that made it. Call within `changing`, and then call `decide`."""
        version = self.find(bundle.id)
        number = version.version if version else self._next_number(bundle)
        with atomic(self.path(number), durable=True) as draft:
            shutil.copytree(bundle.folder, draft / BUNDLE)
            for path in companions:
                copy = shutil.copytree if path.is_dir() else shutil.copyfile
                copy(path, draft / path.name)
            Bundle.open(draft / BUNDLE)
        if version:
            version.stored = True
            version.dvc = None
            return version
        lineage = bundle.manifest.lineage
        cuts = lineage.splitter.cuts
        choices = stored_choices(self.path(number))
        version = Version(
            version=number,
            id=bundle.id,
            weights=lineage.weights,
            metrics=bundle.manifest.metrics,
            data=fingerprint(sorted(file.sha256 for file in lineage.files)),
            data_end=cuts[-1] if cuts else None,
            settings=fingerprint(without_paths(choices)) if choices else None,
            refreshed_from=bundle.manifest.refreshed_from,
        )
        self.versions.append(version)
        return version

    def decide(self, version: Version, event: Event) -> None:
        """Record what happened to a version, which may make it the champion. Call within `changing`."""
        version.events.append(event)
        if event.outcome in CROWNINGS:
            earlier = [*self.record.predecessors, self.champion]
            self.record.predecessors = [number for number in earlier if number and number != version.version]
            self.record.champion = version.version

    def promote(self, number: int, reason: str) -> None:
        """Promoting the champion itself confirms it, so that it is no longer stale."""
        reasons = [reason] if reason else []
        with self.changing():
            self.bundle(number)
            event = Event(outcome=Outcome.PROMOTED_BY_HAND, reasons=reasons, against=self.champion)
            self.decide(self.version(number), event)

    def settings_changed(self, number: int, since: int) -> Choices | None:
        """One version's settings where they differ from another's, if both are at hand."""
        choices = self.choices(number)
        others = self.choices(since)
        return differences(choices, others) if choices and others else None

    def _tables_changed(self, number: int, since: int) -> dict[str, str] | None:
        """The hashes of one version's files where they differ from another's, if it is at hand."""
        if not self.fetch(number):
            return None
        others = self.bundle(since, verify=False).files
        try:
            files = self.bundle(number, verify=False).files
        except UsageError:  # Damage may be why it is rolled back.
            return None
        return {name: sha256 for name, sha256 in files.items() if others.get(name) != sha256}

    def rollback(self, reason: str, past_refreshes: bool = False) -> int:
        reasons = [reason] if reason else []
        with self.changing():
            predecessors = self.record.predecessors
            latest = predecessors[-1] if predecessors else None
            restored = self.previous_model() if past_refreshes else latest
            if not self.champion or not restored:
                raise UsageError("There is no earlier champion to go back to.")
            self.bundle(restored)
            tables_only = self.version(restored) in self.family(self.champion)
            changed = self._tables_changed if tables_only else self.settings_changed
            undone = changed(self.champion, since=restored)
            rolled_back = Event(outcome=Outcome.ROLLED_BACK, reasons=reasons, undone=undone, tables_only=tables_only)
            place = predecessors.index(restored)
            for number in (*predecessors[place + 1 :], self.champion):
                self.decide(self.version(number), rolled_back)
            del predecessors[place:]
            self.record.champion = None  # So that it does not become a predecessor.
            self.decide(
                self.version(restored), Event(outcome=Outcome.RESTORED, reasons=reasons, tables_only=tables_only)
            )
        return restored

    def prune(self, keep: int, pinned: str | None) -> None:
        """Keep the newest versions, the champion, what a rollback needs and the bundle `pinned`. The record keeps all.

        Refreshes are counted apart, so that they push out no trained version.
        """
        with self.changing():
            stored = [version for version in self.versions if version.stored]
            trained = [version for version in stored if not version.refreshed_from]
            refreshes = [version for version in stored if version.refreshed_from]
            protected = {self.champion, self.previous_model(), *self.record.predecessors[-1:]}
            for version in trained[:-keep] + refreshes[:-keep]:
                version.stored = version.version in protected or version.id == pinned
            gone = {version.version for version in self.versions if not version.stored}
            self.record.predecessors = [number for number in self.record.predecessors if number not in gone]
            drafts = list(self.folder.glob(f".*{PARTIAL}"))
        for path in (*map(self.path, gone), *drafts):
            remove(path)
