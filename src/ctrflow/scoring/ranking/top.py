"""Score a few users against the whole catalogue, and keep each one's best."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ctrflow.layout import Array
from ctrflow.more_labels import CLICK
from ctrflow.scoring.onnx_model import with_label_axis
from ctrflow.scoring.ranking.objective import Numbers, Objective
from ctrflow.scoring.scorer import Scorer
from ctrflow.scoring.sides import EncodedSide, Sides
from ctrflow.scoring.split_model import LEAST_SPLIT_ROWS, LookedUp, Split

# Bounds the encoded pairs that are held at a time.
CHUNK_CELLS = 1 << 20
LEFT_OUT = -np.inf


@dataclass(frozen=True)
class Job:
    users: pl.DataFrame
    excluded: Array
    """(2, pairs): a user's place in `users`, and an item's in the catalogue."""
    numbers: Numbers = field(default_factory=dict)
    """The users' columns that the objective reads."""


@dataclass(frozen=True)
class Order:
    top: int
    objective: Objective | None = None
    """None orders by the click's probability."""
    item_numbers: Numbers = field(default_factory=dict)


@dataclass(frozen=True)
class Best:
    """One entry for each pair that is kept: user by user, the best first."""

    user: Array
    item: Array
    rank: Array
    score: Array
    probabilities: Array
    """(pairs, labels)"""


def best_of(scores: Array, probabilities: Array, top: int) -> Best:
    """`scores` is (users, items). Of two equal items, the earlier ranks first."""
    place = max(scores.shape[1] - top, 0)
    least = np.maximum(np.partition(scores, place, axis=1)[:, place], np.finfo(scores.dtype).min)
    user, item = np.divmod(np.flatnonzero(scores >= least[:, None]), scores.shape[1])
    order = np.lexsort((-scores[user, item], user))
    user = user[order]
    item = item[order]
    rank = np.arange(1, len(user) + 1) - user.searchsorted(user)
    kept = rank <= top
    pairs = user[kept], item[kept]
    return Best(*pairs, rank[kept], scores[pairs], probabilities[pairs])


class Ranker:
    """Any thread may call it. It can be pickled, for a worker on Ray."""

    def __init__(
        self, scorer: Scorer, of_users: list[str], of_items: list[str], items: pl.DataFrame, order: Order
    ) -> None:
        self._arguments = (scorer, of_users, of_items, items, order)
        self.scorer = scorer
        self._order = order
        self._output = scorer.model.every_probability
        self._sides = Sides(scorer.reader, scorer.encoder, of_users, of_items)
        self._items = self._sides.items.encode(items)
        self._split = None
        if scorer.split_model and len(items) >= LEAST_SPLIT_ROWS:
            self._split = scorer.split_model.split(self._sides.users.features)
        self._looked_up_items = None
        if self._split and not self._sides.pair_encoder:
            self._looked_up_items = self._split.look_up_items(self._items.ids, self._items.values)

    def __reduce__(self) -> tuple[type["Ranker"], tuple[object, ...]]:
        return Ranker, self._arguments

    def __call__(self, job: Job) -> Best:
        self.scorer.refuse_if_unusable()
        order = self._order
        probabilities = self._probabilities(job.users)
        if order.objective:
            scores = order.objective(probabilities, job.numbers, order.item_numbers)
        else:
            scores = np.ascontiguousarray(probabilities[..., CLICK])
        scores[job.excluded[0], job.excluded[1]] = LEFT_OUT
        return best_of(scores, probabilities, order.top)

    def _empty(self, users: int) -> Array:
        return np.empty((users, len(self._items), len(self.scorer.outputs)), np.float32)

    def _probabilities(self, typed_users: pl.DataFrame) -> Array:
        """-> (users, items, labels)"""
        users = self._sides.users.encode(typed_users)
        if self._split and self._looked_up_items:
            return self._from_looked_up(self._split, users, self._looked_up_items)
        scores = self._empty(len(users))
        layout = self.scorer.encoder.layout
        chunk_pairs = max(CHUNK_CELLS // (layout.slots + layout.value_columns), 1)
        chunk_users = max(chunk_pairs // len(self._items), 1)
        for first_user in range(0, len(users), chunk_users):
            for first_item in range(0, len(self._items), chunk_pairs):
                rows = slice(first_user, first_user + chunk_users)
                columns = slice(first_item, first_item + chunk_pairs)
                scores[rows, columns] = self._pair_by_pair(users[rows], self._items[columns])
        return scores

    def _from_looked_up(self, split: Split, users: EncodedSide, items: LookedUp) -> Array:
        looked_up = split.look_up_users(users.ids, users.values)
        scores = self._empty(len(users))
        for row in range(len(users)):
            user = {name: tensor[row : row + 1] for name, tensor in looked_up.items()}
            scores[row] = with_label_axis(split.predict_looked_up(user, items, self._output))
        return scores

    def _pair_by_pair(self, users: EncodedSide, items: EncodedSide) -> Array:
        """-> (users, items, labels)"""
        ids, values = self._sides.pairs(users, items)
        if self._split:
            by_user = zip(np.split(ids, len(users)), np.split(values, len(users)), strict=True)
            scores = np.stack([self._split.predict(*pairs, self._output) for pairs in by_user])
        else:
            scores = self.scorer.model.predict(ids, values, self._output)
        return scores.reshape(len(users), len(items), -1)
