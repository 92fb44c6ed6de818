"""The typed form of params.yaml, and the rules that tie its sections together."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ctrflow.config.sections.base import Name, Section, setting
from ctrflow.config.sections.data import Data, Simulator
from ctrflow.config.sections.features import Encode, Feature
from ctrflow.config.sections.model import Export, Model, Train
from ctrflow.config.sections.operation import Gate, Promote, Ray, Report, Schedule
from ctrflow.config.sections.rows import Split, Validate
from ctrflow.errors import suggest


class Settings(Section):
    data: Data = setting(Data(), "Where the log is, and how to read it.")
    simulator: Simulator = setting(Simulator(), "The simulated log, used while data.path is null.")
    features: dict[Name, Feature] = Field(description="Each column's kind. Columns not listed are not read.")
    validation: Validate = Field(Validate(), alias="validate", description="What the raw rows must satisfy.")
    split: Split = setting(Split(), "Which rows train, validate and test.")
    encode: Encode = setting(Encode(), "Vocabularies, buckets and sampling.")
    model: Model = setting(Model(), "The network.")
    train: Train = setting(Train(), "auto follows the data; reports/train.json shows what was chosen.")
    gate: Gate = setting(Gate(), "What a model must reach on the test rows.")
    export: Export = setting(Export(), "The ONNX file.")
    promote: Promote = setting(Promote(), "When a challenger replaces the champion.")
    report: Report = setting(Report(), "reports/index.html.")
    schedule: Schedule = setting(Schedule(), "Unattended runs.")
    engine: Literal["local", "ray"] = setting("local", "One machine, or a Ray cluster.")
    ray: Ray = setting(Ray(), "Used when engine is ray.")

    @property
    def split_method(self) -> str:
        if self.data.test:
            return "files"
        return self.split.method if self.split.method != "auto" else "time" if self.data.time else "random"

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        data, split, by_time = self.data, self.split, self.split_method == "time"
        timed = split.test_days or split.train_days or split.label_delay_hours or self.encode.warm_start
        inputs = {name for name, feature in self.features.items() if feature.kind != "ignore"}
        problems = {
            "features: every column is ignored; give at least one another kind": not inputs,
            f"features.{data.label}: the label can't be a feature": data.label in self.features,
            f"features.{data.weight}: the weight can't be a feature": data.weight in inputs,
            f"features.{data.time}: the time column's kind must be time or ignore": data.time in inputs
            and self.features[data.time].kind != "time",
            "data.valid and data.test go together, with data.path": bool(data.valid) != bool(data.test)
            or (data.test and not data.path),
            "data.positive and data.threshold exclude each other": data.positive and data.threshold is not None,
            "data.time_format needs data.time": data.time_format and not data.time,
            "split.method must be auto when data.valid and data.test are given": data.test and split.method != "auto",
            "split.method: time needs data.time": by_time and not data.time,
            "split.valid and split.test must leave rows to train on": split.valid + split.test >= 1,
            "split.train_days needs split.test_days": split.train_days and not split.test_days,
            "split's days and hours, and encode.warm_start, need a split by time: set data.time": timed and not by_time,
        }
        for message, found in problems.items():
            if found:
                raise ValueError(message)
        return self

    @model_validator(mode="after")
    def _named_columns_exist(self) -> Self:
        def require(key: str, names: Any, *kinds: str) -> None:
            known = [name for name, feature in self.features.items() if feature.kind in kinds]
            for name in filter(None, names):
                if name not in known:
                    raise ValueError(f"{key}: '{name}' is not a {' or '.join(kinds)} feature.{suggest(name, known)}")

        for name, feature in self.features.items():
            if feature.kind != "ignore":
                require(f"features.{name}.columns", feature.columns, "categorical", "numeric")
                require(f"features.{name}.share", [feature.share], "categorical")
                if feature.share and self.features[feature.share].share:
                    raise ValueError(f"features.{name}.share: '{feature.share}' itself shares a table")
        checks, any_column = self.validation, ("categorical", "numeric", "multi", "time", "ignore")
        require("validate.ranges", checks.ranges, "numeric")
        require("validate.max_missing", checks.max_missing, *any_column)
        require("validate.allow_leaks", checks.allow_leaks, *any_column)
        require("promote.slices", self.promote.slices, "categorical", "ignore")
        require("report.user", [self.report.user], "categorical", "ignore")
        return self
