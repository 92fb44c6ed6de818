"""Thirty simulated days with warm starts, three broken files and a rollback.

The champion scores each ordinary day before it is added. A refusal, there or in training, ends the benchmark.
"""

import gzip
import json
import shutil

import polars as pl

from benchmarks.harness import parser, project, report, run, show
from ctrflow.config.loading import update_file
from ctrflow.data.simulator import simulate

WINDOW = 7
FAULTS = {12: "half-written file", 17: "column gone null", 22: "shuffled labels"}
ROLLBACK_DAY = 25
FULL_RETRAINING_DAYS = (15, 29)


def write_day(folder, day, rows, fault=None):
    frame = simulate(rows, day).drop("true_probability")
    changes = {"column gone null": {"site": None}, "shuffled labels": {"click": pl.col("click").shuffle(0)}}
    content = gzip.compress(frame.with_columns(**changes.get(fault, {})).write_csv().encode(), 1)
    if fault == "half-written file":
        content = content[: len(content) // 2]
    path = folder / f"day-{day:02}.csv.gz"
    path.write_bytes(content)
    return path


def champion(folder):
    return next(
        entry["version"]
        for entry in json.loads(run("ctrflow", "models", "--json", cwd=folder).output)
        if entry["champion"]
    )


def full_retraining(folder):
    copy = folder.with_name("replay-full")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(folder, copy)
    update_file(copy / "params.yaml", {("encode", "warm_start"): False})
    for stage in ("prepare", "encode", "train", "evaluate"):
        run("ctrflow", "stage", stage, cwd=copy)
    return f"{report(copy, 'metrics')['auc']:.4f} in {report(copy, 'train')['seconds']:.1f} s"


def main():
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=50_000, help="in a day")
    args = options.parse_args()
    shutil.rmtree(log := args.work / "replay-log", ignore_errors=True)
    log.mkdir(parents=True)
    for day in range(WINDOW):
        write_day(log, day, args.rows)
    settings = {"split.train_days": WINDOW, "split.test_days": 1, "encode.warm_start": True}
    folder = project(args.work / "replay", "--data", log, settings=settings)
    run("dvc", "repro", cwd=folder)
    show("day", "event", "champion", "test AUC", "training, s", "full retraining", "disk, MB")
    for day in range(WINDOW, 30):
        event = ""
        unseen = write_day(args.work, day, args.rows)
        run("ctrflow", "score", unseen, "-o", args.work / "replay-scores.parquet", cwd=folder)
        unseen.unlink()
        if fault := FAULTS.get(day):
            write_day(log, day, args.rows, fault)
            before = champion(folder)
            failed = run("dvc", "repro", cwd=folder, check=False)
            assert failed.code and champion(folder) == before, failed.output
            event = (
                f"{fault}: stopped in {json.loads((folder / '.ctrflow/outcome.json').read_text())['stage']}, "
                "then mended"
            )
        write_day(log, day, args.rows)
        run("dvc", "repro", cwd=folder)
        if day == ROLLBACK_DAY:
            run("ctrflow", "rollback", cwd=folder)
            restored = champion(folder)
            run("dvc", "repro", cwd=folder)
            assert champion(folder) == restored
            event = "rolled back, and a rerun left it so"
        disk = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
        full = full_retraining(folder) if day in FULL_RETRAINING_DAYS else ""
        show(
            day,
            event,
            champion(folder),
            f"{report(folder, 'metrics')['auc']:.4f}",
            f"{report(folder, 'train')['seconds']:.1f}",
            full,
            f"{disk:.1f}",
        )


if __name__ == "__main__":
    main()
