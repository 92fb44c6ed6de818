"""The Python API and the standalone file, beside the command, for a trained project and a CSV file."""

import argparse
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import ctrflow
from benchmarks.harness import run


def seconds(work, repeats=1):
    def once():
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return median(once() for _ in range(repeats))


def main():
    import onnxruntime  # After ctrflow, which turns its telemetry off.

    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("project", type=Path)
    options.add_argument("rows", type=Path)
    args = options.parse_args()
    scorer = ctrflow.load(args.project)
    text = dict.fromkeys(scorer.encoder.text_columns, pl.String)
    rows = pl.read_csv(args.rows, schema_overrides=text, infer_schema_length=None)[scorer.columns]
    record, encoded = rows.head(1).to_dicts(), scorer.encoder.encode(scorer.reader.conform(rows.head(1)))
    print(f"Bare onnxruntime, one row: {seconds(lambda: scorer.model.predict(*encoded), 500) * 1e3:.2f} ms")
    for name, row in {"dict": record, "Polars": rows.head(1), "pandas": rows.head(1).to_pandas()}.items():
        print(f"API, one row, {name}: {seconds(lambda row=row: scorer.score(row), 500) * 1e3:.2f} ms")
    print(f"API, {len(rows):,} rows: {len(rows) / seconds(lambda: scorer.score(rows)):,.0f} rows/s")
    with TemporaryDirectory() as folder:
        out, standalone = Path(folder, "out.parquet"), Path(folder, "model.onnx")
        command = run("ctrflow", "score", args.rows, "-o", out, "--model", args.project)
        print(f"Command: {len(rows) / command.seconds:,.0f} rows/s")
        run("ctrflow", "export", "--standalone", standalone, "--model", args.project)
        print(
            f"Standalone: {standalone.stat().st_size / 1e6:.1f} MB, "
            f"loads in {seconds(lambda: onnxruntime.InferenceSession(standalone)):.2f} s"
        )
        session, blocks, scores = onnxruntime.InferenceSession(standalone), [], []
        for block in rows.head(100_000).iter_slices(1000):
            blocks.append(
                {c.name: (c.fill_null("") if c.name in text else c.cast(pl.Float32)).to_numpy() for c in block}
            )
        taken = seconds(lambda: scores.extend(session.run(None, block)[0] for block in blocks))
        scores = np.concatenate(scores)
        gap = np.abs(scores - pl.read_parquet(out)["probability"].to_numpy()[: len(scores)]).max()
        print(f"Standalone: {len(scores) / taken:,.0f} rows/s, at most {gap:.1e} from the command's scores")


if __name__ == "__main__":
    main()
