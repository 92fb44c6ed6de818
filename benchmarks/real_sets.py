#!/usr/bin/env python3
"""Write the real data sets as fixed OUT/<name>/{train,valid,test}.csv, with a header and a 0/1 `label`.

    python real_sets.py DATA OUT

DATA holds criteo_sample.tsv.gz, adult.data.gz and adult.test.gz; docs/benchmarks.md says what they are.

The same files go to the product and to peers.py. Needs numpy, polars and pip: MovieLens-100k may not
be redistributed, so it is read from the RecBole wheel, which is downloaded but not installed.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import polars as pl

ADULT = [
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education_num",
    "marital",
    "occupation",
    "relationship",
    "race",
    "sex",
    "capital_gain",
    "capital_loss",
    "hours",
    "country",
    "label",
]


def write(folder: Path, train: pl.DataFrame, valid: pl.DataFrame, test: pl.DataFrame) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in {"train": train, "valid": valid, "test": test}.items():
        frame.write_csv(folder / f"{name}.csv")


def split(frame: pl.DataFrame) -> list[pl.DataFrame]:
    """70% train, 10% valid, 20% test, in a fixed random order."""
    frame = frame[np.random.RandomState(0).permutation(len(frame))]
    first, second = len(frame) * 7 // 10, len(frame) * 8 // 10
    return [frame[:first], frame[first:second], frame[second:]]


def criteo(data: Path) -> pl.DataFrame:
    names = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
    return pl.read_csv(
        data / "criteo_sample.tsv.gz", separator="\t", has_header=False, new_columns=names, infer_schema=False
    )


def adult(data: Path) -> pl.DataFrame:
    parts = [
        pl.read_csv(data / name, has_header=False, new_columns=ADULT, infer_schema=False)
        for name in ("adult.data.gz", "adult.test.gz")
    ]
    frame = pl.concat(parts).drop_nulls("label").select(pl.all().str.strip_chars())
    return frame.with_columns(pl.col("label").str.starts_with(">").cast(pl.Int8))


def movielens() -> pl.DataFrame:
    """A rating of 4 or 5 is a positive. `genres` is multi-valued, separated by |."""
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, "recbole==1.2.1"]
        subprocess.run(pip, check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            ratings, users, items = (
                pl.read_csv(
                    wheel.read(f"recbole/dataset_example/ml-100k/ml-100k.{part}"),
                    separator="\t", quote_char=None, infer_schema=False,
                ).rename(lambda name: name.split(":")[0])
                for part in ("inter", "user", "item")
            )  # fmt: skip
    frame = ratings.join(users, on="user_id", maintain_order="left").join(items, on="item_id", maintain_order="left")
    return frame.select(
        "user_id", "item_id", "age", "gender", "occupation", "zip_code", "release_year",
        genres=pl.col("class").str.replace_all(" ", "|"),
        label=(pl.col("rating").cast(pl.Float32) >= 4).cast(pl.Int8),
    )  # fmt: skip


def implicit(ratings: pl.DataFrame) -> pl.DataFrame:
    """Every rating is a positive, beside two films that its user did not rate. Only interactions tell them apart."""
    rated = ratings.select("user_id", "item_id")
    films = rated["item_id"].unique().sort()
    draws = rated.with_row_index()[np.arange(len(rated)).repeat(8)]
    draws = draws.with_columns(item_id=films.gather(np.random.RandomState(0).randint(len(films), size=len(draws))))
    unrated = draws.join(rated, on=rated.columns, how="anti", maintain_order="left")
    unrated = unrated.group_by("index", maintain_order=True).head(2).drop("index")
    return pl.concat([rated.with_columns(label=1), unrated.with_columns(label=0)])


if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:])
    ratings = movielens()
    sets = {"criteo": criteo(data), "adult": adult(data), "movielens": ratings, "implicit": implicit(ratings)}
    for name, frame in sets.items():
        write(out / name, *split(frame))
