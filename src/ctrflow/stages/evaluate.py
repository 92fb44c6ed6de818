"""Measure the model on the test rows. This stage always writes its figures; the gate judges them."""

import logging
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import polars as pl

from ctrflow.config.project import Project
from ctrflow.evaluation.as_served import measure_model, scores_as_served
from ctrflow.evaluation.by_label import MORE_LABELS, Figures
from ctrflow.evaluation.challenge import slices
from ctrflow.evaluation.curves import curves, per_user_auc
from ctrflow.evaluation.intervals import auc_estimate, logloss_estimate, thinning
from ctrflow.evaluation.metrics import impressions, measure
from ctrflow.evaluation.top_k import top_k_summary
from ctrflow.features.dataset import held_out_rows, shared_encoder
from ctrflow.features.encoder import layout_of, read_features
from ctrflow.files import read_json, write_json
from ctrflow.layout import Array, Examples
from ctrflow.more_labels import CLICK, MoreLabel, MoreLabels, judged_rows
from ctrflow.negatives.catalogue import Sampling
from ctrflow.negatives.rankings import Rankings
from ctrflow.negatives.sampler import sides_of
from ctrflow.pipeline.summaries import EncodedInfo
from ctrflow.training.architecture import find_models_in
from ctrflow.training.trained import Trained, weights_hash

logger = logging.getLogger(__name__)

BLOCK_ROWS = 1 << 18
AUTOMATIC_SLICES = 3
SLICE_VALUES = 12


def _details(project: Project, labels: Array, scores: Array, weights: Array, taken: slice | Array) -> dict[str, Any]:
    """`taken` says which of the test rows these are."""
    settings = project.settings
    few_valued = [
        f.name for f in read_features(project.encoded) if f.kind == "categorical" and 4 <= f.size <= SLICE_VALUES + 2
    ]
    names = settings.promote.slices or few_valued[:AUTOMATIC_SLICES]
    user = settings.report.user
    details = {
        "auc": auc_estimate(labels, scores, weights).summary(),
        "logloss": logloss_estimate(labels, scores, weights).summary(),
    }
    wanted = list(dict.fromkeys([*names, user] if user else names))
    if not wanted:
        return details
    columns = pl.concat(held_out_rows(project.encoded, "test", wanted))[taken]
    by_slice = [
        {"column": name, "value": value, **measure(labels[rows], scores[rows], weights[rows])}
        for name, value, rows in slices(columns[names], impressions(labels, weights))
    ]
    return details | {
        "slices": by_slice,
        "per_user": per_user_auc(columns[user], labels, scores, weights) if user else None,
    }


def _label_details(
    project: Project, test: Examples, scores: Array, label: MoreLabel, more_labels: MoreLabels
) -> dict[str, Any]:
    every = thinning(len(test))
    known, labels, weights = judged_rows(test[every], label, more_labels)
    taken = np.arange(*every.indices(len(test)))[known]
    sample = labels, scores[taken, label.column], weights
    return _details(project, *sample, taken) | {"curves": curves(*sample)}


def _in_words(figures: dict[str, float]) -> str:
    return (
        f"AUC {figures['auc']:.4f}, logloss {figures['logloss']:.4f}, "
        f"predicted/observed {figures['predicted_over_observed']:.3f}"
    )


def _top_k_figures(project: Project, model: Trained) -> dict[str, float]:
    """Only a model of clicks alone has these."""
    sampling = Sampling.load(project.encoded)
    if not sampling:
        return {}
    rankings = Rankings.load(project.encoded, sampling)
    sides = sides_of(shared_encoder(project.encoded, project.texts), EncodedInfo.load(project.encoded).schema, sampling)

    def logits(ids: Array, values: Array) -> Array:
        return model.logits(Examples(ids, values, np.zeros(len(ids)), np.ones(len(ids))))

    return rankings.figures(rankings.by_model(sides, logits))


def run(project: Project) -> None:
    test = Examples.map(project.encoded / "test")
    find_models_in(project.source)
    model = Trained.load(project.weights, layout_of(read_features(project.encoded)))
    with TemporaryFile(dir=project.state) as file:
        for start in range(0, len(test), BLOCK_ROWS):
            file.write(model.probabilities(test[start : start + BLOCK_ROWS]).astype(np.float32).tobytes())
        file.flush()
        scores = np.asarray(np.memmap(file, np.float32, "r")).reshape(test.label_columns.shape)
    served = scores_as_served(model.layout, test, model.probabilities)
    figures: Figures = measure_model(test, scores, served, model.more_labels) | _top_k_figures(project, model)
    every = thinning(len(test))
    sample = test.clicks[every], scores[every, CLICK], test.weights[every]
    write_json(project.report("metrics"), figures | {"simulated": read_json(project.validated)["simulated"]})
    for name, points in curves(*sample).items():
        write_json(project.report(f"curves/{name}"), points)
    details = _details(project, *sample, every) | {"weights": weights_hash(project.weights)}
    details[MORE_LABELS] = {
        label.name: _label_details(project, test, scores, label, model.more_labels) for label in model.more_labels
    }
    write_json(project.report("evaluation"), details)
    logger.info(top_k_summary(figures) if "ndcg" in figures else f"Test {_in_words(figures)}.")
    for name, own in figures.get(MORE_LABELS, {}).items():
        logger.info(f"For {name}: {_in_words(own)}.")
    if model.layout.has_position:
        logger.info(
            f"Without the position, as served: AUC {figures['auc_without_position']:.4f}, "
            f"logloss {figures['logloss_without_position']:.4f}."
        )
