"""Write the bundle, check it against torch, and hold the file that ships to the gate."""

import logging
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ctrflow import __version__
from ctrflow.bundle.contents import Lineage, Manifest, SourceFile
from ctrflow.bundle.manifest import JUDGED, MODEL, Bundle, seal
from ctrflow.config.project import Project
from ctrflow.data.parsed import CLICKS
from ctrflow.errors import RejectedError
from ctrflow.evaluation.as_served import measure_model, scores_as_served
from ctrflow.evaluation.by_label import Figures
from ctrflow.evaluation.gate import objections
from ctrflow.export.bundling import check_parity, try_int8, write_float_model
from ctrflow.features.dataset import held_out_rows
from ctrflow.features.encoder import encoder_files, layout_of, read_features
from ctrflow.files import atomic, fingerprint, read_json_or, write_json
from ctrflow.layout import Examples
from ctrflow.machine import ordered_map, worker_threads
from ctrflow.negatives.catalogue import Sampling
from ctrflow.negatives.rankings import Rankings
from ctrflow.pipeline.pins import Pins
from ctrflow.pipeline.run_inputs import read_inputs
from ctrflow.pipeline.summaries import EncodedInfo, Validated
from ctrflow.scoring.guard.id_form import hashed_forms
from ctrflow.scoring.onnx_model import OnnxModel
from ctrflow.scoring.scorer import Scorer
from ctrflow.stages.gate import reject
from ctrflow.training.architecture import find_models_in
from ctrflow.training.trained import REFITTED, Trained, weights_hash

logger = logging.getLogger(__name__)

PARITY_ROWS = 4096
PARITY_BYTES = 1 << 18
_LINEAGE_SECTIONS = {"data", "features", "past", "split", "encode", "model", "train"}
# A bundle travels, so it says nothing of the folders of the machine that made it.
_LOCAL_SETTINGS = {"data": {"path", "valid", "test", "side_tables"}}


@dataclass(frozen=True)
class ExportReport:
    """reports/export.json"""

    parity: float
    precision: str
    metrics: Figures
    """On the test rows, through onnxruntime. After a refit they are those of the weights from before it."""
    refitted: bool
    int8_moves: dict[str, float] | None = None


def _lineage(project: Project, info: EncodedInfo) -> Lineage:
    validated = Validated.load(project.validated)
    others = [source.path for source in read_inputs(project) if source.role in ("side", CLICKS)]
    return Lineage(
        simulated=validated.simulated,
        files=[SourceFile.from_json(asdict(file) | {"path": Path(file.path).name}) for file in validated.files],
        splitter=info.splitter,
        rows=info.rows,
        settings=project.settings.model_dump(include=_LINEAGE_SECTIONS, exclude=_LOCAL_SETTINGS),
        code=fingerprint([(project.code / stage).read_text() for stage in ("encode", "train", "export")]),
        ctrflow=__version__,
        parent=info.parent,
        weights=weights_hash(project.weights),
        versions=Pins.of_run(project).versions([file.path for file in validated.files] + others),
    )


def _parity(project: Project, model: Trained, scorer: Scorer, test: Examples) -> float:
    """Test rows must score as their arrays do in torch, and so must the start of a raw file."""
    typed = next(held_out_rows(project.encoded, "test")).head(PARITY_ROWS)
    encoded = scorer.encoder.encode(scorer.reader.conform(typed))
    gap = check_parity(model, test[: len(typed)], scorer.model.logits(*encoded))
    name = Validated.load(project.validated).files[-1].path
    raw = next(scorer.reader.blocks(Pins.of_run(project).file(name), name, size=PARITY_BYTES))().rows
    unlabelled = Examples(*scorer.encoder.encode(raw), np.zeros(len(raw)), np.ones(len(raw)))
    return max(gap, check_parity(model, unlabelled, scorer.model.logits(unlabelled.ids, unlabelled.values)))


def _write_judged(model: Trained, folder: Path, test: Examples) -> str:
    """The weights from before the refit, which later challengers are compared with. Returns the folder's id."""
    folder.mkdir()
    write_float_model(model, folder)
    rows = test[:PARITY_ROWS]
    check_parity(model, rows, OnnxModel(folder / MODEL).logits(rows.ids, rows.values))
    seal(folder, {})
    return Bundle.open(folder, verify=False).id


def _test_figures(project: Project, scorer: Scorer, test: Examples) -> Figures:
    encoder, model = scorer.encoder, scorer.model
    blocks = held_out_rows(project.encoded, "test")
    scores = ordered_map(lambda rows: model.probabilities(*encoder.encode(rows)), blocks, worker_threads())
    served = scores_as_served(encoder.layout, test, lambda rows: model.probabilities(rows.ids, rows.values))
    return measure_model(test, np.concatenate(list(scores)), served, scorer.bundle.manifest.more_labels)


def write_bundle(project: Project, folder: Path) -> ExportReport:
    info = EncodedInfo.load(project.encoded)
    layout = layout_of(read_features(project.encoded))
    train, valid, test = (Examples.map(project.encoded / split) for split in ("train", "valid", "test"))
    find_models_in(project.source)
    refitted = (project.weights / REFITTED).exists()
    model = Trained.load(project.weights / REFITTED if refitted else project.weights, layout)

    folder.mkdir()
    for path in (*encoder_files(project.encoded), *project.encoded.glob("side-*")):
        shutil.copyfile(path, folder / path.name)
    network = write_float_model(model, folder)
    manifest = Manifest(
        model=asdict(model.architecture),
        schema=info.schema,
        profile=info.profile,
        precision="float32",
        metrics={},
        lineage=_lineage(project, info),
        more_labels=model.more_labels,
    )
    parity = _parity(project, model, Scorer(Bundle(folder, asdict(manifest))), test)
    sampling = Sampling.load(project.encoded)
    if sampling:
        train = valid  # int8 needs the range of negatives too, which the training rows lack.
    rounding: dict[str, Any] = {"precision": "float32"}
    if project.settings.export.precision == "auto":
        rounding = try_int8(model, network, folder, train, valid)

    scorer = Scorer(Bundle(folder, asdict(manifest)))
    scorer.encoder.use_text_cache(project.texts)
    judged = None
    if refitted:
        judged = _write_judged(Trained.load(project.weights, layout), folder / JUDGED, test)
        scorer.model = OnnxModel(folder / JUDGED / MODEL)
    metrics = _test_figures(project, scorer, test)
    if sampling:
        rankings = Rankings.load(project.encoded, sampling)
        metrics |= rankings.figures(rankings.by_bundle(scorer, scorer.model))
    id_forms = hashed_forms(scorer.encoder.features, next(held_out_rows(project.encoded, "test")))
    manifest = replace(manifest, precision=rounding["precision"], metrics=metrics, id_forms=id_forms, judged=judged)
    seal(folder, asdict(manifest))
    return ExportReport(parity=parity, metrics=metrics, refitted=refitted, **rounding)


def run(project: Project) -> None:
    verdict = read_json_or(project.report("gate"), None)
    if not verdict or verdict["weights"] != weights_hash(project.weights):
        raise RejectedError("The gate has not passed these weights, so nothing is exported. Run `dvc repro`.")
    if not verdict["passed"]:
        raise reject(verdict["reasons"])
    with atomic(project.candidate) as draft:
        report = write_bundle(project, draft)
        if reasons := objections(report.metrics, project.settings.gate):
            raise reject([f"As exported: {reason}" for reason in reasons])
    write_json(project.report("export"), asdict(report))
    figure = "ndcg" if "ndcg" in report.metrics else "auc"
    test = f"its test {figure.upper()}"
    whose = f"before it also learnt the newest rows, {test} was" if report.refitted else f"{test} is"
    logger.info(f"Exported models/candidate in {report.precision}; {whose} {report.metrics[figure]:.4f}.")
