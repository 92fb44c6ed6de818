"""Recognise a log of clicks alone, and propose its item and the item's own columns."""

import re

import polars as pl

from ctrflow.config.sections.data import Data
from ctrflow.data.attributes import attributes_of
from ctrflow.data.names import has_item_name, has_user_name, plain_name
from ctrflow.data.reader import Reader
from ctrflow.data.schema import Column, FileFormat, Schema
from ctrflow.data.sources import DataFile
from ctrflow.onboarding.sample import Sample

# The sampled negatives make many more rows to train on, which a narrow MLP pays for. The vectors do the ranking.
MODEL = {"embedding_dim": 32, "hidden": [64]}
_OUTCOME_NAME = re.compile(r"(.*_)?(rating|stars|event|event_type|action|feedback|response|outcome|clicks)")


def _as_text(sample: Sample) -> pl.DataFrame:
    """A column that only some of the sampled files have can't be lined up with the others."""
    columns = [sample.convert(name, "extra")[0] for name in sample.cells]
    rows = max(map(len, columns))
    return pl.DataFrame([column for column in columns if len(column) == rows])


def may_have_no_label(sample: Sample) -> bool:
    """Whether it names a user and an item, and has no column that could be a label under an unusual name."""
    rows = _as_text(sample)
    ids = [next(filter(is_named, rows.columns), None) for is_named in (has_user_name, has_item_name)]
    if None in ids:
        return False
    attributes = {name for key in ids for name in attributes_of(str(key), rows)}
    for name in set(rows.columns) - attributes:
        labels, misfits = sample.convert(name, "label")
        if _OUTCOME_NAME.fullmatch(plain_name(name)) or (not misfits and labels.drop_nulls().n_unique() == 2):
            return False
    return True


def has_clicks_alone(files: list[DataFile], sample: Sample, data: Data) -> bool:
    """Where the sample has no non-click. A log may be sorted by its label, so this reads on until it finds one."""
    if data.label not in sample.cells:
        return True
    label = Column.of_label(data.label, data.positive, data.threshold)
    reader = Reader(Schema([label], data.label, FileFormat.of(data)))
    return all(parse().rows[data.label].eq(1).all() for file in files for parse in reader.blocks(file, str(file)))


def propose_item(sample: Sample, kinds: dict[str, str], item: str | None) -> list[str] | None:
    """The item's id, then its own columns. Unless given, the id goes by name, or has most values after the user's."""
    rows = _as_text(sample)
    ids = sorted((name for name in rows.columns if kinds.get(name) == "categorical"), key=lambda n: -rows[n].n_unique())
    item = item or next(filter(has_item_name, ids), None)
    others = [name for name in ids if name != item]
    user = next(filter(has_user_name, others), None)
    if not item and others:
        user = user or others[0]
        of_user = attributes_of(user, rows)
        item = next((name for name in others if name != user and name not in of_user), None)
    if item not in rows.columns:
        return None
    own = [name for name in attributes_of(str(item), rows) if name != user and name in kinds]
    return [str(item), *own]
