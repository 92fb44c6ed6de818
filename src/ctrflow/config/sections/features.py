"""How each column enters the model. Each kind of feature has a class of its own options."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from ctrflow.config.sections.base import Auto, Count, Name, Portion, Positive, Section, setting
from ctrflow.config.sections.negatives import SampleNegatives
from ctrflow.errors import suggest

Length = Annotated[int, Field(ge=1, le=1000)]
KEY_KINDS = ("categorical", "numeric", "multi", "text", "ignore")
MAX_VECTOR_LENGTH = 8192


@dataclass(frozen=True)
class Reference:
    """An option that names another feature."""

    option: str
    name: str
    kinds: tuple[str, ...]


class FeatureOptions(Section):
    kind: str
    column_type: ClassVar[str | None] = None
    """How the reader types the column of the feature's name. None if it is made from other columns."""
    needs_time: ClassVar[bool] = False

    def column_options(self) -> dict[str, Any]:
        """What else the reader must know of that column."""
        return {}

    def references(self) -> Iterator[Reference]:
        yield from ()

    @property
    def declared_rows(self) -> int:
        """Rows of the embedding table that it takes whatever the data."""
        return 0

    @property
    def computed_columns(self) -> int:
        """About how many numbers the pipeline adds to each row for it."""
        return 0


class HashableOptions(FeatureOptions):
    hash_buckets: Count | None = setting(None, "Hash the values into this many rows, with no vocabulary.")

    @property
    def declared_rows(self) -> int:
        return self.hash_buckets or 0


class IdOptions(HashableOptions):
    share: Name | None = setting(None, "A categorical column whose vocabulary and vectors it uses.")

    def references(self) -> Iterator[Reference]:
        if self.share:
            yield Reference("share", self.share, ("categorical",))

    @model_validator(mode="after")
    def _one_owner_hashes(self) -> Self:
        if self.share and self.hash_buckets:
            raise ValueError("set 'hash_buckets' on the column that is shared")
        return self


class CategoricalOptions(IdOptions):
    """An id or a keyword."""

    column_type = "text"


class NumericOptions(FeatureOptions):
    """A number."""

    column_type = "number"

    also_id: bool = setting(False, "Give each common whole value a vector of its own too, as if it were an id.")


class MultiOptions(IdOptions):
    """A list of ids."""

    column_type = "list"

    separator: Annotated[str, Field(min_length=1)] = setting("|", "What divides the values in a text cell.")
    max_length: Length = setting(50, "Longer lists keep their last values.")
    pooling: Literal["mean", "sum"] = setting("mean", "How a list's vectors become one.")
    weighted: bool = setting(False, "Each value is `id:x`, and x scales its vector.")

    def column_options(self) -> dict[str, Any]:
        return {"separator": self.separator, "weighted": self.weighted}


class TextOptions(FeatureOptions):
    """Free text, such as a headline or a query."""

    column_type = "text"

    max_words: Annotated[int, Field(ge=1, le=500)] = setting(50, "Longer texts keep their first words.")
    encoder: Name | None = setting(None, "A pretrained sentence model, as a hub's `owner/name` or a folder.")

    def column_options(self) -> dict[str, Any]:
        return {"is_prose": True}


class VectorOptions(FeatureOptions):
    """A list of floats, such as a picture's embedding."""

    column_type = "vector"

    length: Annotated[int, Field(ge=1, le=MAX_VECTOR_LENGTH)] | None = setting(
        None, "Any other makes its row bad. null takes the usual length in the first rows."
    )

    def column_options(self) -> dict[str, Any]:
        return {"length": self.length}

    @property
    def computed_columns(self) -> int:
        return self.length or 0


class TimeOptions(FeatureOptions):
    """A time, which gives the hour and the weekday."""

    column_type = "time"

    format: str | None = setting(None, "As `data.time_format`.")

    def column_options(self) -> dict[str, Any]:
        return {"format": self.format}


class CrossOptions(HashableOptions):
    """The combination of other features."""

    columns: Annotated[list[Name], Field(min_length=2)] = Field(
        description="The categorical or numeric features to cross."
    )

    def references(self) -> Iterator[Reference]:
        for name in self.columns:
            yield Reference("columns", name, ("categorical", "numeric"))


class PastOptions(FeatureOptions):
    needs_time = True

    by: Annotated[list[Name], Field(min_length=1)] = Field(description="The columns of the key, such as [user].")

    @property
    def computed_columns(self) -> int:
        return 5

    def references(self) -> Iterator[Reference]:
        for name in self.by:
            yield Reference("by", name, KEY_KINDS)


class RateOptions(PastOptions):
    """A key's impressions and click rate before the row."""


class HistoryOptions(PastOptions):
    """The last items that a key clicked before the row."""

    of: Name = Field(description="The categorical feature of the items, whose vectors it uses.")
    max_length: Length = setting(20, "How many clicks it keeps.")
    pooling: Literal["mean", "sum", "attention"] = setting("mean", "attention weighs them by the row's own item.")

    @property
    def computed_columns(self) -> int:
        return self.max_length

    def references(self) -> Iterator[Reference]:
        yield from super().references()
        yield Reference("of", self.of, ("categorical",))


class PositionOptions(FeatureOptions):
    """Where the item was shown: a bias that never changes the order of items. Scoring does not need the column."""

    column_type = "text"


class IgnoreOptions(FeatureOptions):
    """A column that the model does not see. It may keep the options of the kind that it had."""

    column_type = "extra"


OPTIONS: dict[str, type[FeatureOptions]] = {
    "categorical": CategoricalOptions,
    "numeric": NumericOptions,
    "multi": MultiOptions,
    "text": TextOptions,
    "vector": VectorOptions,
    "time": TimeOptions,
    "cross": CrossOptions,
    "rate": RateOptions,
    "history": HistoryOptions,
    "position": PositionOptions,
    "ignore": IgnoreOptions,
}


def _of_its_kind(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    kind = given.get("kind")
    if not isinstance(kind, str) or kind not in OPTIONS:
        hint = suggest(str(kind).lower(), OPTIONS)
        raise ValueError(f"'kind' must be one of {', '.join(OPTIONS)}, not {kind!r}.{hint}")
    own = OPTIONS[kind].model_fields
    for option in given:
        kinds = [name for name, options in OPTIONS.items() if option in options.model_fields]
        if not kinds:
            raise ValueError(f"'{option}' is an unknown setting.{suggest(str(option), own)}")
        if kind not in (*kinds, "ignore"):
            raise ValueError(f"'{option}' is only for kind {' or '.join(kinds)}")
    return OPTIONS[kind].model_validate({option: value for option, value in given.items() if option in own})


AnyFeature = Annotated[SerializeAsAny[FeatureOptions], BeforeValidator(_of_its_kind)]


class Past(Section):
    every_hours: Annotated[float, Field(ge=0.01)] = setting(24.0, "How often they are brought up to date.")
    half_life_days: Positive = setting(365.0, "An event counts half as much in a rate after this long.")
    recent_half_life_days: Positive = setting(3.0, "The same for the rate's recent figures.")

    @property
    def period_seconds(self) -> int:
        return round(self.every_hours * 3600)


class Encode(Section):
    min_count: Count | Auto = setting("auto", 'Rarer values share the "unknown" vector.')
    max_vocabulary: Count = setting(5_000_000, "Most values kept for one column; the commonest stay.")
    numeric_buckets: Annotated[int, Field(ge=2, le=4096)] | Auto = setting("auto", "Most buckets for one number.")
    keep_negatives: Portion = setting(1.0, "Train on this share of the non-clicks; the export corrects for it.")
    sample_negatives: SampleNegatives | None = setting(
        None, "For a log of clicks alone: {item: [its id, its columns]}."
    )
    warm_start: bool = setting(False, "Go on from the champion, on the rows newer than its own.")
