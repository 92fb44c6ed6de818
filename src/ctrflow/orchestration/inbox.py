"""Score each file of the inbox once. A file is known by its content, so one that changes is done again."""

from functools import cached_property
from pathlib import Path

from ctrflow.bundle.loading import read_whole
from ctrflow.bundle.pointer import champion_bundle
from ctrflow.config.project import Project
from ctrflow.data.content import content_hash, is_ready
from ctrflow.data.sources import DataFile, files_in, place_of
from ctrflow.errors import DataError
from ctrflow.files import fingerprint, read_json_or, write_json
from ctrflow.scoring.batch import Options, score_files
from ctrflow.scoring.scorer import Scorer
from ctrflow.storage.location import below, is_within, locate


class Inbox:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.rules = project.settings.schedule
        self.folder = project.root / locate(self.rules.inbox)
        self.outbox = project.root / locate(self.rules.outbox)
        # The inbox has no options of its own, and these may have been set since the champion was trained.
        data = project.settings.data
        given = {"encoding": data.encoding, "decimal_comma": data.decimal_comma}
        self.format = {option: value for option, value in given.items() if value is not None}

    @cached_property
    def _scorer(self) -> Scorer:
        return read_whole(self.project.root, lambda bundle: Scorer(bundle, "cpu", **self.format))

    def _name(self, path: DataFile) -> Path:
        """Within the inbox, which may itself be a table."""
        return Path(path.name) if place_of(path) == self.folder else below(place_of(path), self.folder)

    def _note(self, path: DataFile) -> Path:
        return self.project.state / "inbox" / f"{fingerprint(self._name(path))}.json"

    def _attempt(self) -> str:
        """What could make a refused file succeed without changing."""
        return fingerprint(champion_bundle(self.project.registry), self.rules.keep, self.format)

    def _is_due(self, path: DataFile) -> bool:
        note = read_json_or(self._note(path), {})
        if note.get("sha256") != content_hash(self.project, path):
            return True
        return "refused" in note and note["refused"] != self._attempt()

    def due(self) -> list[DataFile]:
        if not champion_bundle(self.project.registry):
            return []
        files = [path for path in files_in(self.folder) if not is_within(place_of(path), self.outbox)]
        return [path for path in files if is_ready(path, self.rules.quiet_seconds) and self._is_due(path)]

    def score(self, path: DataFile) -> list[str]:
        # Hashed first: if the file grows meanwhile, it no longer matches its note and is done again.
        note = {"sha256": content_hash(self.project, path)}
        suffix = ".parquet" if place_of(path).suffix.lower() == ".parquet" else ".csv"
        out = self.outbox / self._name(path)
        if out.suffix != suffix:
            out = out.with_name(out.name + suffix)
        try:
            summary = score_files(self._scorer, [path], out, Options(self.rules.keep))
        except DataError:
            write_json(self._note(path), note | {"refused": self._attempt()})
            raise
        write_json(self._note(path), note)
        return [f"Wrote {summary.rows:,} scores to {out}.", *summary.notes]
