"""Listing, reading and writing in a bucket, also when the store fails."""

import gzip
import io
import pickle
import shutil

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctrflow
from ctrflow.bundle.in_bucket import copy_bundle
from ctrflow.bundle.manifest import MANIFEST, Bundle, seal
from ctrflow.bundle.pointer import resolve
from ctrflow.cli.main import app
from ctrflow.config.loading import check_settings
from ctrflow.data.sources import fetched_ahead, list_files
from ctrflow.errors import CtrflowError, DataError, UsageError
from ctrflow.serving import following
from ctrflow.serving.options import ServerOptions
from ctrflow.storage import ranges
from ctrflow.storage.location import locate
from tests.helpers import clicks, read, write
from tests.storage.server import KEY_ID


def run(*words):
    app.main(list(map(str, words)), standalone_mode=False)


def scores_in(bucket, key):
    return pl.read_csv(bucket.get(key))["probability"].to_numpy()


@pytest.fixture
def small_ranges(monkeypatch):
    monkeypatch.setattr(ranges, "IN_ORDER_BYTES", 40_000)
    monkeypatch.setattr(ranges, "SCATTERED_BYTES", 10_000)


def test_a_path_lists_the_same_files_in_a_bucket_as_on_a_disk(bucket, tmp_path):
    names = ["log/a.csv", "log/a b+#é.csv", "log/day=1/b.csv", "log/day=2/c.parquet", "log-old/d.csv", "log/_SUCCESS"]
    for name in [*names, "log/_temporary/0/e.csv", "log/.a.csv.crc"]:
        bucket.put(name, b"x")
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    bucket.put("log/day=1/", b"")
    assert len(list_files(f"{bucket.url}/log")) == 4
    for pattern in [
        "log",
        "log/",
        "log/a.csv",
        "log/*.csv",
        "log/day=*",
        "log/*/*",
        "log/**/*.csv",
        "lo?",
        "l*/[ad].csv",
    ]:
        here = [str(path.relative_to(tmp_path)) for path in list_files(pattern, tmp_path)]
        assert [url.key for url in list_files(f"{bucket.url}/{pattern}")] == here, pattern
    for absent in (f"{bucket.url}/lo", f"{bucket.url}/log/*.tsv", f"{bucket.url}x/log"):
        with pytest.raises(DataError, match="no data file is there"):
            list_files(absent)


def test_a_prefix_of_2500_objects_is_listed_whole_and_in_order(bucket):
    for number in range(2500):
        bucket.put(f"log/{number:04}.csv", b"n\n%d\n" % number)
    files = list_files(f"{bucket.url}/log")
    assert [file.name for file in files] == [f"{number:04}.csv" for number in range(2500)]
    some = files[49::50]
    with bucket.fetches() as fetched:
        assert [read(file, {"n": "number"}).item() for file in fetched_ahead(some)] == list(range(49, 2500, 50))
    assert sorted(fetched) == [file.key for file in some]


@given(st.binary(max_size=200), st.lists(st.tuples(st.none() | st.integers(0, 220), st.integers(0, 90)), max_size=12))
def test_an_object_reads_as_a_file_does(content, steps):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"IN_ORDER_BYTES": 32, "SCATTERED_BYTES": 7, "SCATTERED_RANGES": 3}.items():
            patch.setattr(ranges, name, value)
        remote = io.BufferedReader(ranges.RangeReader(lambda start, end: content[start:end], len(content)), 5)
        local = io.BytesIO(content)
        for position, size in steps:
            if position is not None:
                assert remote.seek(position) == local.seek(position)
            assert remote.read(size) == local.read(size)


@pytest.mark.parametrize("key", ["new.csv", "new.parquet", "new.csv.gz"])
def test_scores_outlive_cut_connections_and_throttling(bucket, trained, scorer, small_ranges, key):
    rows = clicks(2500, seed=3)
    url = bucket.put(key, gzip.compress(rows.write_csv().encode()) if key.endswith(".gz") else rows)
    faults = {"GET": ["cut", "503 SlowDown", "cut"], "PUT": ["500 InternalError"]}

    def fault(method, path):
        return faults[method].pop(0) if faults.get(method) and "." in path else None

    bucket.server.fault = fault
    run("score", url, "-o", f"{bucket.url}/out.csv", "--model", trained.root)
    assert faults == {"GET": [], "PUT": []}
    np.testing.assert_allclose(scores_in(bucket, "out.csv"), scorer.score(rows), atol=1e-6)


def test_an_object_that_is_replaced_in_mid_read_is_refused_and_nothing_is_written(bucket, trained, small_ranges):
    rows = clicks(2500)
    url = bucket.put("new.csv", rows)
    bucket.put("out.csv", b"probability\n0.5\n")
    fetches = []

    def replace_it(method, path):
        if method == "GET" and path.endswith("new.csv"):
            fetches.append(path)
            if len(fetches) == 3:
                bucket.put("new.csv", rows.reverse())

    bucket.server.fault = replace_it
    with pytest.raises(CtrflowError, match=r"new\.csv: the object changed while it was being read"):
        run("score", url, "-o", f"{bucket.url}/out.csv", "--model", trained.root)
    assert bucket.get("out.csv") == b"probability\n0.5\n"


def test_no_output_destroys_data_in_a_bucket(bucket, trained):
    new = bucket.put("new.csv", clicks(20))
    log = bucket.put("log/a.parquet", clicks(20))
    run("export", "--bundle", f"{bucket.url}/live", "--model", trained.root)
    before = {key: bucket.get(key) for key in bucket.names()}
    for message, words in {
        "is also an input": ["score", new, "-o", new.replace("s3:", "s3a:")],
        "holds data": ["score", new, "-o", log],
        "inside the bundle": ["score", new, "-o", f"{bucket.url}/live/out.csv"],
        "holds other files": ["export", "--bundle", f"{bucket.url}/log"],
        "not a file of embeddings": ["export", "--embeddings", log],
    }.items():
        with pytest.raises(UsageError, match=message):
            run(*words, "--model", trained.root)
    assert {key: bucket.get(key) for key in bucket.names()} == before


def test_rank_evaluate_and_export_take_urls(bucket, trained, scorer, tmp_path, capsys):
    rows = clicks(300, seed=2)
    model = f"{bucket.url}/live"
    vectors = f"{bucket.url}/vectors.parquet"
    run("export", "--model", trained.root, "--bundle", model, "--embeddings", vectors)
    assert "vector" in pl.read_parquet(bucket.get("vectors.parquet")).columns
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ctrflow.load(model))).score(rows), scorer.score(rows))

    capsys.readouterr()
    run("evaluate", bucket.put("day.csv", rows), "--model", model, "--json")
    run("evaluate", write(rows, tmp_path / "day.csv"), "--model", model, "--json")
    remote, local = capsys.readouterr().out.split("}\n{")
    assert '"auc"' in remote and remote + "}\n" == "{" + local

    users = bucket.put("users.csv", rows.drop("ad").head(3))
    items = bucket.put("items.csv", rows.select("ad").unique(maintain_order=True))
    run("rank", "--users", users, "--items", items, "--top", 4, "-o", f"{bucket.url}/top.csv", "--model", model)
    assert pl.read_csv(bucket.get("top.csv"))["rank"].to_list() == [1, 2, 3, 4] * 3


def small_bundle(folder, text):
    folder.mkdir()
    for name in ("first", "second", f"only-{text}"):
        (folder / name).write_text(name + text)
    seal(folder, {})
    return Bundle.open(folder)


def test_an_export_that_is_cut_short_anywhere_leaves_the_old_bundle_or_the_new(bucket, tmp_path):
    old, new = small_bundle(tmp_path / "old", "a"), small_bundle(tmp_path / "new", "b")
    url = locate(f"{bucket.url}/live")
    seen = []
    for allowed in range(12):
        copy_bundle(old, url)
        writes = iter(range(99))
        bucket.server.fault = lambda method, path: (
            "403 AccessDenied" if method not in ("GET", "HEAD") and next(writes) >= allowed else None  # noqa: B023
        )
        with pytest.raises(CtrflowError, match="AccessDenied"):
            copy_bundle(new, url)
        bucket.server.fault = None
        folder = resolve(url)
        seen.append(Bundle.open(folder).id)
        shutil.rmtree(folder)
    assert seen == [old.id] * 5 + [new.id] * 7
    copy_bundle(new, url)
    assert bucket.names() == [f"live/{name}" for name in sorted([MANIFEST, *new.files])]
    bucket.put("live/first", b"altered")
    with pytest.raises(UsageError, match=f"{url} is not a usable bundle: first was altered"):
        resolve(url)


def test_a_server_follows_a_bundle_in_a_bucket(bucket, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "BUCKET_SECONDS", 0)
    url = locate(f"{bucket.url}/live")
    first = Bundle.open(trained.candidate)
    copy_bundle(first, url)
    options = dict.fromkeys(ServerOptions.__dataclass_fields__) | {"model": url}
    follower = following.Follower(ServerOptions(**options), tmp_path)
    with bucket.fetches() as fetched:
        follower.poll()
    assert (follower.current.bundle, fetched) == (first.id, [f"live/{MANIFEST}"])

    folder = shutil.copytree(trained.candidate, tmp_path / "second")
    seal(folder, {key: value for key, value in first.stored.items() if key not in ("id", "files")} | {"new": True})
    copy_bundle(Bundle.open(folder), url)
    follower.poll()
    assert follower.current.bundle == Bundle.open(folder).id != first.id


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@b/log",
        "s3://key:hun/hunter2@b/log",
        "az://c/log?sv=1&sig=hunter2",
        "https://h/a?X-Sig=hunter2",
    ],
)
def test_a_url_with_a_secret_is_refused_and_not_repeated(url):
    with pytest.raises(UsageError, match=r"data\.path") as refusal:
        check_settings({"data": {"path": url}, "features": {"a": {"kind": "numeric"}}})
    assert "hunter2" not in str(refusal.value)


def test_a_refusal_by_the_store_names_the_url_and_the_cure_but_no_key(bucket):
    bucket.server.fault = lambda method, path: "403 InvalidAccessKeyId"
    with pytest.raises(CtrflowError, match=f"{bucket.url}/log: .*AWS_PROFILE") as refusal:
        list_files(f"{bucket.url}/log")
    assert KEY_ID not in str(refusal.value) and refusal.value.exit_code == 1
