"""A scikit-learn-style estimator for notebooks. It runs the pipeline's own stages in a temporary folder."""

from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ctrflow.bundle.in_bucket import copy_bundle
from ctrflow.config.loading import Key, parse_key
from ctrflow.config.project import Project
from ctrflow.config.rendering import params_text
from ctrflow.data.arrays import standard
from ctrflow.data.in_memory import Rows, as_arrow, column_names
from ctrflow.errors import DataError, UsageError
from ctrflow.evaluation.gate import objections
from ctrflow.files import write_text
from ctrflow.layout import Array
from ctrflow.onboarding.first_settings import first_settings
from ctrflow.scoring.forking import refuse_forked_process
from ctrflow.scoring.scorer import load
from ctrflow.stages import encode, export, prepare, train, validate
from ctrflow.stages.gate import reject
from ctrflow.storage.location import locate

_LABEL = "ctrflow label"
_WEIGHT = "ctrflow weight"


def _named(rows: Rows) -> Rows:
    if isinstance(rows, np.ndarray):
        return pa.table({f"x{number}": column for number, column in enumerate(rows.T)})
    return rows


def _decoded(table: pa.Table) -> pa.Table:
    """Parquet does not take every kind of Arrow dictionary."""
    return pa.table({name: standard(table[name].combine_chunks()) for name in table.column_names})


class CTRClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`features` maps columns to kinds, and `settings` has params.yaml's dotted keys.

    Of the other columns, those of a categorical type are categorical, and the rest get the kind that `ctrflow init`
    would propose. After `fit`, `feature_kinds_` has every column's kind.
    """

    def __init__(
        self,
        features: dict[str, str] | None = None,
        settings: dict[str, Any] | None = None,
        model: str = "deepfm",
        random_state: int = 0,
    ) -> None:
        self.features = features
        self.settings = settings
        self.model = model
        self.random_state = random_state

    def fit(self, X: Rows, y: Any, sample_weight: Any = None) -> Self:
        """Rows are split into train, validation and test as in a project; `metrics_` are the test figures."""
        refuse_forked_process()
        rows = _named(X)
        table = as_arrow(rows, list(column_names(rows)))
        self.classes_, labels = np.unique(np.asarray(y), return_inverse=True)
        if len(self.classes_) != 2 or len(labels) != len(table):
            raise DataError(f"y must have two classes and a value for each of the {len(table):,} rows.")
        changes = self._changes(table.schema)
        if any(key[:2] == ("data", "more_labels") for key in changes):
            raise UsageError(
                "data.more_labels: CTRClassifier predicts y alone. For several labels, use `ctrflow init`."
            )
        table = _decoded(table).append_column(_LABEL, pa.array(labels))
        if sample_weight is not None:
            table = table.append_column(_WEIGHT, pa.array(np.asarray(sample_weight)))
            changes["data", "weight"] = _WEIGHT

        with TemporaryDirectory() as folder:
            project = Project(Path(folder))
            changes["data", "path"] = str(project.root / "X.parquet")
            parquet.write_table(table, changes["data", "path"])
            settings, _ = first_settings(project.root, None, changes)
            write_text(project.params, params_text(settings, {}))
            for stage in (prepare, validate, encode, train):
                stage.run(project)
            self.metrics_ = export.write_bundle(project, project.root / "bundle").metrics
            self.scorer_ = load(project.root / "bundle")
        self.feature_kinds_ = {name: feature.kind for name, feature in settings.features.items()}
        self.gate_reasons_ = objections(self.metrics_, settings.gate)
        return self

    def _changes(self, schema: pa.Schema) -> dict[Key, Any]:
        """What differs from the settings that `ctrflow init` would write."""
        own = {parse_key(key): value for key, value in (self.settings or {}).items()}
        not_features = (own.get(("data", "time")), own.get(("data", "weight")))
        kinds = {
            column.name: "categorical"
            for column in schema
            if pa.types.is_dictionary(column.type) and column.name not in not_features
        }
        kinds |= self.features or {}
        changes: dict[Key, Any] = {
            ("data", "label"): _LABEL,
            ("model", "name"): self.model,
            ("train", "seed"): self.random_state,
        }
        return changes | {("features", name, "kind"): kind for name, kind in kinds.items()} | own

    def predict_proba(self, X: Rows, allow_drift: bool = False) -> Array:
        check_is_fitted(self)
        scores = self.scorer_.score(_named(X), allow_drift=allow_drift).astype(np.float64)
        return np.stack([1 - scores, scores], 1)

    def predict(self, X: Rows, allow_drift: bool = False) -> Array:
        return np.asarray(self.classes_[self.predict_proba(X, allow_drift).argmax(1)])

    def save(self, path: str | PathLike[str]) -> None:
        """Write a bundle that `ctrflow score --model` and `ctrflow.load` take."""
        check_is_fitted(self)
        if self.gate_reasons_:
            raise reject(self.gate_reasons_)
        copy_bundle(self.scorer_.bundle, locate(path))
