"""The manual's `sh` and `python` blocks run, as do the tutorial and recipes. Its settings are valid."""

import json
import re
import shlex
import sys

import numpy as np
import polars as pl
import pytest

from ctrflow.cli.main import app
from ctrflow.config.loading import check_settings, parse_yaml
from ctrflow.config.project import Project
from ctrflow.registry.store import Registry
from tests.helpers import POSITION_AS_INPUT, QUICK, ROOT, change, clicks, report, shell, write
from tests.manual import Reader
from tests.scoring.shop import OPEN_GATE
from tests.storage.conftest import bucket, s3_server  # noqa: F401

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_commands_run(tmp_path):
    write(clicks(), tmp_path / "clicks.csv")
    pages = [ROOT / "docs" / f"{name}.md" for name in ("your-data", "scoring", "daily")]
    init, enter, *lines = (line for page in pages for block in blocks(page, "sh") for line in block.splitlines())
    shell(tmp_path, "sh", "-c", init)
    root = tmp_path / enter.removeprefix("cd ")
    change(Project(root), QUICK | POSITION_AS_INPUT)
    write(clicks(20, seed=1).drop("click"), root / "new.csv")
    shell(root, "sh", "-ec", "\n".join(lines))
    shell(root, sys.executable, "-c", "\n".join(blocks(pages[1], "python")))
    assert all((root / name).exists() for name in ("scores.csv", "model.onnx", "models/live.dvc", "bundle"))


def simulate_movielens(folder, rows=5000):
    """The files that the tutorial unzips, with ratings of the three weeks around April 1998's start."""
    rng = np.random.default_rng(0)
    movies = rng.choice([50, 231, *range(2, 20)], rows)
    ratings = np.where(rng.random(rows) < np.where(movies % 2, 0.2, 0.8), 5, 2)
    seconds = 891_388_800 + rng.integers(-18 * 86_400, 3 * 86_400, rows)
    log = pl.DataFrame([rng.integers(150, 200, rows), movies, ratings, seconds], orient="col")
    folder.mkdir()
    log.write_csv(folder / "u.data", separator="\t", include_header=False)
    (folder / "u.user").write_text("".join(f"{user}|{user - 130}|F|job{user % 3}|0\n" for user in range(150, 200)))


def simulate_two_logs(folder):
    log = clicks(3000).with_columns(impression_id=pl.format("i{}", pl.int_range(pl.len())))
    write(log.drop("click"), folder / "impressions/1.csv")
    write(log.filter(click=1).select("impression_id", "time"), folder / "clicks/1.csv")


def test_the_tutorial_and_then_the_recipes_run(tmp_path, bucket, monkeypatch):  # noqa: F811
    simulate_movielens(tmp_path / "ml-100k")
    simulate_two_logs(tmp_path)
    bucket.put("log/1.csv", clicks(3000))
    bucket.put("new.csv", clicks(20, seed=1).drop("click"))
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "A reader")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "reader@example.com")
    # So few rows can't prove that a model is good, or that a challenger is no worse.
    lenient = OPEN_GATE | {f"promote.{key}_margin": 0.5 for key in ("auc", "logloss", "calibration")}
    reader = Reader(tmp_path, QUICK | lenient, {"0.0.0.0": "127.0.0.1", "s3://my-bucket": bucket.url})

    with reader.running:
        reader.follow("tutorial.md")
    answer = json.loads(reader.output_of("curl"))
    assert answer["version"] == 2 and answer["probability"][0] > answer["probability"][1]

    with reader.running:
        reader.follow("recipes.md")
    assert len(json.loads(reader.output_of("curl"))["probability"]) == 2
    restored = Project(tmp_path / "restored")
    assert Registry(restored.registry).champion == 3 and "age" in restored.settings.features
    assert (restored.root / "scores/april.csv").exists() and not reader.output_of("git diff")
    assert report(Project(tmp_path / "ads"), "validation")["click_log"]["matched"] > 100
    assert len(bucket.get("scores.csv").splitlines()) == 21 and bucket.names("live")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_settings_options_and_links_exist(page):
    for block in blocks(page, "yaml"):
        # A block shows one topic, so it is checked as an addition to a project that has a feature already.
        raw = parse_yaml(block, page.name)
        assert check_settings(raw | {"features": {"price": {"kind": "numeric"}} | raw.get("features", {})}).features
    commands = app.commands
    for name, rest in re.findall(r"(?:^|`)ctrflow (\w+)([^`\n]*)`", page.read_text(), re.MULTILINE):
        known = {option for parameter in commands[name].params for option in parameter.opts}
        assert {word for word in shlex.split(rest) if word.startswith("--")} <= known
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()
