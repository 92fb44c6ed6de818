"""Freeze and version the raw files, fingerprint the code, and pin the parent of a warm start."""

import logging
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from ctrflow.config.project import Project
from ctrflow.config.sections.features import TextOptions
from ctrflow.data.content import content_hash, is_ready
from ctrflow.data.parsed import CLICKS, Input
from ctrflow.data.simulator import write_log
from ctrflow.data.sources import list_files, list_files_but
from ctrflow.errors import CtrflowError, DataError, UsageError
from ctrflow.files import fingerprint, read_json_or, write_json, write_text
from ctrflow.pipeline.code_hash import MODEL_STAGES, code_hash, source_hash, stage_hashes
from ctrflow.pipeline.runner import STAGES, UNATTENDED, in_experiment
from ctrflow.pipeline.sentence_models import encoder_version
from ctrflow.pipeline.upstream import link_upstream, upstream_outputs
from ctrflow.pipeline.versioning import track_raw_data
from ctrflow.registry import commands
from ctrflow.registry.parent import pin_parent
from ctrflow.registry.pruning import prune_dvc_cache, remove_drafts
from ctrflow.registry.store import Registry
from ctrflow.training.memory import check_memory

SIMULATED = "build/simulated"

logger = logging.getLogger(__name__)


def _run_unlinked_stages(project: Project) -> None:
    """A running `dvc repro` does not see a new dependency, so this once its stage is run from here."""
    stages = sorted({output.stage for output in link_upstream(project)})
    if stages:
        failure = f"{', '.join(stages)} writes the data, and failed."
        logger.info(commands.run(project.root, [*commands.DVC, "repro", "--", *stages], failure).strip())


def _simulate(project: Project) -> None:
    simulator = project.settings.simulator
    note = project.root / SIMULATED / "_settings.json"
    wanted = fingerprint(simulator.model_dump(), code_hash("ctrflow.data.simulator"))
    if read_json_or(note, None) != wanted:
        write_log(note.parent, simulator.rows, simulator.days, simulator.seed)
        write_json(note, wanted)


def _patterns(project: Project) -> list[tuple[str, str]]:
    """Each file, folder or glob to read, with its role."""
    data = project.settings.data
    if data.path and data.valid and data.test:
        logs = [("train", data.path), ("valid", data.valid), ("test", data.test)]
    else:
        logs = [("log", data.path or SIMULATED)]
    if data.clicks:
        logs.append((CLICKS, data.clicks.path))
    return logs + [("side", table.path) for table in data.side_tables]


def _files_by_role(project: Project) -> Iterator[tuple[str, list[Path]]]:
    clicks = project.settings.data.clicks
    for role, pattern in _patterns(project):
        if clicks and role not in ("side", CLICKS):
            yield role, list_files_but(pattern, clicks.path, project.root)
        else:
            yield role, list_files(pattern, project.root)


def _freeze(project: Project) -> list[Input]:
    """The files of this run. One that lands later is for the next."""
    note = project.state / "last-inputs.json"
    known = read_json_or(note, {})
    may_be_growing = os.environ.get(UNATTENDED) and project.settings.data.path
    finished = upstream_outputs(project) if may_be_growing else []
    inputs = []
    for role, paths in _files_by_role(project):
        for path in paths:
            name = project.name_of(path)
            settling = (
                may_be_growing
                and not any(path.is_relative_to(output) for output in finished)
                and not is_ready(path, project.settings.schedule.quiet_seconds)
            )
            if settling and name not in known and role in ("log", CLICKS):
                logger.info("%s may still be being written; a later run will take it.", name)
                continue
            sha256 = content_hash(project, path)
            if settling and known.get(name) != sha256:
                raise CtrflowError(f"{name} is being rewritten. A later run will take it.")
            inputs.append(Input(name, sha256, role))
    roles = {source.role for source in inputs}
    if roles <= {"side", CLICKS}:
        raise CtrflowError("No data file is complete yet. A later run will take them.")
    if project.settings.data.clicks and CLICKS not in roles:
        raise CtrflowError("No file of the click log is complete yet. A later run will take them.")
    tested = {source.path for source in inputs if source.role == "test"}
    if shared := [source.path for source in inputs if source.role == "train" and source.path in tested]:
        raise DataError(f"{shared[0]} is in both data.path and data.test. Keep the test rows apart.")
    write_json(note, {source.path: source.sha256 for source in inputs})
    return inputs


def _write_code_hashes(project: Project) -> None:
    own_model = source_hash(project.source) if ":" in project.settings.model.name else None
    project.source_hash.unlink(missing_ok=True)
    if own_model:
        write_text(project.source_hash, own_model + "\n")
    texts = [feature for feature in project.settings.features.values() if isinstance(feature, TextOptions)]
    encoders = [encoder_version(project, text.encoder) for text in texts if text.encoder]
    for stage, code in stage_hashes(STAGES[1:], project.state / "code.json").items():
        if own_model and stage in MODEL_STAGES:
            code = fingerprint(code, own_model)
        if encoders and stage == "encode":
            code = fingerprint(code, encoders)
        write_text(project.code / stage, code + "\n")


def _require_champion(project: Project) -> None:
    """New files are checked against the champion, so a run without it could let a broken feed through."""
    registry = Registry(project.registry)
    if registry.champion and not registry.fetch(registry.champion):
        raise UsageError(
            f"Version {registry.champion}, the champion, is not on this disk. Run `dvc pull`. If it was never pushed "
            "and is lost, delete models/registry, models/registry.json and models/registry.dvc to begin anew."
        )


def take_inputs(project: Project) -> list[Input]:
    """As much of this stage as a refresh needs."""
    if project.settings.data.path is None:
        _simulate(project)
    inputs = _freeze(project)
    if not project.as_of():  # A backtest leaves the project as it is.
        track_raw_data(project, inputs)
    write_json(project.inputs, [asdict(source) for source in inputs])
    return inputs


def run(project: Project) -> None:
    settings = project.settings
    if settings.engine == "local":
        used = [feature for feature in settings.features.values() if feature.kind != "ignore"]
        check_memory(sum(getattr(feature, "hash_buckets", None) or 0 for feature in used), settings.model.embedding_dim)
    remove_drafts(project)
    _require_champion(project)
    if not in_experiment():
        # Here and not in promote, so that the weights of a rejected run are counted too.
        prune_dvc_cache(project, settings.promote.keep)
    _run_unlinked_stages(project)
    inputs = take_inputs(project)
    _write_code_hashes(project)
    pin_parent(project, inputs)
