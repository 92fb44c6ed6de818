import re
import sys

import polars as pl

import ctrflow
from ctrflow.config.sections.features import OPTIONS
from ctrflow.features.kinds import KINDS
from tests.helpers import ROOT, make_project, report, run_stages


def test_the_manuals_example_kind_trains_and_scores(tmp_path, monkeypatch, request):
    (example,) = re.findall(r"```python\n(# length\.py\n.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    (tmp_path / "length.py").write_text(example)
    monkeypatch.syspath_prepend(tmp_path)
    length = __import__("length")
    request.addfinalizer(lambda: (KINDS.remove(length.Length), OPTIONS.pop("length"), sys.modules.pop("length")))

    # Every title is different, and long ones are clicked more.
    row = pl.int_range(4000)
    is_long = row % 2 == 1
    rows = pl.select(
        title=pl.format("{}{}", row, pl.when(is_long).then(pl.lit(" and more words")).otherwise(pl.lit(""))),
        click=row // 2 % 10 < pl.when(is_long).then(7).otherwise(2),
    )
    project = run_stages(
        make_project(tmp_path / "project", rows, {"features.title": {"kind": "length", "longest": 12}})
    )
    short, long = ctrflow.load(project.root).score({"title": ["1234", "a title far beyond the longest"]})
    assert report(project, "metrics")["auc"] > 0.7 and short < 0.35 < 0.55 < long
