"""Write the bundle, check it against torch, and hold the file that ships to the gate."""

import logging
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ctrflow import __version__
from ctrflow.bundle.manifest import Bundle, seal
from ctrflow.config.project import Project
from ctrflow.errors import RejectedError
from ctrflow.evaluation.gate import objections
from ctrflow.evaluation.metrics import measure
from ctrflow.export.bundling import check_parity, try_int8, write_float_model
from ctrflow.features.dataset import held_out_rows
from ctrflow.features.encoder import encoder_files, layout_of, read_features
from ctrflow.files import atomic, fingerprint, read_json, read_json_or, write_json
from ctrflow.layout import Examples
from ctrflow.machine import ordered_map, worker_threads
from ctrflow.scoring.guard.id_form import hashed_forms
from ctrflow.scoring.scorer import Scorer
from ctrflow.stages.gate import reject
from ctrflow.training.architecture import find_models_in
from ctrflow.training.trained import Trained, weights_hash

logger = logging.getLogger(__name__)

PARITY_ROWS = 4096
PARITY_BYTES = 1 << 18


def _lineage(project: Project, info: dict[str, Any]) -> dict[str, Any]:
    sections = {"data", "features", "split", "encode", "model", "train"}
    settings = project.settings.model_dump(include=sections)
    # A bundle travels, so it names files without the folders of the machine that made it.
    settings["data"] = {
        key: value for key, value in settings["data"].items() if key not in ("path", "valid", "test", "side_tables")
    }
    validated = read_json(project.validated)
    files = [file | {"path": Path(file["path"]).name} for file in validated["files"]]
    code = fingerprint([(project.code / stage).read_text() for stage in ("encode", "train", "export")])
    return {
        "simulated": validated["simulated"], "files": files, "splitter": info["splitter"], "rows": info["rows"],
        "settings": settings, "code": code, "ctrflow": __version__, "parent": info["parent"],
        "weights": weights_hash(project.weights),
    }  # fmt: skip


def _parity(project: Project, model: Trained, scorer: Scorer, test: Examples) -> float:
    """Test rows must score as their arrays do in torch, and so must the start of a raw file."""
    typed = next(held_out_rows(project.encoded, "test")).head(PARITY_ROWS)
    encoded = scorer.encoder.encode(scorer.reader.conform(typed))
    gap = check_parity(model, test[: len(typed)], scorer.model.predict(*encoded, "logit"))
    name = read_json(project.validated)["files"][-1]["path"]
    raw = next(scorer.reader.blocks(project.root / name, name, size=PARITY_BYTES))().rows
    unlabelled = Examples(*scorer.encoder.encode(raw), np.zeros(len(raw)), np.ones(len(raw)))
    return max(gap, check_parity(model, unlabelled, scorer.model.predict(unlabelled.ids, unlabelled.values, "logit")))


def write_bundle(project: Project, folder: Path) -> dict[str, Any]:
    """Returns what the manifest says of the file that ships: its precision and test figures."""
    info = read_json(project.encoded / "info.json")
    find_models_in(project.source)
    model = Trained.load(project.weights, layout_of(read_features(project.encoded)))
    train, valid, test = (Examples.map(project.encoded / split) for split in ("train", "valid", "test"))
    folder.mkdir()
    for path in (*encoder_files(project.encoded), *project.encoded.glob("side-*")):
        shutil.copyfile(path, folder / path.name)
    network = write_float_model(model, folder)
    contents = {"model": asdict(model.architecture), "schema": info["schema"], "profile": info["profile"]}
    shipped: dict[str, Any] = {
        "parity": _parity(project, model, Scorer(Bundle(folder, contents)), test),
        "precision": "float32",
    }
    if project.settings.export.precision == "auto":
        shipped |= try_int8(model, network, folder, train, valid)
    scorer = Scorer(Bundle(folder, contents))
    scores = ordered_map(scorer.score_typed, held_out_rows(project.encoded, "test"), worker_threads())
    shipped["metrics"] = measure(test.labels, np.concatenate(list(scores)), test.weights)
    seal(
        folder,
        {
            "precision": shipped["precision"],
            "metrics": shipped["metrics"],
            "lineage": _lineage(project, info),
            "id_forms": hashed_forms(scorer.encoder.features, next(held_out_rows(project.encoded, "test"))),
            **contents,
        },
    )
    return shipped


def run(project: Project) -> None:
    verdict = read_json_or(project.report("gate"), None)
    if not verdict or verdict["weights"] != weights_hash(project.weights):
        raise RejectedError("The gate has not passed these weights, so nothing is exported. Run `dvc repro`.")
    if not verdict["passed"]:
        raise reject(verdict["reasons"])
    with atomic(project.candidate) as draft:
        shipped = write_bundle(project, draft)
        if reasons := objections(shipped["metrics"], project.settings.gate):
            raise reject([f"As exported: {reason}" for reason in reasons])
    write_json(project.report("export"), shipped)
    logger.info(
        f"Exported models/candidate in {shipped['precision']}; its test AUC is {shipped['metrics']['auc']:.4f}."
    )
