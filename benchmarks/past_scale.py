"""Six rates and a history on a long simulated log: the time to compute them, beside an epoch of training."""

import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import OPEN_GATE, hardware, parser, project, report, run, show
from ctrflow.config.project import Project
from ctrflow.data.simulator import simulate
from ctrflow.features.encoder import past_definitions
from ctrflow.features.fitting import planned_features
from ctrflow.pipeline.past import compute_past
from ctrflow.pipeline.run_inputs import RunInputs

KEYS = [["user"], ["ad"], ["site"], ["user", "ad_category"], ["user", "site"], ["ad", "device"]]
FEATURES = {f"features.{'_'.join(key)}_rate": {"kind": "rate", "by": key} for key in KEYS}
FEATURES["features.history"] = {"kind": "history", "by": ["user"], "of": "ad"}


def write_day(log, day, rows):
    simulate(rows, day).drop("true_probability").write_parquet(log / f"day-{day:03}.parquet")


def compute_only():
    """Run in a process of its own, so that its memory is measured alone."""
    here = Project.find()
    with TemporaryDirectory() as out:
        started = time.perf_counter()
        compute_past(RunInputs(here), past_definitions(planned_features(here.settings)), Path(out))
        print(time.perf_counter() - started, sum(path.stat().st_size for path in Path(out).iterdir()) / 1e6)


def timed_past(folder, title):
    for stage in ("prepare", "validate"):
        run("ctrflow", "stage", stage, cwd=folder)
    code = f"import sys; sys.path.append({str(Path.cwd())!r}); import benchmarks.past_scale as b; b.compute_only()"
    result = run(sys.executable, "-c", code, cwd=folder)
    seconds, tables = map(float, result.output.split()[-2:])
    show(title, f"{seconds:.1f}", f"{result.peak_mb:.0f}, with tables of {tables:.0f}")


def main():
    options = parser(__doc__)
    options.add_argument("--days", type=int, default=20)
    options.add_argument("--rows", type=int, default=1_000_000, help="in a day")
    args = options.parse_args()
    log = args.work / "past-log"
    shutil.rmtree(log, ignore_errors=True)
    log.mkdir(parents=True)
    for day in range(args.days):
        write_day(log, day, args.rows)
    settings = FEATURES | OPEN_GATE | {"train.max_epochs": 1, "train.refit": False}
    folder = project(args.work / "past", "--data", log, settings=settings)
    print(hardware())
    show("work", "seconds", "peak MB")
    timed_past(folder, "rates and history, all days")
    encoded = run("ctrflow", "stage", "encode", cwd=folder)
    show("the rest of encode", f"{encoded.seconds:.1f}", f"{encoded.peak_mb:.0f}")
    trained = run("ctrflow", "stage", "train", cwd=folder)
    show("an epoch of training", f"{report(folder, 'train')['seconds']:.1f}", f"{trained.peak_mb:.0f}")
    write_day(log, args.days, args.rows)
    timed_past(folder, "rates and history, a further day")


if __name__ == "__main__":
    main()
