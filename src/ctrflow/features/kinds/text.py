"""Free text: a field of its words and word pairs, and with an encoder a second field of its sentence vector."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from ctrflow.data.words import split_words, words_and_pairs
from ctrflow.errors import UsageError
from ctrflow.features.kinds.base import Block, Encoded, Feature
from ctrflow.features.kinds.vector import Projected, moments
from ctrflow.features.vocabularies import Vocabularies
from ctrflow.layout import MISSING, RESERVED, UNKNOWN, Array, Field

if TYPE_CHECKING:
    from ctrflow.config.sections.features import TextOptions
    from ctrflow.config.settings import Settings
    from ctrflow.features.fitting import Fitting

TEXTS_AT_A_TIME = 20_000
# A text is common if it has this share of the training rows.
COMMON_SHARE = 0.0005
# Rounded so, a vocabulary has only a few dozen different weights.
IDF_STEP = 0.25
# "Unknown" is learnt as one term among many, so a text of nothing else must not give it the whole weight.
UNKNOWN_X = 0.2


def _distinct_texts(fitting: "Fitting", table: str) -> Iterator[pl.DataFrame]:
    """The training rows' texts as `value`, each with its `count`."""
    for totals in fitting.counts.totals(table):
        yield from totals.sort("value").iter_slices(TEXTS_AT_A_TIME)


def _as_documents(counts: pl.Series, rows: int, min_count: int) -> pl.Series:
    """What each text adds to its terms' counts. However often it is shown, it is about one document.

    A term of one text alone would only memorise that text's clicks. So one text stays short of `min_count`,
    unless it is common.
    """
    is_common = counts >= COMMON_SHARE * rows
    return counts.clip(upper_bound=min_count).zip_with(is_common, counts.clip(upper_bound=max(min_count - 1, 1)))


@dataclass(kw_only=True)
class Words(Feature):
    """A term is a word or a pair of them. Their vectors are summed with TF-IDF weights, scaled to a norm of 1."""

    kind = "words"
    made_from = "text"
    is_guarded = True
    shows_drift = True

    most_words: int
    idf_runs: list[tuple[float, int]] = dataclasses.field(default_factory=list)
    """The vocabulary's inverse document frequencies: each, and how many terms in a row have it."""

    @classmethod
    def plan(cls, name: str, options: "TextOptions", settings: "Settings") -> list[Self]:
        return [cls(name=name, columns=[name], table=name, most_words=options.max_words)]

    @property
    def is_listed(self) -> bool:
        return True

    def values_to_count(self, rows: pl.DataFrame) -> pl.Series:
        return rows[self.columns[0]]

    def fit(self, fitting: "Fitting") -> Self:
        term_counts = fitting.counts.apart(self)
        rows = sum(int(totals["count"].sum()) for totals in fitting.counts.totals(self.table))
        documents = 0
        longest = 1
        for number, texts in enumerate(_distinct_texts(fitting, self.table)):
            counts = _as_documents(texts["count"], rows, fitting.min_count)
            words = split_words(texts["value"], self.most_words)
            terms = words_and_pairs(words).unique()
            term_counts.add_counted(self.table, number, terms["term"], counts.gather(terms["text"]))
            documents += int(counts.sum())
            longest = int(words.list.len().to_numpy().max(initial=longest))
        if not documents:
            term_counts.add_counted(self.table, 0, pl.Series(dtype=pl.String), pl.Series(dtype=pl.Int64))

        # A parent's terms keep their weights, as they keep their places.
        inherited = fitting.inherited(self)
        old_runs = inherited.idf_runs if inherited else []
        new_counts = fitting.fit_counted_vocabulary(self.table, term_counts)
        idf = IDF_STEP * ((1 + (documents / new_counts).log()) / IDF_STEP).round()
        runs = [*old_runs, *((run["value"], run["len"]) for run in idf.rle())]
        size = RESERVED + len(fitting.vocabularies[self.table])
        return replace(self, size=size, slots=2 * longest - 1, most_words=longest, idf_runs=runs)

    @cached_property
    def _idf(self) -> Array:
        """By row of the table."""
        weights, lengths = zip((0.0, RESERVED), *self.idf_runs, strict=True)
        return np.repeat(np.array(weights, np.float32), lengths)

    def encode(self, block: Block) -> Encoded:
        column = block.column(self.columns[0])
        _, first_rows, text_of_row = np.unique(column.hash().to_numpy(), return_index=True, return_inverse=True)
        places, x = self._encode_texts(column.gather(first_rows), block.vocabularies)
        return Encoded(places[text_of_row].T, x[text_of_row])

    def _encode_texts(self, texts: pl.Series, vocabularies: Vocabularies) -> tuple[Array, Array]:
        """-> places and x, both (texts, slots). Unknown terms are left out."""
        terms = words_and_pairs(split_words(texts, self.most_words))
        found = vocabularies.places(terms["term"], vocabularies.numbers_of([self.table]), len(terms)).ravel()
        is_known = found >= RESERVED
        lengths = np.bincount(terms["text"].to_numpy()[is_known], minlength=len(texts))
        places = np.full((len(texts), self.slots), MISSING, np.int32)
        places[np.arange(self.slots) < lengths[:, None]] = found[is_known]
        x = self._idf[places]
        x /= np.linalg.norm(x, axis=1, keepdims=True).clip(min=1)

        is_missing = texts.is_null().to_numpy()
        is_unknown = (lengths == 0) & ~is_missing
        x[is_missing, 0] = 1
        places[is_unknown, 0] = UNKNOWN
        x[is_unknown, 0] = UNKNOWN_X
        return places, x

    def meanings(self, vocabularies: Vocabularies) -> tuple[str, pl.Series]:
        return "term", vocabularies.values(self.table)

    def field(self, start: int) -> Field:
        return Field(self.name, "multi", start, self.size, self.slots, buckets=1, counted_by_row=True)


@dataclass(kw_only=True)
class Sentence(Projected):
    """What a pretrained sentence model makes of the text."""

    kind = "sentence"
    made_from = "text"
    # The field of its words stands for the column.
    is_guarded = False
    shows_drift = False

    model_id: str = ""

    @classmethod
    def plan(cls, name: str, options: "TextOptions", settings: "Settings") -> list[Self]:
        if not options.encoder:
            return []
        return [cls(name=f"{name}:sentence", columns=[name], table=f"{name}:sentence")]

    @property
    def sentence_model(self) -> str:
        return self.model_id

    def values_to_count(self, rows: pl.DataFrame) -> pl.Series:
        return rows[self.columns[0]]

    def fit(self, fitting: "Fitting") -> Self:
        embedder = fitting.embedders[self.columns[0]]
        if inherited := fitting.inherited(self):
            if inherited.model_id != embedder.id:
                raise UsageError(
                    f"This run can't go on from the champion: the encoder of '{self.columns[0]}' has changed. "
                    "Set encode.warm_start to false for one run."
                )
            return inherited
        totals = np.zeros((3, embedder.model.length))
        for texts in _distinct_texts(fitting, self.table):
            totals += moments(embedder.vectors(texts["value"]))
        return replace(self, model_id=embedder.id, length=embedder.model.length).standardising(totals)

    def encode(self, block: Block) -> Encoded:
        texts = block.column(self.columns[0])
        return self.encoded(texts.is_not_null().to_numpy(), block.embedders[self.model_id].vectors(texts.drop_nulls()))
