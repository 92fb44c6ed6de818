"""`ctrflow compare` with default settings on MovieLens-1M, as recent CTR papers cut it, over several shuffles.

Ratings of 3 are dropped, 4 and 5 are clicks, and seven fields are split 80/10/10 at random.
"""

from pathlib import Path

import numpy as np

from benchmarks.harness import hardware, own_split, parser, project, report, run, show

# On one other shuffle, which is worth about 0.001. From the FCN paper, and for QNN from its authors' logs.
PUBLISHED_AUC = {"deepfm": 0.9051, "dcn_v2": 0.9056, "final_net": 0.9053, "qnn": 0.9088}


def main():
    options = parser(__doc__)
    options.add_argument("shuffles", nargs="+", type=Path, help="folders of train, valid and test.parquet")
    options.add_argument("--models", default=",".join(PUBLISHED_AUC))
    options.add_argument("--seeds", type=int, default=1, help="runs of each model on each shuffle")
    args = options.parse_args()
    tables = []
    for number, shuffle in enumerate(args.shuffles):
        files = [shuffle.resolve() / f"{split}.parquet" for split in ("train", "valid", "test")]
        folder = project(args.work / f"ml1m-{number}", *own_split(*files))
        run("ctrflow", "compare", "--models", args.models, "--seeds", args.seeds, cwd=folder)
        tables.append(report(folder, "compare"))

    def mean(name, figure):
        return np.mean([table[name][figure] for table in tables])

    print(f"{hardware()}; means of {len(tables)} shuffles")
    show("model", "AUC", "by shuffle", "minus DeepFM's", "logloss", "training, s", "published AUC")
    for name in tables[0]:
        show(
            name,
            f"{mean(name, 'auc'):.4f}",
            ", ".join(f"{table[name]['auc']:.4f}" for table in tables),
            f"{mean(name, 'auc') - mean('deepfm', 'auc'):+.4f}",
            f"{mean(name, 'logloss'):.4f}",
            f"{mean(name, 'seconds'):.0f}",
            PUBLISHED_AUC.get(name, ""),
        )


if __name__ == "__main__":
    main()
