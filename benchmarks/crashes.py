"""Kill the pipeline at random moments. The champion must always score as it did, and the run must go on."""

import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

import ctrflow
from benchmarks.harness import OPEN_GATE, parser, project, run
from ctrflow.config.loading import update_file
from ctrflow.config.project import Project
from ctrflow.data.simulator import simulate
from ctrflow.orchestration.pipeline import exclusive_run
from ctrflow.pipeline.runner import STAGES
from ctrflow.registry.store import Registry

SETTINGS = {
    "simulator.rows": 8000,
    "model.hidden": [16],
    "train.max_epochs": 3,
    "train.search_trials": 1,
    "train.checkpoint_seconds": 0,
}
SETTINGS |= OPEN_GATE | {f"promote.{name}_margin": 0.5 for name in ("auc", "logloss", "calibration")}


def main():
    options = parser(__doc__)
    options.add_argument("--kills", type=int, default=100)
    options.add_argument("--fills", type=int, default=0, help="runs on a full disk; --work must be a small file system")
    args = options.parse_args()
    if args.fills and shutil.disk_usage(args.work).total > 1e9:
        options.error("--fills would fill a real disk. Give --work a file system of under 1 GB, such as a tmpfs.")
    folder, rng, rows = project(args.work / "crashes", settings=SETTINGS), random.Random(0), simulate(100)
    longest = run("dvc", "repro", cwd=folder).seconds * 0.5
    scores, kills, finished = {}, Counter(), 0

    def check_champion():
        version, now = Registry(folder / "models/registry").champion, ctrflow.load(folder).score(rows)
        assert np.array_equal(scores.setdefault(version, now), now), f"version {version} changed"

    update_file(folder / "params.yaml", {("simulator", "seed"): 1})
    while kills.total() < args.kills:
        check_champion()
        # As in the flow, which first mends what DVC was writing when it died.
        with exclusive_run(Project(folder)), (log := folder / "run.log").open("w") as output:
            dvc = subprocess.Popen(["dvc", "repro"], cwd=folder, stdout=output, stderr=output, start_new_session=True)
            with suppress(subprocess.TimeoutExpired):
                dvc.wait(rng.uniform(0, longest))
            if dvc.poll() is None:
                os.killpg(dvc.pid, signal.SIGKILL)
        if dvc.wait() == -signal.SIGKILL:
            kills[log.read_text().rpartition("Running stage '")[2].partition("'")[0] or "DVC's start"] += 1
            time.sleep(0.1)
        else:
            assert dvc.returncode == 0, log.read_text()
            finished += 1
            update_file(folder / "params.yaml", {("simulator", "seed"): finished + 1})
    for fill in range(args.fills):
        update_file(folder / "params.yaml", {("simulator", "seed"): 1000 + fill})
        if stages_before := fill % len(STAGES):
            run("dvc", "repro", STAGES[stages_before - 1], cwd=folder)
        with (filler := args.work / "filler").open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(folder).free - rng.choice([0, 8000, 60_000]))
        failed = run("dvc", "repro", "--single-item", STAGES[stages_before], cwd=folder, check=False)
        check_champion()
        filler.unlink()
        run("ctrflow", "run", cwd=folder)
        errors = [line for line in failed.output.splitlines() if line.lower().startswith(("error", "traceback"))]
        print(f"Full in {STAGES[stages_before]}: {errors[:1]}; the next run completed", flush=True)
    update_file(folder / "params.yaml", {("simulator", "seed"): 2000})
    with ThreadPoolExecutor() as pool:
        outputs = [result.output for result in pool.map(lambda _: run("ctrflow", "run", cwd=folder), range(2))]
    print("Two runs at once both completed; trainings:", "".join(outputs).count("Running stage 'train'"))
    check_champion()
    print(
        f"{args.kills} kills, {finished + 1} runs completed, {len(scores)} champions; last stage begun: {dict(kills)}"
    )


if __name__ == "__main__":
    main()
