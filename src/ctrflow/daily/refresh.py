"""Give the champion's weights the rates, histories and side tables of today's data, as a new version."""

import logging
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import polars as pl

from ctrflow.bundle.manifest import JUDGED, Bundle, seal, side_table_file
from ctrflow.bundle.pointer import BUNDLE
from ctrflow.bundle.record import Event, Outcome, Version
from ctrflow.config.project import Project
from ctrflow.daily.champion_inputs import champion_inputs
from ctrflow.data.parsed import read_rows
from ctrflow.data.timeline import as_text
from ctrflow.errors import DataError, UsageError
from ctrflow.features.encoder import past_definitions, read_features
from ctrflow.files import PARTIAL, file_hash, fingerprint, read_json_or, remove, write_json
from ctrflow.locks import locked
from ctrflow.past.tables import PAST_FILES, read_past_until
from ctrflow.pipeline.run_inputs import RunInputs
from ctrflow.registry.holds import undone_refreshes
from ctrflow.registry.store import Registry
from ctrflow.report.page import restate_champion
from ctrflow.scoring.scorer import Scorer
from ctrflow.stages.prepare import take_inputs
from ctrflow.validation.check import Status
from ctrflow.validation.feed import check_columns
from ctrflow.validation.new_files import CURE, check_new_files

logger = logging.getLogger(__name__)


class _Aside(Project):
    """A refresh prepares and validates as a run does, but writes none of the stages' outputs, which are DVC's."""

    def place(self, relative: str) -> Path:
        own = super().place(relative)
        usual = Project(self.root)
        return usual.state / "refresh" / own.name if own in (usual.inputs, usual.validated) else own

    def report(self, name: str) -> Path:
        return super().report(f"refresh-{name}")

    def is_refresh(self) -> bool:
        return True


def refresh(project: Project) -> str:
    """Take in the data as it is now, validate it, and refresh the champion. Returns what happened."""
    with locked(project.state / "stage.lock"):
        registry = Registry(project.registry)
        if reason := _nothing_to_refresh(project, registry):
            return reason
        from ctrflow.stages import validate  # A champion with no tables should not wait for Great Expectations.

        aside = _Aside(project.root)
        take_inputs(aside)
        validate.run(aside)
        return _refresh_champion(aside, registry)


def refresh_if_held(project: Project) -> str | None:
    """For a run whose promote stage has just ended, so that its data is validated already."""
    with locked(project.state / "stage.lock"):
        registry = Registry(project.registry)
        if not registry.held_challenger():
            return None
        note = project.state / "refresh/done.json"
        if read_json_or(note, None) == _situation(project, registry) or _nothing_to_refresh(project, registry):
            return None
        outcome = _refresh_champion(project, registry)
        write_json(note, _situation(project, registry))
        return outcome


def _situation(project: Project, registry: Registry) -> str:
    """While this stays the same, another refresh would find nothing to do."""
    return fingerprint(file_hash(project.inputs), file_hash(project.params), project.as_of(), registry.champion)


def _nothing_to_refresh(project: Project, registry: Registry) -> str | None:
    if not registry.champion:
        raise UsageError("There is no champion to refresh. Run `dvc repro`.")
    bundle = registry.bundle(registry.champion, verify=False)
    if read_past_until(bundle.folder) is None and not bundle.manifest.schema.side_tables:
        return f"Version {registry.champion} has no rates, histories or side tables, so there is nothing to refresh."
    if bundle.manifest.lineage.simulated != (project.settings.data.path is None):
        return f"Only one of version {registry.champion} and the project uses simulated data, so nothing is refreshed."
    return None


def _refresh_champion(project: Project, registry: Registry) -> str:
    assert registry.champion
    champion = registry.version(registry.champion)
    inputs = champion_inputs(project, registry.path(champion.version))
    # The project's own check can't see a column that only the champion still reads.
    feed, _ = check_new_files(inputs)
    if feed.status is Status.FAILED:
        raise DataError("\n".join(["Nothing was refreshed.", *feed.failures]))
    draft = project.state / f"refresh/bundle{PARTIAL}"
    remove(draft)
    try:
        changes = _write_bundle(inputs, registry, champion, draft)
        if not changes:
            return f"Version {champion.version} is up to date with the data."
        outcome = _crown(registry, champion, Bundle.open(draft, verify=False), changes)
    finally:
        remove(draft)
    registry.prune(project.settings.promote.keep, read_json_or(project.pin, {}).get("id"))
    restate_champion(registry.project)
    return outcome


def _write_bundle(inputs: RunInputs, registry: Registry, champion: Version, folder: Path) -> list[str]:
    """Returns a sentence for each thing that differs from the champion."""
    old = registry.bundle(champion.version)
    folder.mkdir(parents=True)
    past_changes = _write_past(inputs, old, folder)
    side_changes = _write_side_tables(inputs, old, folder, undone_refreshes(registry, champion))
    if not past_changes and not side_changes:
        return []
    for name in old.files:
        if not (folder / name).exists():
            shutil.copyfile(old.folder / name, folder / name)
    if (old.folder / JUDGED).exists():
        shutil.copytree(old.folder / JUDGED, folder / JUDGED)
    seal(folder, asdict(replace(old.manifest, refreshed_from=champion.origin)))
    if side_changes:
        _refuse_broken_side_tables(inputs, Bundle.open(folder, verify=False))
    return past_changes + side_changes


def _write_past(inputs: RunInputs, old: Bundle, folder: Path) -> list[str]:
    definitions = past_definitions(read_features(old.folder))
    if not definitions:
        return []
    from ctrflow.pipeline.past import compute_past  # Side tables alone need no Numba.

    compute_past(inputs, definitions, folder)
    if all(file_hash(path) == old.files.get(path.name) for path in folder.glob(PAST_FILES)):
        return []
    until = read_past_until(folder)
    assert until is not None
    return [f"Its rates and histories know the rows up to {as_text(until - 1)} UTC."]


def _write_side_tables(inputs: RunInputs, old: Bundle, folder: Path, undone: list[Version]) -> list[str]:
    changes = []
    for number, (table, join) in enumerate(zip(old.manifest.schema.side_tables, inputs.reader.joins, strict=True)):
        path = folder / side_table_file(number)
        before = read_rows(old.folder / path.name)
        if absent := [name for name in before.columns if name not in join.rows]:
            raise DataError(f"{table.path}: no column '{absent[0]}', which the champion reads. Add it, or retrain.")
        rows = pl.DataFrame([join.rows[name] for name in before.columns])
        if rows.equals(before):
            continue
        rows.rechunk().write_parquet(path)
        sha256 = file_hash(path)
        if culprit := next((each for each in undone if (each.last.undone or {}).get(path.name) == sha256), None):
            path.unlink()
            logger.warning(
                f"{table.path} is as it was in version {culprit.version}, which was rolled back, so it is left out. "
                f"Mend it, or accept it with `ctrflow promote {culprit.version}`."
            )
        else:
            changes.append(f"Its copy of {table.path} has {len(rows):,} rows, and had {len(before):,}.")
    return changes


def _refuse_broken_side_tables(inputs: RunInputs, bundle: Bundle) -> None:
    """No gate stands behind a refresh, so the newest rows must pass scoring's guard when joined to the new tables."""
    if not inputs.settings.validation.stop_on_broken_feed:
        return
    if broken := check_columns(Scorer(bundle), inputs.in_use[-1]).broken:
        tables = ", ".join(table.path for table in inputs.schema.side_tables)
        raise DataError("\n".join(["Nothing was refreshed.", *(f"With {tables}: {fault}." for fault in broken), CURE]))


def _same_as_undone(registry: Registry, champion: Version, bundle: Bundle) -> Version | None:
    """A refresh that was rolled back, and had already brought all that this bundle changes."""
    live = registry.bundle(champion.version, verify=False).files
    for undone in undone_refreshes(registry, champion):
        brought = undone.last.undone or {}
        if undone.id == bundle.id or bundle.files.items() - live.items() <= brought.items():
            return undone
    return None


def _crown(registry: Registry, champion: Version, bundle: Bundle, changes: list[str]) -> str:
    with registry.changing():
        if registry.champion != champion.version:
            return f"Version {registry.champion} became the champion meanwhile, so nothing was refreshed."
        if same := _same_as_undone(registry, champion, bundle):
            return (
                f"Nothing was refreshed: this data would redo version {same.version}, which was rolled back. "
                f"Mend the data, or accept it with `ctrflow promote {same.version}`."
            )
        if champion.last.outcome == Outcome.RESTORED and champion.last.tables_only:
            logger.warning(
                "The last refresh was rolled back. The log's rows that it took in are in this one too, "
                "unless you have removed or mended their files."
            )
        companions = [path for path in registry.path(champion.version).iterdir() if path.name != BUNDLE]
        version = registry.store(bundle, companions)
        event = Event(outcome=Outcome.REFRESHED, reasons=changes, against=champion.version, tables_only=True)
        registry.decide(version, event)
    return " ".join(
        [f"Version {version.version} is the champion, with version {champion.version}'s weights.", *changes]
    )
