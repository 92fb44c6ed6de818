"""Store a small project as the installed release writes it: python -m tests.released.make_project OUT.tar.xz

Run it once for each release, with that release installed. The archive is never written again.
"""

import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from tests.helpers import clicks, shell, write

SETTINGS = {
    "data.side_tables": "[{path: data/ads.csv, key: ad}]",
    "features.user.hash_buckets": 300,
    "features.site_device": "{kind: cross, columns: [site, device]}",
    "features.history.share": "ad",
    "split.train_days": 3,
    "split.test_days": 1,
    "encode.warm_start": "true",
    "model.embedding_dim": 4,
    "model.hidden": [16, 8],
    "train.max_epochs": 3,
    "promote.auc_margin": 0.03,
    "promote.logloss_margin": 0.05,
    "promote.calibration_margin": 0.2,
}
# These belong to one machine, or are written again by the next run.
LEFT_OUT = (".git", ".ctrflow", ".dvc/tmp", ".dvc/cache/runs", "reports/index.html")


def day_of_log(day, rows=4000):
    """Simulated rows with a list of earlier ads. The ad's category is in the side table."""
    frame = clicks(rows, day).drop("ad_category", "browser", "latency_ms")
    rng = np.random.default_rng(day)
    histories = ["|".join(f"ad{ad}" for ad in rng.integers(30, size=rng.integers(4))) for _ in range(rows)]
    return frame.with_columns(history=pl.Series(histories))


def build(root):
    write(clicks(20_000).select("ad", "ad_category").unique("ad").sort("ad"), root / "data/ads.csv")
    for day in range(4):
        write(day_of_log(day), root / f"data/log/day{day}.csv")
    options = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    shell(root, "ctrflow", "init", ".", "--data", "data/log", *options)
    shell(root, "dvc", "repro")
    write(day_of_log(4), root / "data/log/day4.csv")
    shell(root, "dvc", "repro")
    write(day_of_log(5, 300).drop("click"), root / "expected/rows.csv")
    for version in (1, 2):
        bundle = f"models/registry/v{version:04}/bundle"
        shell(root, "ctrflow", "score", "expected/rows.csv", "-o", f"expected/v{version}.csv", "--model", bundle)


def _portable(entry):
    if entry.name.removeprefix("./") in LEFT_OUT:
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, tarfile.open(sys.argv[1], "w:xz") as archive:
        build(Path(folder))
        archive.add(folder, ".", filter=_portable)
