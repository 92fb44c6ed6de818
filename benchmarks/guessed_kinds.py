"""What the kinds that `init` guesses cost in AUC, against the right ones. Equal settings are not trained."""

import io
import shutil
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.accuracy import NUMERIC
from benchmarks.harness import hardware, parser, report, show
from ctrflow.config.project import Project
from ctrflow.config.rendering import params_text
from ctrflow.onboarding.first_settings import first_settings

NUMBERS = NUMERIC | {
    "ml1m": [],
    "ml1m_time": [],
    "kuairand": ["duration_ms", "follow_user_num", "fans_user_num", "register_days"],
    "upworthy": ["week"],
}
OUTCOMES = {"kuairand": ["long_view", "like"]}
IDS = pl.col("^C.*$")
# Criteo's ids as whole numbers, in the three ways that its copies have them.
RECODINGS = {
    "hashed": lambda name: pl.col(name).hash() % 10**6,
    "numbered": lambda name: pl.int_range(pl.len()).min().over(name).rank("dense"),
    "ranked": lambda name: pl.struct(rows=-pl.len().over(name).cast(int), value=name).rank("dense"),
}


def split_files(sets, name, work):
    """`criteo:hashed` is Criteo with its ids recoded."""
    name, _, recoding = name.partition(":")
    folder = next(folder / name for folder in sets if (folder / name).is_dir())
    files = {split: next(folder.glob(f"{split}.*")) for split in ("train", "valid", "test")}
    if not recoding:
        return files
    rows = pl.concat(pl.read_csv(files[split], infer_schema=False).with_columns(split=pl.lit(split)) for split in files)
    rows = rows.with_columns(RECODINGS[recoding](column).alias(column) for column in rows.select(IDS).columns)
    for split in files:
        files[split] = work / f"{name}-{recoding}-{split}.csv"
        rows.filter(split=split).drop("split").write_csv(files[split])
    return files


def auc(root, changes, seed):
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    settings, _ = first_settings(root, None, changes | {("train", "seed"): seed})
    (root / "params.yaml").write_text(params_text(settings, {}))
    with redirect_stdout(io.StringIO()):
        for stage in ("prepare", "validate", "encode", "train", "evaluate"):
            import_module(f"ctrflow.stages.{stage}").run(Project(root))
    return report(root, "metrics")["auc"]


def right_kinds(guessed, numbers):
    """The settings that mend the guess."""
    changes = {}
    for name, feature in guessed.features.items():
        right = "numeric" if name in numbers else "categorical"
        if feature.kind in ("numeric", "categorical") and feature.kind != right:
            changes["features", name, "kind"] = right
        elif getattr(feature, "also_id", False):
            changes["features", name, "also_id"] = False
    return changes


def main():
    options = parser(__doc__)
    options.add_argument("sets", type=Path, nargs="+", help="folders that real_sets.py and event_sets.py wrote")
    names = [name for name in NUMBERS if name != "implicit"] + [f"criteo:{recoding}" for recoding in RECODINGS]
    options.add_argument("--only", nargs="+", default=names)
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--search-trials", type=int, help="default: as train.search_trials has it")
    args = options.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    root = args.work / "guessed-kinds"
    print(hardware())
    show("set", "columns guessed otherwise", "AUC as guessed", "AUC with the right kinds")
    for name in args.only:
        files = split_files([folder.resolve() for folder in args.sets], name, args.work)
        given = {("data", "path" if split == "train" else split): str(path) for split, path in files.items()}
        given |= {("features", column, "kind"): "ignore" for column in OUTCOMES.get(name, [])}
        if args.search_trials:
            given["train", "search_trials"] = args.search_trials
        mended = right_kinds(first_settings(root, None, given)[0], NUMBERS[name.partition(":")[0]])
        if not mended:
            show(name, 0, "", "")
            continue
        means = (np.mean([auc(root, given | more, seed) for seed in range(args.seeds)]) for more in ({}, mended))
        show(name, len(mended), *(f"{mean:.4f}" for mean in means))


if __name__ == "__main__":
    main()
