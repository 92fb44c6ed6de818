"""Propose rates and a history, where a log has times and ids that come back."""

from dataclasses import dataclass

import polars as pl

from ctrflow.data.names import has_item_name, has_user_name
from ctrflow.data.times import DAY
from ctrflow.onboarding.proposal import Proposal

# With fewer values, each has so many rows that its own vector says all that a rate would.
LEAST_IDS = 50
LEAST_DAYS = 3
# A sample this large may be only the start of a long log.
LARGE_SAMPLE = 50_000
LEAST_REPEATED_SHARE = 0.2
# Each rate is five more fields to train and score, and further pairs gain little.
MOST_PAIRS = 2
# A column of two values is often an outcome, such as a like, which is not known when scoring.
PAIRED_VALUES = range(3, 500)
# In standard errors: how clearly a column must move the click rate to be paired with the user.
LEAST_EFFECT = 5


@dataclass(frozen=True)
class Log:
    """A sample's rows."""

    seconds: pl.Series
    labels: pl.Series
    keys: pl.DataFrame
    """The columns that a key may have, as text."""
    categorical: list[str]

    def repeated_share(self, *key: str) -> float:
        """Of the rows, those whose key has been seen before."""
        present = self.keys.select(key).drop_nulls()
        return (len(present) - present.n_unique()) / len(self.keys)

    def is_fixed_by(self, column: str, key: str) -> bool:
        """Whether the column is an attribute of the key, as a user's age is."""
        repeated = self.keys.filter(pl.col(key).is_duplicated() & pl.col(key).is_not_null())
        return repeated.select(key, column).n_unique() <= 1.05 * repeated[key].n_unique()

    def effect(self, column: str) -> float:
        """The chi-squared of the clicks by value, in standard errors above chance."""
        by_value = pl.DataFrame({"value": self.keys[column], "click": self.labels}).drop_nulls("click")
        totals = by_value.group_by("value").agg(rows=pl.len(), clicks=pl.col("click").cast(pl.Int64).sum())
        rows, clicks = totals.select("rows", "clicks").to_numpy().T
        rate = (clicks.sum() + 1) / (rows.sum() + 2)
        chi_squared = ((clicks - rate * rows) ** 2 / (rows * rate * (1 - rate))).sum()
        return float((chi_squared - len(rows)) / (2 * len(rows)) ** 0.5)


def _user_and_item(log: Log) -> tuple[str | None, str | None]:
    """By name. Where the names say nothing, the ids with most values: there are usually more users than items."""
    counts = {name: log.keys[name].n_unique() for name in log.keys.columns if name in log.categorical}
    ids = sorted((name for name, count in counts.items() if count >= LEAST_IDS), key=lambda name: -counts[name])
    ids = [name for name in ids if log.repeated_share(name) >= LEAST_REPEATED_SHARE]
    user = next(filter(has_user_name, ids), None)
    item = next(filter(has_item_name, ids), None)

    def other_than(known: str | None) -> str | None:
        return next((name for name in ids if not known or (name != known and not log.is_fixed_by(name, known))), None)

    if not user and not item:
        user = other_than(None)
    return user, item or other_than(user)


def _paired_columns(log: Log, user: str, item: str | None) -> list[str]:
    """What a user may have a taste in: columns that move the click rate, and that the user meets again."""
    effects = {
        name: log.effect(name)
        for name in log.keys.columns
        if name not in (user, item) and log.keys[name].n_unique() in PAIRED_VALUES
    }
    telling = sorted((name for name in effects if effects[name] >= LEAST_EFFECT), key=lambda name: -effects[name])
    usable = [name for name in telling if not log.is_fixed_by(name, user)]
    return [name for name in usable if log.repeated_share(user, name) >= LEAST_REPEATED_SHARE][:MOST_PAIRS]


def propose_past(log: Log) -> dict[str, Proposal]:
    if (log.seconds // DAY).n_unique() < LEAST_DAYS and len(log.keys) < LARGE_SAMPLE:
        return {}
    user, item = _user_and_item(log)
    keys = [[name] for name in (user, item) if name]
    if user:
        keys += [[user, name] for name in _paired_columns(log, user, item)]
    proposals = {}
    for key in keys:
        reason = f"earlier clicks of each {' and '.join(key)}; {log.repeated_share(*key):.0%} of the rows repeat one"
        proposals["_".join([*key, "rate"])] = Proposal("rate", reason, {"by": key})
    if user and item:
        reason = f"each {user}'s last clicks, on the vectors of {item}"
        proposals[f"{user}_history"] = Proposal("history", reason, {"by": [user], "of": item})
    return proposals
