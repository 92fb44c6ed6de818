"""How each column enters the model."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ctrflow.config.sections.base import Auto, Count, Name, Portion, Section, setting

Kind = Literal["categorical", "numeric", "multi", "time", "cross", "ignore"]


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


class Encode(Section):
    min_count: Count | Auto = setting("auto", 'Rarer values share the "unknown" vector.')
    max_vocabulary: Count = setting(5_000_000, "Most values kept for one column; the commonest stay.")
    numeric_buckets: Annotated[int, Field(ge=2, le=4096)] | Auto = setting("auto", "Most buckets for one number.")
    keep_negatives: Portion = setting(1.0, "Train on this share of the non-clicks; the export corrects for it.")
    warm_start: bool = setting(False, "Go on from the champion, on the rows newer than its own.")
