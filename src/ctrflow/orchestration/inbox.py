"""Score each file of the inbox once. A file is known by its content, so one that changes is done again."""

from functools import cached_property
from pathlib import Path

from ctrflow.bundle.pointer import champion_bundle
from ctrflow.config.project import Project
from ctrflow.data.content import content_hash, is_ready
from ctrflow.data.sources import files_in
from ctrflow.errors import DataError
from ctrflow.files import fingerprint, read_json_or, write_json
from ctrflow.scoring.batch import Options, score_files
from ctrflow.scoring.scorer import Scorer, load


class Inbox:
    def __init__(self, project: Project) -> None:
        self.project, self.rules = project, project.settings.schedule
        self.folder, self.outbox = project.root / self.rules.inbox, project.root / self.rules.outbox

    @cached_property
    def _scorer(self) -> Scorer:
        return load(self.project.root)

    def _note(self, path: Path) -> Path:
        return self.project.state / "inbox" / f"{fingerprint(path.relative_to(self.folder))}.json"

    def _attempt(self) -> str:
        """What could make a refused file succeed without changing."""
        return fingerprint(champion_bundle(self.project.registry), self.rules.keep)

    def _is_due(self, path: Path) -> bool:
        note = read_json_or(self._note(path), {})
        return bool(
            note.get("sha256") != content_hash(self.project, path)
            or note.get("refused", self._attempt()) != self._attempt()
        )

    def due(self) -> list[Path]:
        if not champion_bundle(self.project.registry):
            return []
        files = [path for path in files_in(self.folder) if not path.is_relative_to(self.outbox)]
        return [path for path in files if is_ready(path, self.rules.quiet_seconds) and self._is_due(path)]

    def score(self, path: Path) -> list[str]:
        # Hashed first: if the file grows meanwhile, it no longer matches its note and is done again.
        note = {"sha256": content_hash(self.project, path)}
        suffix = ".parquet" if path.suffix.lower() == ".parquet" else ".csv"
        out = self.outbox / f"{path.relative_to(self.folder)}{suffix * (path.suffix != suffix)}"
        try:
            summary = score_files(self._scorer, [path], out, Options(self.rules.keep))
        except DataError:
            write_json(self._note(path), note | {"refused": self._attempt()})
            raise
        write_json(self._note(path), note)
        return [f"Wrote {summary.rows:,} scores to {out}.", *summary.notes]
