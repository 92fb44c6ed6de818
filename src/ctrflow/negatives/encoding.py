"""What the encode stage adds for a log of clicks: the catalogue, the test's queries, and held-out negatives."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from ctrflow.config.sections.negatives import OPTION, SampleNegatives
from ctrflow.config.settings import Settings
from ctrflow.data.attributes import attributes_of
from ctrflow.data.names import has_person_name
from ctrflow.data.parsed import Shard, read_rows, write_rows
from ctrflow.data.reader import Join
from ctrflow.data.schema import Schema
from ctrflow.data.splits import TRAIN, VALID
from ctrflow.errors import DataError, UsageError
from ctrflow.features.dataset import HELD_OUT_BLOCK_ROWS, Dataset, held_out_rows, shared_encoder, write_at
from ctrflow.features.encoder import Encoder
from ctrflow.features.fitting import planned_features
from ctrflow.features.kinds.categorical import Categorical
from ctrflow.files import remove
from ctrflow.layout import Examples
from ctrflow.negatives.catalogue import Sampling, items_of_shard, load_part, merge_items, save_part
from ctrflow.negatives.rankings import sample_queries
from ctrflow.negatives.sampler import Sampler, sides_of

# With more clicks than this on an item that the user has clicked before, such items stay in the rankings.
MOST_REPEATED_SHARE = 0.05
# A held-out split gets about this many negatives: at least one for each click, and at most as many as in training.
HELD_OUT_NEGATIVES = 500_000
ATTRIBUTE_ROWS = 100_000
LEAST_NEW_CLICKS = 10


@dataclass(frozen=True)
class ClickLog:
    settings: Settings
    options: SampleNegatives
    shards: list[Shard]
    joins: Iterable[Join]
    run: Callable[[Callable[[Any], pl.DataFrame], Iterable[Any]], Iterable[pl.DataFrame]]
    """Maps a function over tasks, here or on a cluster."""

    @property
    def item_columns(self) -> list[str]:
        columns = list(self.options.item)
        for join in self.joins:
            if join.key in columns:
                columns += join.names
        return list(dict.fromkeys(columns))

    def with_catalogue(self, dataset: Dataset) -> Dataset:
        """Call before the dataset's passes."""
        columns = self.item_columns
        dataset = replace(dataset, item=columns[0])
        self._refuse_what_follows_the_item(dataset)
        items = merge_items(self.run(partial(_items, dataset, columns), enumerate(self.shards)))
        save_part(dataset.folder, "items", items)
        return replace(dataset, items=items[columns])

    def _refuse_what_follows_the_item(self, dataset: Dataset) -> None:
        """A negative would keep the clicked item's value of it, and the model would learn to spot that mismatch."""
        own = self.item_columns
        features = planned_features(self.settings)
        for feature in features:
            if feature.past and (keys := [name for name in feature.past.by if name in own]):
                raise UsageError(
                    f"features.{feature.name.partition(':')[0]} is keyed by the item's '{keys[0]}', and its past is "
                    f"known only on that item's own rows, so it can't go with {OPTION}. Remove it."
                )
        if sliced := [name for name in self.settings.promote.slices if name in own]:
            raise UsageError(f"promote.slices: '{sliced[0]}' is the item's. With {OPTION}, slice by users or contexts.")
        read = [column for feature in features for column in feature.raw_columns]
        others = [name for name in dict.fromkeys(read) if name not in (*own, self.options.user, dataset.time)]
        rows = dataset.load(0, self.shards[0]).rows.select(own[0], *others)
        if found := attributes_of(own[0], rows.gather_every(math.ceil(len(rows) / ATTRIBUTE_ROWS))):
            raise UsageError(
                f"Column '{found[0]}' nearly always has one value for each '{own[0]}', so it is the item's own. "
                f"Add it to {OPTION}.item, or give it kind ignore."
            )

    def _user(self, encoder: Encoder) -> str | None:
        if self.options.user != "auto":
            return self.options.user
        ids = [
            each for each in encoder.features if isinstance(each, Categorical) and each.name not in self.item_columns
        ]
        likeliest = max(ids, key=lambda feature: (has_person_name(feature.name), feature.size), default=None)
        return likeliest.name if likeliest else None

    def complete(self, dataset: Dataset, schema: Schema) -> None:
        """Call once the clicks are encoded."""
        folder = dataset.folder
        encoder = shared_encoder(folder, dataset.text_cache)
        sampling = Sampling(self.item_columns, self._user(encoder), self.options.per_click, self.options.k, False)
        sides = sides_of(encoder, schema, sampling)
        clicks = sample_queries(held_out_rows(folder, "test"), sides, sampling, len(load_part(folder, "items")))
        earlier = pl.DataFrame({sampling.item: []})
        if sampling.user:
            pair = [sampling.user, sampling.item]
            task = partial(_earlier_clicks, dataset, clicks.select(sampling.user).unique(), pair)
            earlier = pl.concat(self.run(task, enumerate(self.shards))).group_by(pair).sum().sort(pair)
            repeats_are_rare = len(earlier) >= (1 - MOST_REPEATED_SHARE) * int(earlier["len"].sum())
            sampling = replace(sampling, leaves_out_clicked=repeats_are_rare)
            earlier = earlier[pair] if repeats_are_rare else earlier[pair].clear()
            clicks = clicks.join(earlier, pair, "anti", maintain_order="left")
        if len(clicks) < LEAST_NEW_CLICKS:
            raise DataError(
                f"Only {len(clicks)} test clicks are on an item that is new to their user. Elsewhere users seldom "
                "click an item twice, so the test rows look like copies of training rows. Remove the copies."
            )
        save_part(folder, "clicks", clicks)
        save_part(folder, "earlier", earlier)
        sampling.save(folder)
        sampler = Sampler(folder, encoder, schema, sampling)
        for split in ("valid", "test"):
            _add_negatives(dataset, split, encoder, sampler, sampling)


def _items(dataset: Dataset, item_columns: list[str], task: tuple[int, Shard]) -> pl.DataFrame:
    return items_of_shard(dataset.load(*task), item_columns, dataset.time)


def _earlier_clicks(dataset: Dataset, users: pl.DataFrame, pair: list[str], task: tuple[int, Shard]) -> pl.DataFrame:
    """-> user, item, len: how often these users clicked each item, in the training and validation rows"""
    loaded = dataset.load(*task)
    rows = loaded.rows[pair].filter(np.isin(loaded.split, (TRAIN, VALID)))
    return rows.join(users, pair[0], "semi").group_by(pair).len()


def _add_negatives(dataset: Dataset, split: str, encoder: Encoder, sampler: Sampler, sampling: Sampling) -> None:
    """Rewrite a held-out split with fixed negatives, as typed rows and as arrays. Logloss and AUC can then be had."""
    folder = dataset.folder / split
    clicks_folder = folder.rename(folder.with_name(f"{split}-clicks"))
    encoded_clicks = Examples.map(clicks_folder)
    per_click = min(max(1, HELD_OUT_NEGATIVES // len(encoded_clicks)), sampling.per_click)
    dataset.allocate_split(split, len(encoded_clicks) * (1 + per_click), encoder.layout)
    rng = np.random.default_rng([dataset.splitter.seed, split == "test"])

    def blocks() -> Iterator[pl.DataFrame]:
        for path in sorted(clicks_folder.glob("rows-*.parquet")):
            yield from read_rows(path).iter_slices(max(1, 4 * HELD_OUT_BLOCK_ROWS // per_click))

    start = 0
    for number, clicks in enumerate(blocks()):
        own = encoded_clicks[start : start + len(clicks)]
        items, weights = sampler.draw(own, per_click, rng)
        negatives = clicks[np.arange(len(clicks)).repeat(per_click)]
        negatives = negatives.with_columns(sampler.items[sampling.item_columns][items.ravel()])
        rows = pl.concat([clicks, negatives.with_columns(pl.lit(0, pl.Int8).alias(dataset.label))], rechunk=True)
        write_rows(folder / f"rows-{number:06}.parquet", rows)
        examples = Examples(*encoder.encode(rows), rows[dataset.label].to_numpy(), np.append(own.weights, weights))
        for name, array in vars(examples).items():
            write_at(folder / f"{name}.npy", start * (1 + per_click), array)
        start += len(clicks)
    remove(clicks_folder)
