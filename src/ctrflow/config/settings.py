"""The typed form of params.yaml. Descriptions here become its comments and the settings page."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ctrflow.errors import suggest

Auto = Literal["auto"]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Portion = Annotated[float, Field(gt=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
# YAML reads a column called 2024, or a label value such as 1, as a number.
Name = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value)]
Kind = Literal["categorical", "numeric", "multi", "time", "cross", "ignore"]
ModelName = Literal["lr", "fm", "dnn", "fnn", "ipnn", "opnn", "pnn", "lr_dnn", "wide_deep", "fm_dnn", "deepfm"]


def setting(default: Any, description: str) -> Any:
    return Field(default, description=description)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class FileFormat(Section):
    columns: list[Name] | None = setting(None, "Column names, for files that have no header.")
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = setting(
        None, "The separator to try first. null finds it."
    )
    encoding: str | None = setting(None, "Text encoding, such as cp1251. null finds UTF-8, UTF-16 or cp1252.")
    quoted: bool = setting(True, 'false makes " an ordinary character.')
    decimal_comma: bool | None = setting(None, "true: 1.234,5. false: 1234.5. null finds it in files with semicolons.")


class SideTable(FileFormat):
    path: str = Field(description="A file with one row for each key.")
    key: Name = Field(description="The column, in both the log and this file, to join on.")


class Data(FileFormat):
    path: str | None = setting(None, "A file, folder or glob. null uses the simulator.")
    valid: str | None = setting(None, "Your own validation rows; give with `test`.")
    test: str | None = setting(None, "Your own test rows; give with `valid`.")
    label: Name = setting("click", "The label column: 0/1, -1/1, true/false or yes/no.")
    positive: Name | list[Name] | None = setting(None, "The label value, or values, that count as a click.")
    threshold: float | None = setting(None, "A numeric label counts as a click from this value up.")
    time: Name | None = setting(None, "The time column. With one, the split is by time.")
    time_format: str | None = setting(None, "Its format, such as YYMMDDHH or %d/%m/%Y. null reads ISO and epoch.")
    weight: Name | None = setting(None, "A column of row weights, for the loss and the metrics.")
    negatives_kept: Portion = setting(1.0, "The share of non-clicks that your logging kept.")
    max_bad_rows: Share = setting(0.0, "The share of a file's rows that may be set aside as unreadable.")
    side_tables: list[SideTable] = setting([], "Tables of users or items, joined by key.")


class Simulator(Section):
    rows: Count = setting(200_000, "Rows in all.")
    days: Count = setting(8, "Days, one file each.")
    seed: Annotated[int, Field(ge=0)] = setting(0, "Seed of the rows; the planted effects stay the same.")


class Feature(Section):
    kind: Kind = Field(description="How the column enters the model.")
    hash_buckets: Count | None = setting(None, "Hash the values into this many rows, with no vocabulary.")
    separator: Annotated[str, Field(min_length=1)] = setting("|", "What divides the values in a text cell.")
    max_length: Annotated[int, Field(ge=1, le=1000)] = setting(50, "Longer lists keep their last values.")
    pooling: Literal["mean", "sum"] = setting("mean", "How a list's vectors become one.")
    weighted: bool = setting(False, "Each value is `id:x`, and x scales its vector.")
    share: Name | None = setting(None, "A categorical column whose vocabulary and vectors it uses.")
    format: str | None = setting(None, "As `data.time_format`.")
    columns: list[Name] = setting([], "The categorical or numeric features to cross.")

    @model_validator(mode="after")
    def _options_fit_the_kind(self) -> Self:
        for option in sorted(self.model_fields_set & OPTION_KINDS.keys()):
            if self.kind not in (*OPTION_KINDS[option], "ignore"):
                raise ValueError(f"'{option}' is only for kind {' or '.join(OPTION_KINDS[option])}")
        if self.kind == "cross" and len(self.columns) < 2:
            raise ValueError("a cross needs two or more 'columns'")
        if self.share and self.hash_buckets:
            raise ValueError("set 'hash_buckets' on the column that is shared")
        return self


OPTION_KINDS = {
    "hash_buckets": ("categorical", "multi", "cross"),
    "share": ("categorical", "multi"),
    "format": ("time",),
    "columns": ("cross",),
} | dict.fromkeys(("separator", "max_length", "pooling", "weighted"), ("multi",))


class Validate(Section):
    min_rows: Count = setting(100, "Fewest rows, over all files.")
    min_click_rate: Share = setting(0.00001, "Lowest click rate, over all files.")
    max_click_rate: Share = setting(0.999, "Highest click rate, over all files.")
    max_missing: dict[Name, Share] = setting({}, "Column to the highest share of missing values in a file.")
    ranges: dict[Name, Annotated[list[float | None], Field(min_length=2, max_length=2)]] = setting(
        {}, "Numeric column to [lowest, highest]."
    )
    allow_leaks: list[Name] = setting([], "Columns that may all but give the label away.")
    stop_on_broken_feed: bool = setting(True, "Stop when a new file is far from the champion's training data.")
    expectations: list[dict[str, Any]] = setting([], "Your own Great Expectations: `type`, then its arguments.")


class Split(Section):
    method: Literal["auto", "random", "time"] = setting("auto", "auto: your own files, else by time, else random.")
    valid: Portion = setting(0.1, "Share of the rows for validation.")
    test: Portion = setting(0.1, "Share of the rows for the test.")
    seed: Annotated[int, Field(ge=0, lt=2**32)] = setting(0, "Seed of the random split.")
    test_days: Positive | None = setting(None, "Test on this many last days, in place of a share.")
    train_days: Positive | None = setting(None, "Use only this many days before the test days.")
    label_delay_hours: NonNegative = setting(0.0, "Leave out the newest hours, whose labels have not settled.")


class Encode(Section):
    min_count: Count | Auto = setting("auto", 'Rarer values share the "unknown" vector.')
    max_vocabulary: Count = setting(5_000_000, "Most values kept for one column; the commonest stay.")
    numeric_buckets: Annotated[int, Field(ge=2, le=4096)] | Auto = setting("auto", "Most buckets for one number.")
    keep_negatives: Portion = setting(1.0, "Train on this share of the non-clicks; the export corrects for it.")
    warm_start: bool = setting(False, "Go on from the champion, on the rows newer than its own.")


class Model(Section):
    name: ModelName = setting("deepfm", "Which model of the DeepFM paper.")
    embedding_dim: Annotated[int, Field(ge=1, le=256)] = setting(10, "Length k of each vector.")
    hidden: Annotated[list[Count], Field(min_length=1)] = setting([256, 128], "Width of each MLP layer.")
    activation: Literal["relu", "tanh", "sigmoid"] = setting("relu", "Activation of the MLP.")
    dropout: Dropout | Auto = setting("auto", "Share of the MLP's units dropped in training.")
    batch_norm: bool | Auto = setting("auto", "Batch norm after each MLP layer.")


class Train(Section):
    batch_size: Annotated[int, Field(ge=2)] | Auto = setting("auto", "Rows in a step.")
    max_epochs: Count | Auto = setting("auto", "Most passes over the training rows.")
    patience: Positive | Auto = setting("auto", "Stop after this many epochs with no better validation logloss.")
    learning_rate: Positive | Auto = setting("auto", "Adam's rate, for all but the table.")
    table_learning_rate: Positive | Auto = setting("auto", "Size of a table row's step.")
    table_decay: NonNegative | Auto = setting("auto", "Every row shrinks by exp(-table_decay) an epoch.")
    cooldown: Share | Auto = setting("auto", "The last share of max_epochs, in which the rates fall to zero.")
    averaging: Share | Auto = setting("auto", "About how much of the run so far the kept weights average.")
    search_trials: Count | Auto = setting("auto", "Most runs that choose the auto settings; 1 uses the rules alone.")
    distill: bool = setting(True, "Teach one network the mean of the search's good runs, and ship that.")
    calibrate: bool = setting(True, "Rescale the logit where the validation rows show a need.")
    seed: Annotated[int, Field(ge=0, lt=2**32)] = setting(0, "Seed of the weights, the shuffle and dropout.")
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "auto uses CUDA where there is one.")
    precision: Literal["auto", "bfloat16", "float32"] = setting("auto", "auto uses bfloat16 where it is native.")
    checkpoint_seconds: NonNegative = setting(60.0, "Least time between checkpoints.")


class Gate(Section):
    min_auc: Share = setting(0.52, "Lowest test AUC.")
    max_logloss: Positive | None = setting(None, "Highest test logloss.")
    max_normalized_entropy: Positive = setting(0.999, "Highest logloss, as a share of the average click rate's.")
    max_calibration_error: Positive = setting(
        0.25, "How far predicted over observed clicks may be from 1, beyond noise."
    )
    significant: bool = setting(True, "The AUC must be above 0.5 by three standard errors.")


class Export(Section):
    precision: Literal["auto", "float32"] = setting("auto", "auto ships an int8 MLP if it scores the same.")


class Promote(Section):
    auc_margin: NonNegative = setting(0.002, "A challenger must be surely no more than this worse in AUC.")
    logloss_margin: NonNegative = setting(0.005, "The same for logloss, as a share of the champion's.")
    calibration_margin: NonNegative = setting(0.05, "How much further from 1 its predicted over observed may be.")
    slices: list[Name] = setting([], "Columns in whose common values it must not be clearly worse.")
    slice_margin: NonNegative = setting(0.01, "Clearly worse: by this share of the slice's logloss.")
    keep: Annotated[int, Field(ge=2)] = setting(5, "Versions that pruning keeps.")


class Report(Section):
    user: Name | None = setting(None, "The column for per-user AUC.")


class Schedule(Section):
    quiet_seconds: NonNegative = setting(30.0, "A file is ready when unchanged this long, or beside its marker.")
    inbox: str = setting("inbox", "Folder of files to score.")
    outbox: str = setting("scores", "Folder for their scores.")
    keep: list[Name] = setting([], "Columns to copy beside those scores.")


class Ray(Section):
    address: str | None = setting(None, "The cluster to join. null starts one on loopback.")
    workers: Count = setting(2, "Training workers.")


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
