"""A scikit-learn-style estimator for notebooks. It runs the pipeline's own stages in a temporary folder."""

import io
from contextlib import redirect_stdout
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ctrflow.config.loading import parse_key
from ctrflow.config.project import Project
from ctrflow.config.rendering import params_text
from ctrflow.data.in_memory import Rows, as_arrow, column_names
from ctrflow.errors import DataError
from ctrflow.evaluation.gate import objections
from ctrflow.files import write_text
from ctrflow.layout import Array
from ctrflow.onboarding.first_settings import first_settings
from ctrflow.scoring.scorer import load
from ctrflow.stages import encode, export, prepare, train, validate
from ctrflow.stages.gate import reject

_LABEL, _WEIGHT = "ctrflow label", "ctrflow weight"


def _named(rows: Rows) -> Rows:
    return pa.table({f"x{i}": column for i, column in enumerate(rows.T)}) if isinstance(rows, np.ndarray) else rows


class CTRClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`features` maps columns to kinds (others are proposed, as by init); `settings` has params.yaml's dotted keys."""

    def __init__(
        self,
        features: dict[str, str] | None = None,
        settings: dict[str, Any] | None = None,
        model: str = "deepfm",
        random_state: int = 0,
    ) -> None:
        self.features, self.settings, self.model, self.random_state = features, settings, model, random_state

    def fit(self, X: Rows, y: Any, sample_weight: Any = None) -> Self:
        """Rows are split into train, validation and test as in a project; `metrics_` are the test figures."""
        rows = _named(X)
        table = as_arrow(rows, list(column_names(rows)))
        self.classes_, labels = np.unique(np.asarray(y), return_inverse=True)
        if len(self.classes_) != 2 or len(labels) != len(table):
            raise DataError(f"y must have two classes and a value for each of the {len(table):,} rows.")
        table = table.append_column(_LABEL, pa.array(labels))
        changes: dict[tuple[str, ...], Any] = {
            ("data", "label"): _LABEL,
            ("model", "name"): self.model,
            ("train", "seed"): self.random_state,
        }
        if sample_weight is not None:
            table, changes["data", "weight"] = (
                table.append_column(_WEIGHT, pa.array(np.asarray(sample_weight))),
                _WEIGHT,
            )
        changes |= {("features", name, "kind"): kind for name, kind in (self.features or {}).items()}
        changes |= {parse_key(key): value for key, value in (self.settings or {}).items()}
        with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            project = Project(Path(folder))
            parquet.write_table(table, project.root / "X.parquet")
            settings, _ = first_settings(
                project.root, None, changes | {("data", "path"): str(project.root / "X.parquet")}
            )
            write_text(project.params, params_text(settings, {}))
            for stage in (prepare, validate, encode, train):
                stage.run(project)
            self._folder = TemporaryDirectory()
            self.metrics_ = export.write_bundle(project, Path(self._folder.name, "bundle"))["metrics"]
        self.gate_reasons_ = objections(self.metrics_, settings.gate)
        self.scorer_ = load(Path(self._folder.name, "bundle"))
        return self

    def predict_proba(self, X: Rows) -> Array:
        check_is_fitted(self)
        scores = self.scorer_.score(_named(X)).astype(np.float64)
        return np.stack([1 - scores, scores], 1)

    def predict(self, X: Rows) -> Array:
        return np.asarray(self.classes_[self.predict_proba(X).argmax(1)])

    def save(self, path: str | PathLike[str]) -> None:
        """Write a bundle that `ctrflow score --model` and `ctrflow.load` take."""
        check_is_fitted(self)
        if self.gate_reasons_:
            raise reject(self.gate_reasons_)
        self.scorer_.bundle.copy_to(Path(path))
