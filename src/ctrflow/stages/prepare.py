"""Freeze and version the raw files, fingerprint the code, and pin the parent of a warm start."""

import os
import shutil
from dataclasses import asdict

from ctrflow.config.project import Project
from ctrflow.data.content import content_hash, is_ready
from ctrflow.data.parsed import Input
from ctrflow.data.simulator import write_log
from ctrflow.data.sources import list_files
from ctrflow.errors import CtrflowError, DataError
from ctrflow.features.encoder import DESCRIPTION, VOCABULARY
from ctrflow.files import atomic, fingerprint, read_json_or, write_json, write_text
from ctrflow.pipeline.code_hash import code_hash
from ctrflow.pipeline.runner import STAGES, UNATTENDED, in_experiment
from ctrflow.pipeline.versioning import track_raw_data
from ctrflow.registry.pruning import prune_dvc_cache, remove_drafts
from ctrflow.registry.store import Registry
from ctrflow.training.memory import check_memory

SIMULATED = "build/simulated"


def _simulate(project: Project) -> None:
    simulator, note = project.settings.simulator, project.root / SIMULATED / "_settings.json"
    wanted = fingerprint(simulator.model_dump(), code_hash("ctrflow.data.simulator"))
    if read_json_or(note, None) != wanted:
        write_log(note.parent, simulator.rows, simulator.days, simulator.seed)
        write_json(note, wanted)


def _freeze(project: Project) -> list[Input]:
    settings, note = project.settings, project.state / "last-inputs.json"
    data, known, inputs = settings.data, read_json_or(note, {}), []
    paths = [("train", data.path), ("valid", data.valid), ("test", data.test)] if data.test else [("log", data.path)]
    for role, pattern in [*paths, *(("side", table.path) for table in data.side_tables)]:
        for path in list_files(pattern or SIMULATED, project.root):
            name = project.name_of(path)
            settling = os.environ.get(UNATTENDED) and data.path and not is_ready(path, settings.schedule.quiet_seconds)
            if settling and name not in known and role == "log":
                print(f"{name} may still be being written; a later run will take it.")
                continue
            inputs.append(Input(name, content_hash(project, path), role))
            if settling and known.get(name) != inputs[-1].sha256:
                raise CtrflowError(f"{name} is being rewritten. A later run will take it.")
    if not any(source.role != "side" for source in inputs):
        raise CtrflowError("No data file is complete yet. A later run will take them.")
    tested = {source.path for source in inputs if source.role == "test"}
    if shared := [source.path for source in inputs if source.role == "train" and source.path in tested]:
        raise DataError(f"{shared[0]} is in both data.path and data.test. Keep the test rows apart.")
    write_json(note, {source.path: source.sha256 for source in inputs})
    return inputs


def _pin_parent(project: Project, inputs: list[Input]) -> None:
    """The pin moves only when the data does, so that a promotion causes no retraining."""
    settings, registry = project.settings, Registry(project.registry)
    shape = settings.model_dump(include={"features", "model"})
    pin = {"for": fingerprint(inputs, shape) if settings.encode.warm_start else None}
    if read_json_or(project.pin, {"for": False})["for"] == pin["for"]:
        return
    with atomic(project.parent) as draft:
        draft.mkdir()
        if settings.encode.warm_start and (version := registry.champion):
            bundle = registry.bundle(version)
            lineage = bundle.manifest["lineage"]
            if lineage["splitter"]["cuts"] and all(lineage["settings"][key] == value for key, value in shape.items()):
                shutil.copytree(registry.path(version) / project.weights.name, draft, dirs_exist_ok=True)
                for name in (DESCRIPTION, VOCABULARY):
                    shutil.copyfile(bundle.folder / name, draft / name)
                pin |= {"id": bundle.id, "trained_until": lineage["splitter"]["cuts"][1]}
            else:
                print(
                    "The champion has other features, another network or no split by time, so this run starts afresh."
                )
        write_json(draft / project.pin.name, pin)


def run(project: Project) -> None:
    simulated = project.settings.data.path is None
    declared = [feature.hash_buckets or 0 for feature in project.settings.features.values() if feature.kind != "ignore"]
    if project.settings.engine == "local":
        check_memory(sum(declared), project.settings.model.embedding_dim)
    remove_drafts(project)
    if not in_experiment():
        # Here and not in promote, so that the weights of a rejected run are counted too.
        prune_dvc_cache(project, project.settings.promote.keep)
    if simulated:
        _simulate(project)
    inputs = _freeze(project)
    track_raw_data(project, inputs)
    _pin_parent(project, inputs)
    write_json(project.inputs, [asdict(source) for source in inputs])
    for stage in STAGES[1:-1]:
        write_text(project.code / stage, code_hash(f"ctrflow.stages.{stage}") + "\n")
