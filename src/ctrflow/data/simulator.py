"""A seeded ad log with planted effects, whose true click probabilities are known."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from ctrflow.data.times import DAY, HOUR
from ctrflow.files import atomic
from ctrflow.layout import Array

START = int(datetime(2025, 3, 3, tzinfo=UTC).timestamp())
USERS, ADS, SITES, CATEGORIES = 20_000, 1_000, 300, 12
DEVICES = np.array(["phone", "desktop", "tablet", "tv"])
COUNTRIES = np.array(["US", "DE", "IN", "BR", "JP", "GB", "FR", "NA"])
BROWSERS = np.array(["chrome", "safari", "firefox", "edge", "other"])
AGES = np.array(["18-24", "25-34", "35-44", "45-54", "55-64", "65+"])

PLANTED_PAIRS = [("age_group", "ad_category"), ("site", "device")]
NOISE = ["browser", "latency_ms"]
FEATURES = {"time": "time"} | dict.fromkeys(
    ["user", "age_group", "country", "device", "browser", "site", "position", "ad", "ad_category"], "categorical"
) | {"price": "numeric", "latency_ms": "numeric", "true_probability": "ignore"}  # fmt: skip
_CHUNK_ROWS = 500_000


def _long_tail(rng: np.random.Generator, size: int, rows: int) -> Array:
    weights = 1 / np.arange(3, size + 3) ** 1.1
    return rng.choice(size, rows, p=weights / weights.sum())


def simulate(rows: int, day: int = 0, seed: int = 0, part: int = 0) -> pl.DataFrame:
    """Rows of one day, in time order. Every seed draws from the same world."""
    world, rng = np.random.default_rng(2017), np.random.default_rng([seed, day, part])
    seconds = np.sort(rng.integers(DAY, size=rows))
    user, site = _long_tail(rng, USERS, rows), _long_tail(rng, SITES, rows)
    # Campaigns come and go: popularity moves on by one ad a day.
    ad = (_long_tail(rng, ADS, rows) - day) % ADS
    age, country = world.integers(len(AGES), size=USERS)[user], world.integers(len(COUNTRIES), size=USERS)[user]
    category = world.integers(CATEGORIES, size=ADS)[ad]
    device, position = rng.choice(4, rows, p=[0.45, 0.3, 0.15, 0.1]), rng.integers(4, size=rows)
    price = np.round(rng.lognormal(3, 0.9, rows), 2)
    age_missing, price_missing = (world.random(USERS) < 0.1)[user], rng.random(rows) < 0.05

    def effect(scale: float, *shape: int) -> Array:
        return world.normal(0, scale, shape)

    first_order = (
        effect(0.25, USERS)[user] + effect(0.4, ADS)[ad] + effect(0.35, SITES)[site] - 0.25 * position
        + np.where(price_missing, 0, -0.35 * (np.log(price) - 3))
        + 0.3 * np.sin(2 * np.pi * seconds / (24 * HOUR))
    )  # fmt: skip
    second_order = (effect(0.65, len(AGES), 2)[age] * effect(0.65, CATEGORIES, 2)[category]).sum(1)
    second_order += effect(0.7, SITES)[site] * np.array([1, -1, 0.5, -0.8])[device]
    third_order = 0.6 * (-1.0) ** (device + position + country)
    drift = 0.15 * np.sin(day / 9 + effect(3, CATEGORIES))[category]
    probability = 1 / (1 + np.exp(1.9 - first_order - second_order - third_order - drift))

    def named(prefix: str, numbers: Array) -> pl.Series:
        return prefix + pl.Series(numbers).cast(pl.String)

    return pl.DataFrame({
        "time": pl.from_epoch(pl.Series(START + day * DAY + seconds)).dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "user": named("u", user),
        "age_group": pl.Series(AGES).gather(age).set(pl.Series(age_missing), None),
        "country": pl.Series(COUNTRIES).gather(country),
        "device": pl.Series(DEVICES).gather(device),
        "browser": pl.Series(BROWSERS).gather(rng.integers(len(BROWSERS), size=rows)),
        "site": named("site", site),
        "position": position + 1,
        "ad": named("ad", ad),
        "ad_category": named("category", category),
        "price": pl.Series(price).set(pl.Series(price_missing), None),
        "latency_ms": rng.lognormal(4, 0.6, rows).astype(np.int64),
        "click": (rng.random(rows) < probability).astype(np.int8),
        "true_probability": probability.round(6),
    })  # fmt: skip


def write_log(folder: Path, rows: int, days: int, seed: int) -> None:
    with atomic(folder) as draft:
        draft.mkdir()
        for day in range(days):
            count = rows // days + (day < rows % days)
            with (draft / f"day-{day:03}.csv").open("wb") as file:
                for part, start in enumerate(range(0, max(count, 1), _CHUNK_ROWS)):
                    simulate(min(_CHUNK_ROWS, count - start), day, seed, part).write_csv(file, include_header=not part)
