"""One user and some candidates through `Scorer.score`, with serving.py's model: a time, a history and two side tables.

With --release, an earlier release trains and scores the same. It has no `context`, so its rows each carry the user.
"""

import inspect
import os
import sys
import time
from itertools import cycle
from pathlib import Path

import numpy as np

import ctrflow
from benchmarks.harness import hardware, parser, run, show
from benchmarks.serving_model import SIZES, make_requests, train, write_data


def milliseconds(scorer, requests, seconds):
    """-> p50 and p99"""
    if "context" in inspect.signature(scorer.score).parameters:
        calls = [(request["rows"], {"context": request["context"]}) for request in requests]
    else:
        calls = [([request["context"] | row for row in request["rows"]], {}) for request in requests]
    taken = []
    for rows, options in cycle(calls):
        started = time.perf_counter()
        scorer.score(rows, **options)
        taken.append(time.perf_counter() - started)
        if len(taken) > 5 and sum(taken[1:]) > seconds:
            return np.percentile(taken[1:], [50, 99]) * 1e3
    raise ValueError("There are no requests.")


def main():
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=300_000, help="to train on")
    options.add_argument("--seconds", type=float, default=2, help="of each timing")
    options.add_argument("--release", type=Path, help="the src folder of an earlier release's checkout")
    options.add_argument("--name", default="ctrflow", help="of this code, in the table")
    args = options.parse_args()
    work = args.work / f"candidates-{args.rows}-{args.name}"
    log = write_data(work / "data", args.rows)
    if not (work / "project/models/registry").exists():
        train(work / "project", work / "data")
    scorer = ctrflow.load(work / "project")
    if args.name == options.get_default("name"):
        print(hardware())
        show("In process", "Candidates", "p50, ms", "p99, ms")
    for size in SIZES:
        p50, p99 = milliseconds(scorer, make_requests(log, size), args.seconds)
        show(args.name, f"{size:,}", f"{p50:.2f}", f"{p99:.2f}")
    if args.release:
        os.environ["PYTHONPATH"] = str(args.release.resolve())
        same = "--work", args.work, "--rows", args.rows, "--seconds", args.seconds
        print(run(sys.executable, "-m", "benchmarks.candidates", *same, "--name", "release").output, end="")


if __name__ == "__main__":
    main()
