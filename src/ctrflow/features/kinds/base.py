"""What every kind of feature provides, and what it is given to do so."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

import polars as pl

from ctrflow.errors import UsageError
from ctrflow.features.sentences.embedder import Embedder
from ctrflow.features.vocabularies import Vocabularies
from ctrflow.layout import Array, Field
from ctrflow.past.definition import Definition

if TYPE_CHECKING:
    from ctrflow.config.settings import Settings
    from ctrflow.export.encoder_graph import EncoderGraph
    from ctrflow.features.fitting import Fitting


@dataclass
class Block:
    """The rows that are being encoded."""

    column: Callable[[str], pl.Series]
    numbers: dict[str, Array]
    """The columns of numbers, as float32 with NaN for missing."""
    vocabularies: Vocabularies
    past: dict[Definition, Array]
    """Each rate's and history's values for these rows."""
    places_of: Callable[[str], Array]
    """What an earlier feature was encoded as, by its name."""
    embedders: dict[str, Embedder]
    """The sentence models, by their ids."""


@dataclass
class Encoded:
    """One feature's part of a block."""

    places: Array
    """(rows,), or (slots, rows) for a list: rows of the embedding table, counted from the field's start."""
    x: Array | None = None
    """For a list, (rows, slots): what each vector is multiplied by. For a projected field, its numbers."""


@dataclass(kw_only=True)
class Feature(ABC):
    """One field of the model: how it is fitted, encoded and exported. Its attributes are saved in encoder.json."""

    kind: ClassVar[str]
    made_from: ClassVar[str]
    """The `kind` in params.yaml that asks for it."""
    is_guarded: ClassVar[bool] = False
    """Whether scoring refuses a feed in which it is plainly broken. One that is made from others need not be."""
    shows_drift: ClassVar[bool] = False
    """Whether a change in how its values are spread is reported."""
    holds_numbers: ClassVar[bool] = False
    """Whether its column holds numbers, which could change their unit."""
    holds_one_id: ClassVar[bool] = False
    """Whether its column holds one id a row, which a batch's rows could have been chosen by."""

    name: str
    columns: list[str]
    """Its raw column; for a cross, the features that it joins."""
    table: str
    """The feature whose part of the embedding table it reads: itself, unless it shares."""
    size: int = 0
    """Rows in that part. 0 until it is fitted."""
    slots: int = 1
    hashed: bool = False
    weighted: bool = False

    @classmethod
    @abstractmethod
    def plan(cls, name: str, options: Any, settings: "Settings") -> Sequence["Feature"]:
        """The fields that `features.<name>` asks for, before any data is seen. `options` are its kind's own."""

    def values_to_count(self, rows: pl.DataFrame) -> pl.Series | None:
        """What fitting needs the counts of, from some training rows."""
        return None

    def sums(self, rows: pl.DataFrame) -> Array | None:
        """What fitting needs added up over all the training rows, from some of them."""
        return None

    def slots_needed(self, rows: pl.DataFrame) -> int:
        return 1

    def fit(self, fitting: "Fitting") -> Self:
        return self

    @abstractmethod
    def encode(self, block: Block) -> Encoded: ...

    def onnx(self, graph: "EncoderGraph") -> str:
        """Add `encode` to the standalone file. Returns the places' name: int64 (rows,), or a list's (rows, slots)."""
        raise UsageError(
            f"A standalone file can't hold '{self.name}', which is of kind {self.made_from}. "
            "Use the bundle, or retrain without it."
        )

    @abstractmethod
    def meanings(self, vocabularies: Vocabularies) -> tuple[str, pl.Series]:
        """What its rows of the embedding table stand for, after "missing" and "unknown": their sort, and each."""

    def raw_ids(self, rows: pl.DataFrame) -> pl.Series | None:
        """All the ids in its column, as they are spelt there. None if it holds no ids."""
        return None

    def field(self, start: int) -> Field:
        return Field(self.name, self.kind, start, self.size, self.slots, buckets=1)

    @property
    def raw_columns(self) -> list[str]:
        """The columns that a row must have for it."""
        return self.columns

    @property
    def past(self) -> Definition | None:
        """What the pipeline must compute for it from earlier rows."""
        return None

    @property
    def sentence_model(self) -> str | None:
        """The id of the pretrained model that it needs."""
        return None

    @property
    def owns_table(self) -> bool:
        return self.table == self.name

    @property
    def is_listed(self) -> bool:
        """Whether it owns a vocabulary."""
        return False

    @property
    def stack(self) -> str | None:
        """The type, numbers or text, if the encoder may convert its column together with others of that type."""
        return None

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        # Format 1 gave every feature the attributes of all kinds.
        own = {attribute.name for attribute in fields(cls)}
        return cls(**{key: value for key, value in saved.items() if key in own})


@dataclass(kw_only=True)
class DenseFeature(Feature):
    """One that has no field and no vectors. Its numbers are columns of `values`."""

    width: int = 1

    @abstractmethod
    def numbers(self, block: Block) -> Array:
        """(rows, width). `onnx` gives the same, as float32."""

    def encode(self, block: Block) -> Encoded:
        raise TypeError(f"'{self.name}' has no field.")

    def meanings(self, vocabularies: Vocabularies) -> tuple[str, pl.Series]:
        raise TypeError(f"'{self.name}' has no field.")


def numbered(count: int) -> pl.Series:
    return pl.int_range(count, eager=True).cast(pl.String)
