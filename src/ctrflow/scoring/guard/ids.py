"""Ids that the model no longer knows: swapped with another column's, spelt anew, or all replaced."""

import numpy as np
import polars as pl

from ctrflow.data.names import has_person_name
from ctrflow.features.drift import unknown_share
from ctrflow.layout import RESERVED, UNKNOWN
from ctrflow.scoring.guard.evidence import ALL_UNKNOWN, Evidence
from ctrflow.scoring.guard.id_form import LEARNT_FROM, foreign_share, learn_form
from ctrflow.scoring.guard.missing import has_gone_empty

WITNESSES = 10
REPLACED_ROWS = 1000
REPLACED_VALUES = 100
KEYWORDS = 300
# Vocabularies list their commonest values first.
_SEARCHED_VALUES = 100_000
_RARELY_NEW = 0.001
_NOTABLY_UNKNOWN = 0.2
_LIST_SEPARATORS = "|^;, \x02"
_PLACEHOLDERS = {"null", "none", "nan", "n/a", "\\n", "undefined", "unknown", "0", "-1", "-"}


def _loosely(values: pl.Series) -> pl.Series:
    return values.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")


def _share_among(values: pl.Series, known: pl.Series) -> float:
    return float(values.is_in(known.implode()).sum()) / len(values)


def _known(evidence: Evidence, field: int) -> pl.Series:
    return evidence.encoder.vocabulary(evidence.encoder.features[field].table).head(_SEARCHED_VALUES)


def hashed_id_fault(evidence: Evidence, field: int, form: str) -> str | None:
    values = evidence.raw_ids(field).unique(maintain_order=True).head(REPLACED_VALUES).to_list()
    if len(values) < WITNESSES or foreign_share(form, values) < ALL_UNKNOWN:
        return None
    return (
        f"column '{evidence.name(field)}' has values such as {values[0][:60]!r}, unlike any in training. "
        "Check how its ids are written"
    )


def id_fault(evidence: Evidence, field: int, is_whole_log: bool) -> str | None:
    if fault := _separator_fault(evidence, field):
        return fault
    if not evidence.became_unknown(field):
        return None
    name = evidence.name(field)
    values = evidence.raw_ids(field).unique(maintain_order=True)
    if values.is_empty():
        return None
    example = repr(values[0][:60])
    if len(values) == 1:
        is_empty = values[0].lower() in _PLACEHOLDERS and has_gone_empty(evidence, field, 1.0)
        return f"column '{name}' is {example} in every row, which training never saw" if is_empty else None

    known = _known(evidence, field)
    if len(values) < min(WITNESSES, len(known) / 2):
        return None
    unknown = f"column '{name}' was well known in training, but is now all unknown, with values such as {example}"
    if other := _column_that_knows(evidence, field, values):
        return f"{unknown}, which belong to column '{other}'. Check the order and the names of the columns"
    is_foreign = foreign_share(learn_form(known.head(LEARNT_FROM).to_list()), values.to_list()) >= ALL_UNKNOWN
    is_respelt = is_foreign or _share_among(_loosely(values), _loosely(known)) >= 0.5
    is_replaced = evidence.total_rows >= REPLACED_ROWS and len(values) >= REPLACED_VALUES
    if is_respelt or (is_replaced and (is_whole_log or not _may_be_newcomers(evidence, field))):
        return f"{unknown}. Check how its ids are written"
    return None


def _separator_fault(evidence: Evidence, field: int) -> str | None:
    """Lists that another separator divides. Those of one item still look right, so not all are unknown."""
    feature = evidence.encoder.features[field]
    if feature.slots == 1 or unknown_share(evidence.counts[field]) < _NOTABLY_UNKNOWN:
        return None
    values = evidence.raw_ids(field)
    if values.is_empty():
        return None
    known = _known(evidence, field)
    unknown = values.filter(~values.is_in(known.implode()))
    for separator in _LIST_SEPARATORS:
        if known.str.contains(separator, literal=True).any():
            continue
        lists = unknown.filter(unknown.str.contains(separator, literal=True))
        if 2 * len(lists) > len(unknown) and _share_among(lists.str.split(separator).explode(), known) >= 0.5:
            return (
                f"column '{evidence.name(field)}' has lists such as {lists[0][:60]!r}, but in training another "
                f"separator than {separator!r} divided them. Write them as in training"
            )
    return None


def _column_that_knows(evidence: Evidence, field: int, values: pl.Series) -> str | None:
    features = evidence.encoder.features
    # New users' numbers may well be old items' numbers, so small numbers must have moved both ways.
    are_small_numbers = values.str.contains(r"^\d{1,7}$").all()
    for other, feature in enumerate(features):
        if not feature.is_listed or feature.table == features[field].table:
            continue
        if are_small_numbers and not evidence.became_unknown(other):
            continue
        if _share_among(values, _known(evidence, other)) >= 0.5:
            return feature.name
    return None


def _may_be_newcomers(evidence: Evidence, field: int) -> bool:
    """Whether a batch of only new ids, written as the old ones are, is to be expected."""
    features = enumerate(evidence.encoder.features)
    large = [other for other, feature in features if feature.is_listed and feature.size > RESERVED + REPLACED_VALUES]
    names = [evidence.name(other) for other in large]
    if len(large) > 1 and all(map(evidence.became_unknown, large)) and not all(map(has_person_name, names)):
        return False
    return has_person_name(evidence.name(field)) or unknown_share(evidence.profile[field]) >= _RARELY_NEW


def lookalike(evidence: Evidence, field: int) -> str | None:
    """Ids are exact, so 'Phone' is not 'phone'. In a column of a few keywords, that is worth saying."""
    feature = evidence.encoder.features[field]
    if not feature.holds_one_id or feature.size > KEYWORDS or not evidence.counts[field, UNKNOWN]:
        return None
    is_unknown = evidence.places(field) == evidence.encoder.layout.fields[field].start + UNKNOWN
    values = evidence.column(field).gather(np.flatnonzero(is_unknown)).unique(maintain_order=True)
    known = _known(evidence, field)
    twins = dict(zip(_loosely(known), known, strict=True))
    for value, loose in zip(values, _loosely(values), strict=True):
        if loose in twins:
            return f"Column '{feature.name}': {value!r} is scored as unknown, though {twins[loose]!r} is known."
    return None
