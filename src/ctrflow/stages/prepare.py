"""Freeze and version the raw files, fingerprint the code, and pin the parent of a warm start."""

import logging
from dataclasses import asdict

from ctrflow.config.project import Project
from ctrflow.config.sections.features import TextOptions
from ctrflow.data.parsed import Input
from ctrflow.data.simulator import write_log
from ctrflow.errors import UsageError
from ctrflow.files import fingerprint, read_json_or, write_json, write_text
from ctrflow.pipeline.code_hash import MODEL_STAGES, code_hash, source_hash, stage_hashes
from ctrflow.pipeline.freezing import SIMULATED, freeze
from ctrflow.pipeline.runner import STAGES, in_experiment
from ctrflow.pipeline.sentence_models import encoder_version
from ctrflow.pipeline.upstream import link_upstream
from ctrflow.pipeline.versioning import track_raw_data
from ctrflow.registry import commands
from ctrflow.registry.parent import pin_parent
from ctrflow.registry.pruning import prune_dvc_cache, remove_drafts
from ctrflow.registry.store import Registry
from ctrflow.training.memory import check_memory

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
    inputs = freeze(project)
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
