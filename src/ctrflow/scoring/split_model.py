"""Run the two graphs of `export/split.py`: what one user's rows share is looked up and multiplied once."""

from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ctrflow.bundle.manifest import LOOKUP_MODEL, PAIRS_MODEL
from ctrflow.layout import Array, Layout
from ctrflow.scoring.onnx_model import open_session

# For fewer rows of one user, the split's three calls cost more than they spare.
LEAST_SPLIT_ROWS = 64
# Each call first works out the user's part, so it pays to give it more rows than the whole graph gets.
BLOCK_ROWS = 4096

LookedUp = dict[str, Array]
"""Inputs of the pairs' graph, with a row for each user or item."""


@dataclass(frozen=True)
class FieldSet:
    """Some of the fields, and where they lie in `ids` and `values`."""

    numbers: Array
    """Their places in the layout: the single fields, then the lists."""
    single_slots: Array
    list_slots: list[Array]
    """For each of the model's lists: (1, slots), or (0, slots) if it is not in this set."""
    list_values: list[Array]

    @classmethod
    def of(cls, layout: Layout, names: Container[str]) -> Self:
        lists = layout.of_kind("multi")
        singles = [field for field in layout.fields if field.name in names and field not in lists]
        members = singles + [field for field in lists if field.name in names]
        slots = np.arange(layout.slots)
        list_slots = [np.tile(slots[layout.id_columns(field.name)], (int(field in members), 1)) for field in lists]
        return cls(
            numbers=np.array([layout.index(field.name) for field in members], np.int64),
            single_slots=np.array([layout.id_columns(field.name).start for field in singles], int),
            list_slots=list_slots,
            list_values=[layout.slot_value[each] for each in list_slots],
        )


class SplitModel:
    def __init__(self, folder: Path, layout: Layout) -> None:
        self.layout = layout
        self.lookup = open_session(folder / LOOKUP_MODEL)
        self.pairs = open_session(folder / PAIRS_MODEL)

    @classmethod
    def load(cls, folder: Path, layout: Layout, device: str) -> Self | None:
        """None if the model can't be split. On a GPU the many small calls would cost more than they spare."""
        return cls(folder, layout) if device == "cpu" and (folder / PAIRS_MODEL).exists() else None

    def split(self, user_features: Container[str]) -> "Split | None":
        """None if a side would have no field."""
        others = {field.name for field in self.layout.fields if field.name not in user_features}
        if not 0 < len(others) < len(self.layout.fields):
            return None
        return Split(self, FieldSet.of(self.layout, user_features), FieldSet.of(self.layout, others))


class Split:
    """The model, divided in one way. The items' fields are all that differ in a user's rows, so those of pairs too."""

    def __init__(self, model: SplitModel, user: FieldSet, items: FieldSet) -> None:
        self._model = model
        self._user = user
        self._items = items
        self._first_dense = model.layout.valued_slots
        self._outputs = [output.name for output in model.lookup.get_outputs()]
        inputs = {value.name for value in model.pairs.get_inputs()}
        self._tensors = [*self._outputs, "dense"] if "items/dense" in inputs else self._outputs
        self.item_tensors = [f"items/{name}" for name in self._tensors]
        self._fields = {"user/fields": user.numbers, "items/fields": items.numbers} if "user/fields" in inputs else {}

    def look_up_users(self, ids: Array, values: Array) -> LookedUp:
        return self._look_up("user", self._user, ids, values)

    def look_up_items(self, ids: Array, values: Array) -> LookedUp:
        return self._look_up("items", self._items, ids, values)

    def _look_up(self, side: str, fields: FieldSet, ids: Array, values: Array) -> LookedUp:
        inputs = {"ids": ids.take(fields.single_slots, axis=1)}
        for number, (slots, columns) in enumerate(zip(fields.list_slots, fields.list_values, strict=True)):
            inputs[f"list_{number}_ids"] = ids.take(slots, axis=1)
            inputs[f"list_{number}_x"] = values.take(columns, axis=1)
        outputs = [*self._model.lookup.run(self._outputs, inputs), values[:, self._first_dense :]]
        return {f"{side}/{name}": output for name, output in zip(self._tensors, outputs, strict=False)}

    def predict_looked_up(self, user: LookedUp, items: LookedUp, output: str) -> Array:
        """`user` has one row."""
        shared = user | self._fields
        blocks = []
        for start in range(0, len(items[self.item_tensors[0]]), BLOCK_ROWS):
            block = {name: tensor[start : start + BLOCK_ROWS] for name, tensor in items.items()}
            blocks += self._model.pairs.run([output], shared | block)
        return np.concatenate(blocks)

    def predict(self, ids: Array, values: Array, output: str = "probability") -> Array:
        """As `OnnxModel.predict`, for rows that all have the same user."""
        # The rows' own dense inputs hold the user's too.
        user_values = values[:1].copy()
        user_values[:, self._first_dense :] = 0
        return self.predict_looked_up(self.look_up_users(ids[:1], user_values), self.look_up_items(ids, values), output)
