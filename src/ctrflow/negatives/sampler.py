"""Turn clicks into clicks and negatives: the same user and context, with another item in the clicked one's place.

The loss sets each click against every item of the catalogue alike. Popular items are drawn more often, since they
compete for the top of the list, and each then weighs less. So the draw changes the noise, not what is learnt.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from ctrflow.data.reader import Reader
from ctrflow.data.schema import Schema
from ctrflow.features.encoder import Encoder
from ctrflow.layout import RESERVED, Array, Examples
from ctrflow.negatives.catalogue import ALL_CLICKS, CLICKS, Sampling, load_part
from ctrflow.negatives.clicked import ClickedPairs
from ctrflow.scoring.sides import Sides

# An item is drawn in proportion to its clicks to this power.
POPULARITY_POWER = 0.5
# What all of a click's negatives weigh, in clicks. The more, the more the loss is about the top of the list.
NEGATIVES_WEIGHT = 15.0
# The lottery has at least so many tickets, or four for each item.
LEAST_TICKETS = 1 << 18
BLOCK_ROWS = 1 << 18


def sides_of(encoder: Encoder, schema: Schema, sampling: Sampling) -> Sides:
    """For typed rows, which have their side tables' columns already."""
    return Sides(Reader(schema), encoder, (), sampling.item_columns)


def _context_masks(encoder: Encoder, sides: Sides) -> tuple[Array, Array]:
    """Which columns of `ids` and of `values` a negative takes from its click."""
    layout = encoder.layout
    own = sides.users.features
    slots = np.array([field.name in own for field in layout.fields])[layout.slot_field]
    values = np.zeros(layout.value_columns, bool)
    values[: layout.valued_slots] = slots[layout.slot_value >= 0]
    for name, columns in (layout.projected_columns | encoder.dense_columns).items():
        values[columns] = name in own
    return slots, values


class Sampler:
    def __init__(
        self, encoded: Path, encoder: Encoder, schema: Schema, sampling: Sampling, with_held_out: bool = False
    ) -> None:
        """`with_held_out` is for a refit, which learns the validation and test clicks too."""
        self._source = encoded, encoder, schema, sampling
        self.per_click = sampling.per_click
        sides = sides_of(encoder, schema, sampling)
        self._pair_encoder = sides.pair_encoder
        self._context_slots, self._context_values = _context_masks(encoder, sides)

        clicks = ALL_CLICKS if with_held_out else CLICKS
        self.items = load_part(encoded, "items").filter(pl.col(clicks) > 0)
        self._encoded_items = sides.items.encode(self.items)
        # One lookup in a list of tickets is many times faster than a search in the cumulative chances.
        chances = self.items[clicks].to_numpy() ** POPULARITY_POWER
        tickets = np.ceil(chances / chances.sum() * max(LEAST_TICKETS, 4 * len(chances))).astype(int)
        self._tickets = np.arange(len(tickets), dtype=np.int32).repeat(tickets)
        self._importance = (tickets.mean() / tickets).astype(np.float32)

        layout = encoder.layout
        self._clicked = None
        if sampling.leaves_out_clicked and sampling.user in [field.name for field in layout.fields]:
            self._user_slot = layout.id_columns(str(sampling.user)).start
            self._item_slot = layout.id_columns(sampling.item).start
            self._first_user = layout.fields[layout.index(str(sampling.user))].start + RESERVED
            splits = ("train", "valid", "test") if with_held_out else ("train",)
            self._clicked = self._clicked_in([Examples.map(encoded / split) for split in splits])

    def _clicked_in(self, splits: Sequence[Examples]) -> ClickedPairs:
        clicked = ClickedPairs(sum(int(examples.clicks.sum()) for examples in splits))
        for examples in splits:
            for start in range(0, len(examples), BLOCK_ROWS):
                block = examples[start : start + BLOCK_ROWS]
                # All unknown users share one row of the table, which would seem to have clicked everything.
                ids = block.ids[(block.clicks == 1) & (block.ids[:, self._user_slot] >= self._first_user)]
                clicked.add(ids[:, self._user_slot], ids[:, self._item_slot])
        return clicked

    def with_held_out(self) -> "Sampler":
        return Sampler(*self._source, with_held_out=True)

    def draw(self, clicks: Examples, per_click: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """-> (clicks, per_click) twice: the negatives' rows of `items`, and their weights"""
        items = self._tickets.take(rng.integers(len(self._tickets), size=(len(clicks), per_click)))
        weights = self._importance.take(items) * clicks.weights[:, None] * (NEGATIVES_WEIGHT / per_click)
        if self._clicked:
            item_ids = self._encoded_items.ids[:, self._item_slot][items]
            weights[self._clicked.holds(clicks.ids[:, self._user_slot, None], item_ids)] = 0
        return items, weights

    def beside(self, clicks: Examples, rng: np.random.Generator) -> Examples:
        """Each click, followed by its negatives. The weights are scaled to average those of the clicks."""
        items, weights = self.draw(clicks, self.per_click, rng)
        group = 1 + self.per_click
        # The click's own place is filled with any item first, and put right below.
        items = np.hstack([items[:, :1], items])
        ids = self._encoded_items.ids.take(items, axis=0)
        ids += (clicks.ids * self._context_slots)[:, None]
        values = self._encoded_items.values.take(items, axis=0)
        if self._context_values.any():
            values += (clicks.values * self._context_values)[:, None]
        ids[:, 0] = clicks.ids
        values[:, 0] = clicks.values
        rows = len(clicks) * group
        encoded = ids.reshape(rows, ids.shape[2]), values.reshape(rows, values.shape[2])
        if self._pair_encoder:
            encoded = self._pair_encoder.encode(pl.DataFrame(), onto=encoded)
        labels = np.tile((np.arange(group) == 0).astype(np.int8), len(clicks))
        weights = np.hstack([clicks.weights[:, None], weights]) * (group / (1 + NEGATIVES_WEIGHT))
        return Examples(*encoded, labels, weights.ravel())
