"""The typed form of params.yaml, and the rules that tie its sections together."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Literal, Self

from pydantic import Field, model_validator

from ctrflow.config.label_rules import problems_of_more_labels
from ctrflow.config.sections.base import Name, Section, setting
from ctrflow.config.sections.data import Data, Simulator
from ctrflow.config.sections.features import OPTIONS, AnyFeature, Encode, IdOptions, Past, Reference
from ctrflow.config.sections.model import Export, Model, Train
from ctrflow.config.sections.negatives import problems_of_negatives
from ctrflow.config.sections.operation import Gate, Promote, Ray, Report, Schedule
from ctrflow.config.sections.rows import Split, Validate
from ctrflow.errors import suggest


class Settings(Section):
    data: Data = setting(Data(), "Where the log is, and how to read it.")
    simulator: Simulator = setting(Simulator(), "The simulated log, used while data.path is null.")
    features: dict[Name, AnyFeature] = Field(description="Each column's kind. Columns not listed are not read.")
    past: Past = setting(Past(), "The rates and histories among the features.")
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
        if self.split.method != "auto":
            return self.split.method
        return "time" if self.data.time else "random"

    @property
    def refits(self) -> bool:
        return self.split_method == "time" if self.train.refit == "auto" else self.train.refit

    @property
    def label_delay_seconds(self) -> int:
        """How long after a row its label is known."""
        window = self.data.clicks.window_seconds if self.data.clicks else 0
        return window + round(self.split.label_delay_hours * 3600)

    @property
    def positions(self) -> list[str]:
        """The columns of kind position: one at most."""
        return [name for name, feature in self.features.items() if feature.kind == "position"]

    def table_of(self, name: str) -> str:
        """The feature whose vectors this one reads: itself, unless it shares."""
        options = self.features[name]
        return options.share if isinstance(options, IdOptions) and options.share else name

    def _problems_of_roles(self) -> Iterator[str]:
        data = self.data
        inputs = {name for name, feature in self.features.items() if feature.kind != "ignore"}
        positions = self.positions
        if not inputs.difference(positions):
            yield "features: every column is ignored or a position; give at least one another kind"
        if len(positions) > 1:
            yield f"features.{positions[1]}: '{positions[0]}' is the position already. Join the two into one column"
        if any(table.key in positions for table in data.side_tables):
            yield f"features.{positions[0]}: a position is not known when scoring, so it can't be a side table's key"
        for key in (table.key for table in data.side_tables):
            if key in self.features and self.features[key].column_type == "vector":
                yield f"features.{key}: a vector can't be a side table's key. Give the column of ids"
        if data.label in self.features:
            yield f"features.{data.label}: the label can't be a feature"
        if data.weight in inputs:
            yield f"features.{data.weight}: the weight can't be a feature"
        if data.time in inputs and self.features[data.time].kind != "time":
            yield f"features.{data.time}: the time column's kind must be time or ignore"
        for name, feature in self.features.items():
            if feature.needs_time and not data.time:
                yield f"features.{name}: kind {feature.kind} needs data.time, to tell what came before each row"

    def _problems_of_data(self) -> Iterator[str]:
        data = self.data
        if bool(data.valid) != bool(data.test) or (data.test and not data.path):
            yield "data.valid and data.test go together, with data.path"
        if data.positive and data.threshold is not None:
            yield "data.positive and data.threshold exclude each other"
        if data.time_format and not data.time:
            yield "data.time_format needs data.time"
        if self.gate.min_user_auc is not None and not self.report.user:
            yield "gate.min_user_auc needs report.user, the column that names the user"

    def _problems_of_clicks(self) -> Iterator[str]:
        data = self.data
        if not data.clicks:
            return
        key = data.clicks.key
        if not data.path or not data.time:
            yield "data.clicks needs the impressions in data.path, and their time column in data.time"
        if data.positive or data.threshold is not None:
            yield "data.positive and data.threshold are for a label column. With data.clicks, set them to null"
        if key in (data.time, data.label, data.weight, data.clicks.time):
            yield f"data.clicks.key: '{key}' has another role. Give the column that names an impression"
        if key in self.features and self.features[key].kind != "ignore":
            yield f"features.{key}: the key of data.clicks names one impression, so its kind must be ignore"

    def _problems_of_counts(self) -> Iterator[str]:
        data = self.data
        if not data.impressions:
            return
        if not data.path:
            yield "data.impressions needs data.path, since the simulator writes single impressions"
        if data.impressions in (data.label, data.time):
            yield f"data.impressions: '{data.impressions}' has another role. Give the column that counts impressions"
        if data.impressions in self.features and self.features[data.impressions].kind != "ignore":
            yield f"features.{data.impressions}: the impressions are not known when scoring, so they can't be a feature"
        for_single_rows = {
            "data.positive": data.positive,
            "data.threshold": data.threshold is not None,
            "data.clicks": data.clicks,
            "data.weight": data.weight,
            "data.more_labels": data.more_labels,
            "data.negatives_kept": data.negatives_kept < 1,
            "encode.keep_negatives": self.encode.keep_negatives < 1,
        }
        for option, is_set in for_single_rows.items():
            if is_set:
                yield f"{option} is for rows of single impressions, so it can't go with data.impressions"

    def _problems_of_split(self) -> Iterator[str]:
        split = self.split
        by_time = self.split_method == "time"
        if self.data.test and split.method != "auto":
            yield "split.method must be auto when data.valid and data.test are given"
        if by_time and not self.data.time:
            yield "split.method: time needs data.time"
        if split.valid + split.test >= 1:
            yield "split.valid and split.test must leave rows to train on"
        if split.train_days and not split.test_days:
            yield "split.train_days needs split.test_days"
        uses_times = split.test_days or split.train_days or split.label_delay_hours or self.encode.warm_start
        if uses_times and not by_time:
            yield "split's days and hours, and encode.warm_start, need a split by time: set data.time"

    def _references(self) -> Iterator[Reference]:
        """Every setting that names a feature."""
        for name, feature in self.features.items():
            for reference in feature.references():
                yield replace(reference, option=f"features.{name}.{reference.option}")
        any_column = tuple(kind for kind, options in OPTIONS.items() if options.column_type)
        named: list[tuple[str, Iterable[str], tuple[str, ...]]] = [
            ("validate.ranges", self.validation.ranges, ("numeric",)),
            ("validate.max_missing", self.validation.max_missing, any_column),
            ("validate.allow_leaks", self.validation.allow_leaks, any_column),
            ("promote.slices", self.promote.slices, ("categorical", "position", "ignore")),
            ("report.user", [self.report.user] if self.report.user else [], ("categorical", "ignore")),
        ]
        for option, names, kinds in named:
            for name in names:
                yield Reference(option, name, kinds)

    def _problems_of_names(self) -> Iterator[str]:
        for reference in self._references():
            known = [name for name, feature in self.features.items() if feature.kind in reference.kinds]
            if reference.name not in known:
                kinds = " or ".join(reference.kinds)
                hint = suggest(reference.name, known)
                yield f"{reference.option}: '{reference.name}' is not a {kinds} feature.{hint}"
        for name in self.features:
            table = self.table_of(name)
            if self.table_of(table) != table:
                yield f"features.{name}.share: '{table}' itself shares a table"

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        problems = chain(
            self._problems_of_roles(),
            self._problems_of_data(),
            self._problems_of_clicks(),
            self._problems_of_counts(),
            problems_of_more_labels(self),
            self._problems_of_split(),
            self._problems_of_names(),
            problems_of_negatives(self),
        )
        if first := next(problems, None):
            raise ValueError(first)
        return self
