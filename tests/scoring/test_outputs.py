"""No command destroys its input."""

import shutil

import pytest

import ctrflow
from ctrflow.cli.main import app
from ctrflow.config.loading import check_settings
from ctrflow.errors import UsageError
from tests.helpers import clicks, shell, write


@pytest.fixture
def here(joined, tmp_path, monkeypatch):
    root = shutil.copytree(joined.root, tmp_path / "project")
    (root / "new.csv").write_text("ad,user,price,tags,time\na1,u,1,,\n")
    (root / "older.csv").write_text("user,click\nu,1\n")
    monkeypatch.chdir(root)
    return root


def run(line):
    app.main(line.split(), standalone_mode=False)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("score new.csv -o data/log/a.parquet", "holds data"),
        ("score new.csv -o ads.csv", "holds data"),
        ("score new.csv -o older.csv", "holds data"),
        ("score new.csv -o models/candidate/side-0.parquet", "inside the bundle"),
        ("export --embeddings new.csv", "would be overwritten"),
        ("export --embeddings data/log/a.parquet", "would be overwritten"),
        ("export --standalone params.yaml", "would be overwritten"),
        ("export --standalone data", "would be overwritten"),
        ("export --standalone a.onnx --embeddings a.onnx", "a place of its own"),
        ("export --embeddings live/a.parquet --bundle live", "a place of its own"),
        ("export --bundle models/registry/v0001/bundle --model models/candidate", "inside the registry"),
        ("export --bundle data", "holds other files"),
        ("score new.csv -o ftp://host/out.csv", "ftp:// is a URL of a kind that ctrflow does not read"),
        ("score hdfs://host/new.csv -o out.csv", "is a URL"),
        ("score new.csv -o out.csv --model https://host/model", "is a URL"),
        ("export --bundle dbfs:/live", "is a URL"),
        ("init other --data hdfs://host/log", "is a URL"),
    ],
)
def test_what_would_destroy_or_misplace_a_file_is_refused(here, line, message):
    before = files(here)
    with pytest.raises(UsageError, match=message):
        run(line)
    assert files(here) == before


def test_a_url_of_another_kind_in_the_settings_is_refused():
    with pytest.raises(UsageError, match=r"data\.path.*is a URL"):
        check_settings({"data": {"path": "hdfs://host/log"}, "features": {"a": {"kind": "numeric"}}})


def test_earlier_outputs_are_replaced_and_links_stay(here):
    (here / "far/live").mkdir(parents=True)
    names = ["live", "out.csv", "vectors.parquet"]
    for name in names:
        (here / name).symlink_to(f"far/{name}")
    for _ in range(2):
        run("score new.csv -o out.csv --keep user")
        run("export --bundle live --embeddings vectors.parquet")
    assert all((here / name).is_symlink() and (here / "far" / name).exists() for name in names)
    assert ctrflow.load("far/live").bundle.id == ctrflow.load().bundle.id


def test_standard_input_is_not_overwritten(trained, tmp_path):
    path = write(clicks(5).with_columns(probability=0.5), tmp_path / "n.csv")
    before = path.read_bytes()
    with path.open() as stream:
        command = "ctrflow", "score", "-", "-o", "n.csv", "--model", trained.root
        assert "also an input" in shell(tmp_path, *command, stdin=stream, code=2)
    assert path.read_bytes() == before
