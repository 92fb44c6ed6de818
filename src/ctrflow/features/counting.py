"""Count every value of the training rows, in memory that does not follow their number."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ctrflow.features.kinds.base import Feature
from ctrflow.layout import Array

# Most counts that are merged at once.
MERGE_ROWS = 4_000_000


def count_values(values: pl.Series) -> pl.DataFrame:
    return values.drop_nulls().rename("value").value_counts().cast({"count": pl.Int64})


def _by_power_of_two(rows: pl.DataFrame, impressions: str) -> dict[int, pl.DataFrame]:
    """Rows of counts, by how many times to count them. A row of 5 impressions is counted under 1 and under 4."""
    shown = rows[impressions].to_numpy().astype(int)
    bits = int(shown.max(initial=1)).bit_length()
    return {1 << bit: rows.filter(shown & (1 << bit) > 0) for bit in range(bits)}


@dataclass(frozen=True)
class Counts:
    """A folder with a file for each feature and shard. Shards can be counted anywhere, in any order."""

    folder: Path
    features: list[Feature]

    def _folder_of(self, table: str) -> Path:
        return self.folder / str([feature.name for feature in self.features].index(table))

    def add(self, shard: int, rows: pl.DataFrame, impressions: str | None = None) -> dict[str, int]:
        """Count a shard's rows. Returns the slots that each feature needs for them."""
        groups = _by_power_of_two(rows, impressions) if impressions else {1: rows}
        for number, feature in enumerate(self.features):
            counts = [
                count_values(values).with_columns(pl.col("count") * times)
                for times, group in groups.items()
                if (values := feature.values_to_count(group)) is not None
            ]
            if counts:
                self._write(feature.table, f"{shard}-{number}", pl.concat(counts))
            if (sums := feature.sums(rows)) is not None:
                np.save(self._new_file(feature.table, f"{shard}.npy"), sums)
        return {feature.name: feature.slots_needed(rows) for feature in self.features}

    def apart(self, feature: Feature) -> "Counts":
        """Empty counts, for what a feature makes of its values, such as the words of its texts."""
        return Counts(self.folder / f"apart-{self._folder_of(feature.table).name}", [feature])

    def add_counted(self, table: str, part: int, values: pl.Series, counts: pl.Series) -> None:
        totals = pl.DataFrame({"value": values, "count": counts}).group_by("value").sum()
        self._write(table, str(part), totals)

    def _write(self, table: str, name: str, counts: pl.DataFrame) -> None:
        counts.write_parquet(self._new_file(table, f"{name}.parquet"), compression="lz4", statistics=False)

    def _new_file(self, table: str, name: str) -> Path:
        folder = self._folder_of(table)
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name

    def total_sums(self, table: str) -> Array:
        return np.asarray(sum(np.load(path) for path in sorted(self._folder_of(table).iterdir())))

    def totals(self, table: str) -> Iterator[pl.DataFrame]:
        """Each value's total, a share of the values at a time."""
        counts = pl.scan_parquet(sorted(self._folder_of(table).iterdir()), glob=False, hive_partitioning=False)
        passes = math.ceil(counts.select(pl.len()).collect().item() / MERGE_ROWS)
        for number in range(max(passes, 1)):
            share = counts.filter(pl.col("value").hash(1) % passes == number) if passes > 1 else counts
            yield share.group_by("value").agg(pl.col("count").sum()).collect(engine="streaming")

    def commonest(self, table: str, min_count: int, limit: int) -> pl.DataFrame:
        """`value` and `count`. Ties go by the text, so the result does not depend on the shards."""
        kept: list[pl.DataFrame] = []
        for totals in self.totals(table):
            merged = pl.concat([*kept, totals.filter(pl.col("count") >= min_count)])
            kept = [merged.sort("count", "value", descending=[True, False]).head(limit)]
        return kept[0]
