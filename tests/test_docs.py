"""The manual's `sh` and `python` blocks run, its settings are valid, and its other commands exist."""

import re
import shlex
import sys

import pytest

from ctrflow.cli.main import app
from ctrflow.config.loading import check_settings, parse_yaml
from ctrflow.config.project import Project
from tests.helpers import QUICK, ROOT, change, clicks, shell, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_commands_run(tmp_path):
    write(clicks(), tmp_path / "clicks.csv")
    pages = [ROOT / "docs" / f"{name}.md" for name in ("your-data", "scoring", "daily")]
    init, enter, *lines = (line for page in pages for block in blocks(page, "sh") for line in block.splitlines())
    shell(tmp_path, "sh", "-c", init)
    root = tmp_path / enter.removeprefix("cd ")
    change(Project(root), QUICK)
    write(clicks(20, seed=1).drop("click"), root / "new.csv")
    shell(root, "sh", "-ec", "\n".join(lines))
    shell(root, sys.executable, "-c", "\n".join(blocks(pages[1], "python")))
    assert all((root / name).exists() for name in ("scores.csv", "model.onnx", "models/live.dvc", "bundle"))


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
