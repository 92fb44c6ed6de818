import numpy as np
import polars as pl
import pytest

import ctrflow
from benchmarks.funnel import funnel
from tests.helpers import make_project, run_stages

LABELS = {"like": {}, "conversion": {"given": "click"}}


def logged(rows, seed=0):
    """As exports have it: a conversion is empty without a click, and some of both labels were not recorded."""
    lost = np.random.default_rng([seed, 2]).random((2, rows)) < 0.3
    return (
        funnel(rows, seed)
        .drop("true_conversion", "true_like")
        .with_columns(
            conversion=pl.when(pl.col("click") == 1, ~pl.Series(lost[0])).then("conversion"),
            like=pl.when(~pl.Series(lost[1])).then("like"),
        )
    )


def funnel_project(root, rows, settings=None):
    return make_project(root, rows, {"data.more_labels": LABELS, "train.max_epochs": 4} | (settings or {}))


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """With a champion, which was trained on half of the non-clicks. Tests must not change it."""
    settings = {"encode.keep_negatives": 0.5, "report.user": "user", "train.calibrate": False}
    return run_stages(funnel_project(tmp_path_factory.mktemp("labels"), logged(40_000), settings))


@pytest.fixture(scope="session")
def scorer(project):
    return ctrflow.load(project.root)
