import shutil

import pytest

from ctrflow.pipeline.code_hash import PACKAGE, code_hash
from ctrflow.pipeline.runner import STAGES


@pytest.mark.parametrize(
    ("file", "stages"),
    [("evaluation/gate.py", {"gate", "export"}), ("training/loop.py", {"train"}), ("report/plots.py", set())],
)
def test_an_upgrade_reruns_the_stages_that_it_touches_and_no_others(tmp_path, file, stages):
    copy = shutil.copytree(PACKAGE, tmp_path / "ctrflow", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / file).write_text((copy / file).read_text() + "CHANGED = 1\n")
    modules = {stage: f"ctrflow.stages.{stage}" for stage in STAGES[1:-1]}
    assert {stage for stage, module in modules.items() if code_hash(module, copy) != code_hash(module)} == stages
