"""Small made-up logs, and projects that read them."""

import numpy as np
import polars as pl

from tests.helpers import make_project, report, run_stages, write

START, DAY = 1_740_787_200, 86_400


def _clicks(rng, logits):
    return (rng.random(len(logits)) < 1 / (1 + np.exp(-logits))).astype(int)


def day(number=0, rows=3000, base=-1.0):
    """One day in which the ad and the price matter. No two rows are alike."""
    rng = np.random.default_rng(number)
    user, ad = rng.integers(200, size=(2, rows))
    price = rng.normal(size=rows)
    columns = {
        "time": START + number * DAY + np.sort(rng.integers(DAY, size=rows)),
        "user": [f"u{i}" for i in user],
        "ad": [f"a{i}" for i in ad],
        "position": rng.integers(1, 5, size=rows),
        "price": (500 * np.exp(price / 2)).round(2),
        "click": _clicks(rng, base + np.sin(ad) + 0.7 * price),
    }
    return pl.DataFrame(columns)


def noise(rows=3000):
    return day(rows=rows).drop("time").with_columns(pl.col("click").shuffle(0))


def pairs(rows=8000, seed=0):
    """1,600 pairs that really repeat, each with a click rate of its own."""
    rng = np.random.default_rng(seed)
    user, ad = rng.integers(40, size=(2, rows))
    labels = _clicks(rng, 2 * np.random.default_rng(99).normal(size=(40, 40))[user, ad] - 1)
    return pl.DataFrame({"user": [f"u{i}" for i in user], "ad": [f"a{i}" for i in ad], "click": labels})


def project_of(root, files, settings=None):
    """`files` maps names in the log's folder to their rows."""
    for name, rows in files.items():
        write(rows, root / "log" / name)
    return make_project(root, None, {"data.path": str(root / "log")} | (settings or {}))


def own_files(root, train, valid, test, settings=None):
    splits = {"path": train, "valid": valid, "test": test}
    paths = {f"data.{key}": str(write(rows, root / f"{key}.csv")) for key, rows in splits.items()}
    return make_project(root, None, paths | (settings or {}))


def checks(project):
    """Validate, and return the checks by name."""
    return {check["name"]: check for check in report(run_stages(project, "validate"), "validation")["checks"]}
