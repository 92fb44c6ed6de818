"""Lake tables give exactly their live rows, at one snapshot."""

import json
import os
import struct
import zlib
from datetime import date

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, ManifestContent, ManifestWriterV2
from pyiceberg.utils.config import Config
from pyroaring import BitMap64

import ctrflow
from ctrflow.cli.main import app
from ctrflow.config.project import Project
from ctrflow.data.content import hash_of
from ctrflow.data.sources import list_files
from ctrflow.data.tables.parts import _open_once
from ctrflow.errors import DataError
from ctrflow.files import read_json, remove
from ctrflow.pipeline.pins import Pin
from tests.helpers import clicks, make_project, read, report, run_stages, shell, write


class Delta:
    def __init__(self, place, tmp_path, partition_by=None):
        self.place = str(place)
        self.partition_by = partition_by
        self.options = {"allow_http": "true"} if "://" in self.place else None

    def open(self):
        return DeltaTable(self.place, storage_options=self.options)

    def append(self, rows):
        write_deltalake(self.place, rows, mode="append", partition_by=self.partition_by, storage_options=self.options)

    def delete(self, condition):
        self.open().delete(condition)

    def compact(self):
        assert self.open().optimize.compact()["numFilesRemoved"]

    def version(self):
        return self.open().version()


class Iceberg:
    def __init__(self, place, tmp_path, partition_by=None):
        self.place = str(place)
        self.partition_by = partition_by
        self.uri = f"sqlite:///{tmp_path}/catalog.db"
        self.catalog = SqlCatalog("lake", uri=self.uri, **{"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"})
        self.catalog.create_namespace("ads")
        self.table = None

    def append(self, rows):
        rows = rows.to_arrow()
        if not self.table:
            self.table = self.catalog.create_table("ads.log", rows.schema, location=self.place)
            if self.partition_by:
                self.table.update_spec().add_identity(self.partition_by).commit()
        self.table.append(rows)

    def delete(self, condition):
        self.table.delete(condition)

    def compact(self):
        """pyiceberg has no compaction of its own. This too writes the same rows to fewer files, in another order."""
        rows = self.table.scan().to_arrow()
        self.table.overwrite(rows.take(np.arange(len(rows))[::-1]))

    def version(self):
        return self.table.current_snapshot().snapshot_id


both_formats = pytest.mark.parametrize("format", [Delta, Iceberg])


def numbered(start, end):
    numbers = pl.int_range(start, end, eager=True)
    return pl.DataFrame({"n": numbers, "side": (numbers % 3).replace_strict({0: "a/'b", 1: "c", 2: None})})


def live(path):
    rows = pl.concat(read(part, {"n": "number", "side": "text"}) for part in list_files(path))
    return rows.cast({"n": pl.Int64}).sort("n").rows()


@both_formats
@pytest.mark.parametrize(("where", "partition_by"), [("disk", None), ("disk", "side"), ("bucket", None)])
def test_a_table_gives_its_live_rows_at_each_version(format, where, partition_by, tmp_path, bucket):
    table = format(tmp_path / "log" if where == "disk" else f"{bucket.url}/log", tmp_path, partition_by)
    table.append(numbered(0, 10))
    first = table.version()
    pinned = list_files(table.place)
    table.append(numbered(10, 20))
    assert live(table.place) == numbered(0, 20).rows()
    hashes = list(map(hash_of, list_files(table.place)))
    table.compact()
    assert live(table.place) == numbered(0, 20).rows()
    assert list(map(hash_of, list_files(table.place))) == hashes
    table.delete("n < 4")
    assert live(table.place) == numbered(4, 20).rows()
    assert set(map(hash_of, list_files(table.place))).isdisjoint(hashes)
    assert live(f"{table.place}@{first}") == numbered(0, 10).rows()
    assert sum(len(read(part, {"n": "number"})) for part in pinned) == 10
    with pytest.raises(DataError, match="can't read version 99"):
        list_files(f"{table.place}@99")


@both_formats
def test_a_table_in_a_bucket_outlives_a_cut_connection(format, tmp_path, bucket):
    table = format(f"{bucket.url}/log", tmp_path)
    table.append(numbered(0, 10))
    faults = ["cut", "503 SlowDown"]
    bucket.server.fault = lambda method, path: (
        method == "GET" and path.endswith(".parquet") and faults and faults.pop(0)
    )
    assert live(table.place) == numbered(0, 10).rows() and not faults


@pytest.mark.parametrize("values", [[True, False, None], ["", "é%", None], [date(2024, 1, 31), None], [0.1, 2.0]])
def test_delta_partitions_of_any_type_lose_no_row(tmp_path, values):
    rows = pa.table({"Odd name": values, "n": range(len(values))})
    write_deltalake(tmp_path, rows, partition_by=["Odd name"])
    assert sorted(n for part in list_files(tmp_path) for n in read(part, {"n": "number"})["n"]) == [*range(len(values))]


def delete_by_vector(table, positions):
    """As Spark does, and deltalake does not: the file stays, and the log names the rows of it that are gone."""
    logs = sorted((table / "_delta_log").glob("*.json"))
    actions = [json.loads(line) for line in logs[-1].read_text().splitlines()]
    add = next(action["add"] for action in actions if "add" in action)
    bitmap = struct.pack("<I", 1681511377) + BitMap64(positions).serialize()
    file = table / f"vector-{len(logs)}.bin"
    file.write_bytes(b"\x01" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(positions)}
    commit = [{"remove": add | {"deletionTimestamp": 1}}, {"add": add | {"deletionVector": vector}}]
    logs[-1].with_name(f"{len(logs):020}.json").write_text("\n".join(map(json.dumps, commit)))


def test_deletion_vectors_are_applied(tmp_path):
    write_deltalake(tmp_path, numbered(0, 10), configuration={"delta.enableDeletionVectors": "true"})
    stamp = list_files(tmp_path)[0].stamp
    delete_by_vector(tmp_path, [0, 1, 2])
    assert live(tmp_path) == numbered(3, 10).rows()
    assert list_files(tmp_path)[0].stamp != stamp


def delete_by_position(table, positions, monkeypatch, content=DataFileContent.POSITION_DELETES):
    """As Spark and Flink do, and pyiceberg does not: a second file names the rows that are gone."""
    target = next(iter(table.scan().plan_files())).file
    path = f"{table.location()}/data/deletes-{content}.parquet"
    pl.DataFrame({"file_path": target.file_path, "pos": positions}).write_parquet(path)
    deletes = DataFile.from_args(
        content=content,
        file_path=path,
        file_format=target.file_format,
        partition=target.partition,
        record_count=len(positions),
        file_size_in_bytes=os.path.getsize(path),
    )
    monkeypatch.setattr(ManifestWriterV2, "content", lambda self: ManifestContent.DELETES)
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(deletes)


def test_position_deletes_are_applied_and_equality_deletes_refused(tmp_path, monkeypatch):
    table = Iceberg(tmp_path / "log", tmp_path)
    table.append(numbered(0, 10))
    stamp = list_files(table.place)[0].stamp
    delete_by_position(table.table, [0, 1, 2], monkeypatch)
    assert live(table.place) == numbered(3, 10).rows()
    assert list_files(table.place)[0].stamp != stamp
    delete_by_position(table.table, [3], monkeypatch, DataFileContent.EQUALITY_DELETES)
    with pytest.raises(DataError, match="equality deletes"):
        list_files(table.place)


def test_an_iceberg_table_is_found_in_its_catalog_or_by_a_metadata_file(tmp_path, monkeypatch):
    table = Iceberg(tmp_path / "log", tmp_path)
    table.append(numbered(0, 5))
    older = table.table.metadata_location
    table.append(numbered(5, 9))
    assert live(older) == numbered(0, 5).rows()
    # A commit that lost a race leaves a metadata file with the winner's number.
    newest = max((tmp_path / "log/metadata").glob("*.metadata.json"))
    newest.with_name(f"{newest.name[:5]}-0000.metadata.json").write_text("{}")
    with pytest.raises(DataError, match="only its catalog knows"):
        list_files(table.place)
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", table.uri)
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG", Config())  # pyiceberg reads its variables on import.
    assert live("iceberg://lake/ads.log") == numbered(0, 9).rows()


@pytest.mark.parametrize(
    ("format", "sign"),
    [
        ("Apache Hudi", ".hoodie/hoodie.properties"),
        ("Apache Paimon", "snapshot/snapshot-1"),
        ("Lance", "_versions/1.manifest"),
        ("Hive ACID", "day=1/delta_0000001_0000001_0000/bucket_00000"),
    ],
)
def test_a_table_of_another_format_is_refused_by_name(tmp_path, bucket, format, sign):
    for name in (f"lake/log/{sign}", "lake/log/day=1/a.parquet"):
        bucket.put(name, b"x")
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    for top in (tmp_path, bucket.url):
        for pattern in ("lake", "lake/log", "lake/log/day=1", "lake/log/*/*"):
            with pytest.raises(DataError, match=f"a table of {format}, which ctrflow can't read"):
                list_files(f"{top}/{pattern}")


@both_formats
def test_a_table_is_never_read_as_a_heap_of_files(format, tmp_path):
    table = format(tmp_path / "lake/log", tmp_path, "side")
    table.append(numbered(0, 9))
    table.delete("n < 3")
    write(numbered(9, 12), tmp_path / "lake/more.csv")
    assert live(tmp_path / "lake") == live(tmp_path / "lake/*") == numbered(3, 12).rows()
    for inside in (tmp_path / "lake/log/**/*.parquet", next((tmp_path / "lake").rglob("side=c"))):
        with pytest.raises(DataError, match="Give the table's own folder"):
            list_files(inside)


def test_a_pin_does_not_hold_for_a_table_that_was_made_again(tmp_path):
    write_deltalake(tmp_path / "log", numbered(0, 5))
    (part,) = list_files(tmp_path / "log")
    pin = Pin(part, hash_of(part))
    assert pin.still_holds(Project(tmp_path))
    remove(tmp_path / "log")
    write_deltalake(tmp_path / "log", numbered(5, 10))
    _open_once.cache_clear()  # As in a later run.
    assert not pin.still_holds(Project(tmp_path))


def commit(root):
    shell(root, "git", "add", "params.yaml")
    shell(root, "git", "-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-qam", "A day")


@both_formats
def test_a_project_pins_its_snapshot_and_an_older_commit_reads_it_again(format, tmp_path):
    table = format(tmp_path / "log", tmp_path)
    rows = clicks(4000)
    table.append(rows[:2000])
    table.append(rows[2000:])
    project = make_project(tmp_path / "project", None, {"data.path": table.place, "train.max_epochs": 2})
    shell(project.root, "git", "init", "-qb", "main")
    run_stages(project)
    scorer = ctrflow.load(project.root)
    assert scorer.bundle.manifest.lineage.versions == {"log": str(table.version())}
    first_inputs = read_json(project.inputs)
    commit(project.root)

    out = tmp_path / "scores.csv"
    app.main(["score", table.place, "-o", str(out), "--model", str(project.root)], standalone_mode=False)
    np.testing.assert_allclose(pl.read_csv(out)["probability"].sort(), np.sort(scorer.score(rows)), atol=1e-6)

    # This file is all that the later stages depend on, so DVC reruns none of them.
    table.compact()
    assert read_json(run_stages(project, "prepare").inputs) == first_inputs

    table.append(clicks(1000, seed=1))
    assert report(run_stages(project, "validate"), "validation")["rows"] == 5000
    commit(project.root)
    shell(project.root, "git", "checkout", "-q", "--detach")
    table.append(clicks(500, seed=2))
    assert report(run_stages(project, "validate"), "validation")["rows"] == 5500
    shell(project.root, "git", "checkout", "-qf", "HEAD~")
    remove(project.state)
    assert report(run_stages(project, "validate"), "validation")["rows"] == 4000
    assert read_json(project.inputs) == first_inputs
