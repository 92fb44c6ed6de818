"""Each stage's time and memory as the rows grow, and training speed as the table grows."""

import shutil

import numpy as np

from benchmarks.harness import REFERENCE, criteo_like, hardware, parser, project, run, show
from ctrflow.layout import Examples, Field, Layout
from ctrflow.pipeline.runner import STAGES
from ctrflow.training.architecture import Architecture
from ctrflow.training.loop import Job, fit
from ctrflow.training.recipe import CPU_HAS_BFLOAT16, Recipe


def stages(work, rows):
    log = criteo_like(work, rows)
    folder = project(work / "scale", "--data", log, settings=REFERENCE)
    results = {stage: run("ctrflow", "stage", stage, cwd=folder) for stage in STAGES}
    results["score"] = run("ctrflow", "score", log, "-o", "scores.parquet", cwd=folder)
    for stage, result in results.items():
        show(f"{rows:,}", stage, f"{result.seconds:.1f}", f"{result.seconds / rows * 1e6:.2f}", f"{result.peak_mb:.0f}")
    disk = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    table = (folder / "build/weights/table.npy").stat().st_size
    print(
        f"{rows:,} rows: CSV {log.stat().st_size / 1e9:.1f} GB, project {disk / 1e9:.1f} GB, "
        f"table {table / 1e6:.0f} MB",
        flush=True,
    )
    shutil.rmtree(folder)


def random_job(table_rows, rows, fields=39):
    """Ids spread evenly over the table, which is the worst case for the caches."""
    size, rng = table_rows // fields, np.random.default_rng(0)
    layout = Layout(tuple(Field(str(i), "categorical", i * size, size) for i in range(fields)))
    ids = rng.integers(size, size=(rows, fields), dtype=np.int32) + np.arange(fields, dtype=np.int32) * size
    examples = Examples(
        ids, np.empty((rows, 0), np.float32), (ids[:, 0] % 4 == 0).astype(np.int8), np.ones(rows, np.float32)
    )
    return Job(layout, examples, examples[:2000])


def main():
    options = parser(__doc__)
    options.add_argument("--rows", type=int, nargs="*", default=[2_000_000, 20_000_000])
    options.add_argument("--tables", type=int, nargs="*", default=[615_000, 20_000_000])
    args = options.parse_args()
    print(hardware())
    show("rows", "stage", "seconds", "microseconds a row", "peak MB")
    for rows in args.rows:
        stages(args.work, rows)
    recipe = Recipe(precision="bfloat16" if CPU_HAS_BFLOAT16 else "float32")
    for table_rows in args.tables:
        state = fit(random_job(table_rows, 2_000_000), Architecture(batch_norm=True), recipe)[1]
        print(f"{table_rows=:,}: {state.rows_seen / state.seconds:,.0f} rows/s", flush=True)


if __name__ == "__main__":
    main()
