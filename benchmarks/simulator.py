"""How much of the gap between the average click rate and the true probabilities each model closes."""

import numpy as np

from benchmarks.harness import parser, project, report, run, show
from ctrflow.data.simulator import simulate
from ctrflow.evaluation.metrics import measure


def main():
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=2_000_000)
    options.add_argument("--seeds", type=int, default=2)
    args = options.parse_args()
    days = 10
    settings = {"simulator.rows": args.rows, "simulator.days": days, "split.test_days": 1}
    folder = project(args.work / "simulator", settings=settings)
    run("ctrflow", "compare", "--models", "fm", "--seeds", args.seeds, cwd=folder)
    test = simulate(args.rows // days, days - 1)
    truth = measure(test["click"].to_numpy(), test["true_probability"].to_numpy(), np.ones(len(test)))
    show("model", "AUC", "logloss", "gap closed", "logloss minus DeepFM's, 95%")
    show("true probabilities", f"{truth['auc']:.4f}", f"{truth['logloss']:.4f}", "100%", "")
    for name, row in report(folder, "compare").items():
        closed = (truth["baseline_logloss"] - row["logloss"]) / (truth["baseline_logloss"] - truth["logloss"])
        show(
            name,
            f"{row['auc']:.4f}",
            f"{row['logloss']:.4f}",
            f"{closed:.1%}",
            "{low:+.4f} to {high:+.4f}".format(**row["logloss_difference"]),
        )


if __name__ == "__main__":
    main()
