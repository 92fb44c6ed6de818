"""Thirty simulated days with warm starts, three broken files and a rollback.

The champion scores each ordinary day before it is added. A refusal, there or in training, ends the benchmark, and so
does an alarm of decay, or a bad day that is promoted. Two backtests then replay the same days, with and without refit.
"""

import gzip
import json
import shutil
from statistics import mean, stdev

import polars as pl

from benchmarks.harness import parser, project, report, run, show
from ctrflow.config.loading import update_file
from ctrflow.data.simulator import simulate

WINDOW = 7
DAYS = 30
FAULTS = {12: "half-written file", 17: "column gone null", 22: "shuffled labels"}
ROLLBACK_DAY = 25
DECAYED = "has decayed"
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


def serve_day(folder, day, rows):
    """The champion's logloss on a day that it has not seen."""
    unseen = write_day(folder.parent, day, rows)
    run("ctrflow", "score", unseen, "-o", folder.parent / "replay-scores.parquet", cwd=folder)
    figures = json.loads(run("ctrflow", "evaluate", unseen, "--json", cwd=folder).output)
    unseen.unlink()
    return figures["logloss"]


def add_bad_day(folder, log, day, rows):
    write_day(log, day, rows, FAULTS[day])
    before = champion(folder)
    failed = run("dvc", "repro", cwd=folder, check=False)
    assert failed.code and champion(folder) == before, failed.output
    stage = json.loads((folder / ".ctrflow/outcome.json").read_text())["stage"]
    alarm = "alarm of decay, " if DECAYED in failed.output else ""
    return f"{FAULTS[day]}: {alarm}stopped in {stage}, then mended"


def add_day(folder, log, day, rows):
    """As the flow would, without the wait for Prefect."""
    write_day(log, day, rows)
    output = run("dvc", "repro", cwd=folder).output
    assert DECAYED not in output, output
    if report(folder, "promotion")["events"][-1]["outcome"] == "held":
        run("ctrflow", "refresh", cwd=folder)


def roll_back(folder):
    run("ctrflow", "rollback", cwd=folder)
    restored = champion(folder)
    run("dvc", "repro", cwd=folder)
    assert champion(folder) == restored
    return "rolled back, and a rerun left it so"


def replay(folder, log, rows, full):
    run("dvc", "repro", cwd=folder)
    show("day", "logloss as served", "event", "champion", "test AUC", "training, s", "full retraining", "disk, MB")
    for day in range(WINDOW, DAYS):
        loss = serve_day(folder, day, rows)
        event = add_bad_day(folder, log, day, rows) if day in FAULTS else ""
        add_day(folder, log, day, rows)
        if day == ROLLBACK_DAY:
            event = roll_back(folder)
        disk = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
        show(
            day,
            f"{loss:.4f}",
            event,
            champion(folder),
            f"{report(folder, 'metrics')['auc']:.4f}",
            f"{report(folder, 'train')['seconds']:.1f}",
            full_retraining(folder) if full and day in FULL_RETRAINING_DAYS else "",
            f"{disk:.1f}",
        )


def backtest(folder, refit):
    """Each day's logloss. The replay's own are no match for these, since it rolls back."""
    update_file(folder / "params.yaml", {("train", "refit"): refit})
    run("ctrflow", "backtest", "--days", DAYS - WINDOW, cwd=folder)
    return [day["metrics"]["logloss"] for day in report(folder, "backtest")["days"]]


def main():
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=50_000, help="in a day")
    options.add_argument("--full", action="store_true", help="also retrain from nothing on two days, to compare")
    args = options.parse_args()
    shutil.rmtree(log := args.work / "replay-log", ignore_errors=True)
    log.mkdir(parents=True)
    for day in range(WINDOW):
        write_day(log, day, args.rows)
    settings = {"split.train_days": WINDOW, "split.test_days": 1, "encode.warm_start": True}
    folder = project(args.work / "replay", "--data", log, settings=settings)
    replay(folder, log, args.rows, args.full)
    refitted = backtest(folder, refit=True)
    plain = backtest(folder, refit=False)
    gains = [without - with_refit for without, with_refit in zip(plain, refitted, strict=True)]
    show("next day's logloss, with refit", "without", "gain (95%)", "days better")
    show(
        f"{mean(refitted):.4f}",
        f"{mean(plain):.4f}",
        f"{mean(gains):.5f} ± {1.96 * stdev(gains) / len(gains) ** 0.5:.5f}",
        f"{sum(gain > 0 for gain in gains)} of {len(gains)}",
    )


if __name__ == "__main__":
    main()
