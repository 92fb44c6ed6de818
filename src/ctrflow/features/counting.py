"""Count every value of the training rows, in memory that does not follow their number."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ctrflow.features.buckets import as_float32
from ctrflow.features.encoder import Feature, list_items

# Most counts that are merged at once.
MERGE_ROWS = 4_000_000


def count_values(values: pl.Series) -> pl.DataFrame:
    return values.drop_nulls().rename("value").value_counts().cast({"count": pl.Int64})


def _rounded(numbers: pl.Series) -> pl.Series:
    """To 16 significant bits, downwards, which bounds the distinct values and leaves small integers exact."""
    finite = np.nan_to_num(as_float32(numbers.drop_nulls().to_numpy())) + np.float32(0)
    bits = finite.view(np.uint32)
    away_from_zero = np.where((finite < 0) & (finite > -3e38), np.uint32(0xFF), np.uint32(0))
    return pl.Series(((bits + away_from_zero) & np.uint32(0xFFFFFF00)).view(np.float32))


@dataclass(frozen=True)
class Counts:
    """A folder with a file for each table and shard. Shards can be counted anywhere, in any order."""

    folder: Path
    features: list[Feature]

    def _folder_of(self, table: str) -> Path:
        return self.folder / str([feature.name for feature in self.features].index(table))

    def add(self, shard: int, rows: pl.DataFrame) -> dict[str, int]:
        """Count a shard's rows. Returns the longest list of each multi-valued field."""
        longest = {}
        for number, feature in enumerate(self.features):
            if feature.kind not in ("numeric", "categorical", "multi"):
                continue
            values = rows[feature.columns[0]]
            if feature.kind == "multi":
                values = values.list.tail(feature.slots)
                longest[feature.name] = int(values.list.len().fill_null(0).to_numpy().max(initial=1))
                values = list_items(values, feature.weighted)[0]
            if not feature.hashed:
                folder = self._folder_of(feature.table)
                folder.mkdir(parents=True, exist_ok=True)
                counts = count_values(_rounded(values) if feature.kind == "numeric" else values)
                counts.write_parquet(folder / f"{shard}-{number}.parquet", compression="lz4", statistics=False)
        return longest

    def totals(self, table: str) -> Iterator[pl.DataFrame]:
        """Each value's total, a share of the values at a time."""
        counts = pl.scan_parquet(sorted(self._folder_of(table).iterdir()), glob=False, hive_partitioning=False)
        passes = math.ceil(counts.select(pl.len()).collect().item() / MERGE_ROWS)
        for number in range(max(passes, 1)):
            share = counts.filter(pl.col("value").hash(1) % passes == number) if passes > 1 else counts
            yield share.group_by("value").agg(pl.col("count").sum()).collect(engine="streaming")

    def vocabulary(self, table: str, min_count: int, limit: int) -> pl.Series:
        """The commonest values first; ties go by the text, so the result does not depend on the shards."""
        kept: list[pl.DataFrame] = []
        for totals in self.totals(table):
            merged = pl.concat([*kept, totals.filter(pl.col("count") >= min_count)])
            kept = [merged.sort("count", "value", descending=[True, False]).head(limit)]
        return kept[0]["value"]

    def edges(self, table: str, buckets: int) -> list[float]:
        """Buckets of about equal counts, in which a very common value has one to itself."""
        totals = pl.concat(self.totals(table)).sort("value")
        values, counts = totals["value"].to_numpy(), totals["count"].to_numpy().astype(float)
        if len(values) > buckets:
            for _ in range(20):
                counts = np.minimum(counts, counts.sum() / buckets)
            bucket = ((np.cumsum(counts) - counts / 2) / counts.sum() * buckets).astype(int)
            values = values[np.diff(bucket, prepend=-1) > 0]
        return [float(value) for value in values[1:]]
