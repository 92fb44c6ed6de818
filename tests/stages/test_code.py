"""What a result depends on reruns it, and nothing else does."""

import shutil

import pytest

from ctrflow.pipeline.code_hash import PACKAGE, source_hash, stage_hash
from ctrflow.pipeline.runner import STAGES

HASHED = STAGES[1:-1]
NETWORK = {"train", "evaluate", "export"}


def hashes(package):
    return {stage: stage_hash(stage, package) for stage in HASHED}


@pytest.fixture(scope="module")
def before():
    return hashes(PACKAGE)


@pytest.mark.parametrize(
    ("file", "old", "new", "stages"),
    [
        ("evaluation/gate.py", "", "CHANGED = 1", {"gate", "export"}),
        ("training/loop.py", "", "CHANGED = 1", {"train"}),
        ("report/plots.py", "", "CHANGED = 1", set()),
        ("models/new_model.py", "", "CHANGED = 1", NETWORK),
        ("training/loop.py", "", '# A comment.\n"""A docstring."""', set()),
        ("__init__.py", '__version__ = "', '__version__ = "9', set()),
        ("config/sections/model.py", "Rows in a step.", "Rows to a batch.", set()),
        ("config/sections/model.py", "checkpoint_seconds: NonNegative", "checkpoint_seconds: Positive", {"train"}),
        ("config/sections/operation.py", "setting(0.52,", "setting(0.53,", {"gate", "export"}),
        # Evaluation reads promote.slices. It writes the same figures, so nothing after it reruns.
        ("config/sections/operation.py", "setting(0.002,", "setting(0.003,", {"evaluate"}),
    ],
)
def test_an_upgrade_reruns_the_stages_that_it_touches_and_no_others(tmp_path, before, file, old, new, stages):
    copy = shutil.copytree(PACKAGE, tmp_path / "ctrflow", ignore=shutil.ignore_patterns("__pycache__"))
    text = (copy / file).read_text() if (copy / file).exists() else ""
    assert old in text
    (copy / file).write_text(text.replace(old, new) if old else f"{text}{new}\n")
    assert {stage for stage, after in hashes(copy).items() if after != before[stage]} == stages


@pytest.mark.parametrize(
    "line",
    [
        "from ctrflow.stages import (\n    gate,\n    extra,\n)",
        "from . import extra",
        "import os, ctrflow.stages.extra",
    ],
)
def test_every_form_of_import_is_followed(tmp_path, line):
    (tmp_path / "stages").mkdir()
    (tmp_path / "stages/__init__.py").touch()
    (tmp_path / "stages/gate.py").write_text(line)
    found = set()
    for value in (1, 2):
        (tmp_path / "stages/extra.py").write_text(f"LIMIT = {value}")
        found.add(stage_hash("gate", tmp_path))
    assert len(found) == 2


@pytest.mark.parametrize("file", ["__init__.py", "limits.json", "tables/sizes.csv"])
def test_a_packages_own_module_and_its_data_count(tmp_path, file):
    (tmp_path / "stages/tables").mkdir(parents=True)
    for name in ("__init__.py", "gate.py"):
        (tmp_path / "stages" / name).touch()
    before = stage_hash("gate", tmp_path)
    (tmp_path / "stages" / file).write_text("[1]")
    assert stage_hash("gate", tmp_path) != before


def test_a_projects_own_code_counts_but_its_comments_do_not(tmp_path):
    found = []
    for text in ("WIDTH = 1", "WIDTH = 1  # Wide enough.", "WIDTH = 2", "WIDTH = ("):
        (tmp_path / "mine.py").write_text(text)
        found.append(source_hash(tmp_path))
    assert found[0] == found[1] and len(set(found)) == 3
