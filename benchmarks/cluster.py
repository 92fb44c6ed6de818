"""The Ray engine on two loopback nodes, beside the local one: bytes, AUC, scores and traffic."""

from contextlib import contextmanager

import polars as pl

from benchmarks.harness import REFERENCE, own_split, parser, project, reference_files, report, run, show
from ctrflow.cluster import starting_locally
from ctrflow.data.simulator import simulate


@contextmanager
def two_nodes():
    node = {"num_cpus": 1, "object_store_memory": 300_000_000}
    with starting_locally():
        from ray.cluster_utils import Cluster

        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        yield cluster.address
    finally:
        cluster.shutdown()


def uneven_files(work, settings):
    rows, folder = simulate(101).drop("true_probability").with_columns(click=pl.int_range(101) % 2), work / "uneven"
    folder.mkdir(exist_ok=True)
    for number, part in enumerate([rows[:70], rows[70:100], rows[100:]]):
        part.write_csv(folder / f"{number}.csv")
    small = {"split.valid": 0.3, "split.test": 0.3, "validate.min_rows": 100, "train.max_epochs": 2}
    root = project(work / "uneven-project", "--data", folder, settings=small | settings)
    run("dvc", "repro", "evaluate", cwd=root)
    return f"{report(root, 'metrics')['rows']} of {report(root, 'encode')['rows']['test']}"


def main():
    work = parser(__doc__).parse_args().work
    files = reference_files(work)
    show("engine", "table rows", "dvc repro, s", "training rows/s", "test AUC", "bytes a worker sends in a step")

    def repro(name, settings, *targets):
        folder = project(work / name, *own_split(*files), settings=REFERENCE | settings)
        seconds, train = run("dvc", "repro", *targets, cwd=folder).seconds, report(folder, "train")
        figures = f"{seconds:.0f}", f"{train['rows_per_second']:,.0f}", f"{report(folder, 'metrics')['auc']:.4f}"
        show(name, f"{report(folder, 'encode')['table_rows']:,}", *figures, f"{train['bytes_sent_per_step']:,}")
        return folder

    local = repro("local", {})
    with two_nodes() as address:
        on_ray = {"engine": "ray", "ray.address": address}
        folder = repro("ray", on_ray)
        for engine in ("local", "ray"):
            run("ctrflow", "score", *files[1:], "-o", f"{engine}.parquet", "--engine", engine, cwd=folder)
        files = files[1], files[1], files[2]
        repro("ray-large-table", on_ray | {"features.C3.hash_buckets": 10_000_000}, "evaluate")
        print("101 rows in 3 files, test rows measured of those split off:", uneven_files(work, on_ray))
    encoders = [
        [(root / "build/encoded" / name).read_bytes() for name in ("encoder.json", "vocabulary.arrow")]
        for root in (local, folder)
    ]
    print("Same encoder bytes:", encoders[0] == encoders[1])
    print("Same scores:", pl.read_parquet(folder / "local.parquet").equals(pl.read_parquet(folder / "ray.parquet")))


if __name__ == "__main__":
    main()
