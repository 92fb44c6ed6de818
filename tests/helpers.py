"""Small real projects. Stages run in this process unless a test is about DVC or Prefect."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl

from ctrflow.config.loading import changed, parse_key, update_file
from ctrflow.config.project import Project
from ctrflow.config.rendering import params_text
from ctrflow.data.reader import Reader
from ctrflow.data.schema import Column, FileFormat, Schema
from ctrflow.data.simulator import simulate
from ctrflow.files import read_json
from ctrflow.layout import Examples, Field, Layout
from ctrflow.onboarding.first_settings import first_settings
from ctrflow.pipeline.runner import STAGES

ROOT = Path(__file__).parents[1]
QUICK = {"model.hidden": [16, 8], "train.max_epochs": 3, "train.search_trials": 1}
QUICK_OPTIONS = [f"--set={key}={value}" for key, value in QUICK.items()]
# `init` would make it a bias, but it is the plain effect in `clicks()` that small models are to learn.
POSITION_AS_INPUT = {"features.position.kind": "categorical"}
CLICKS_OPTIONS = [f"--set={key}={value}" for key, value in (QUICK | POSITION_AS_INPUT).items()]


def clicks(rows=6000, day=0, seed=0):
    """The simulator's rows, with a plain effect added so that a few thousand are enough to learn from."""
    frame = simulate(rows, day, seed)
    odds = (frame["true_probability"] / (1 - frame["true_probability"]) * 3.0 ** (3 - frame["position"])).to_numpy()
    clicked = np.random.default_rng([seed, day, 99]).random(rows) < odds / (1 + odds)
    return frame.drop("true_probability").with_columns(click=clicked.astype(np.int8))


def write(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    {".csv": frame.write_csv, ".parquet": frame.write_parquet, ".jsonl": frame.write_ndjson}[path.suffix](path)
    return path


def keyed(settings):
    return {parse_key(key): value for key, value in settings.items()}


def make_project(root, rows=None, settings=None, preset=None):
    """`rows` is a frame, or None if `settings` names the data."""
    root.mkdir(parents=True, exist_ok=True)
    data = {} if rows is None else {"data.path": str(write(rows, root / "data/log/a.parquet").parent)}
    chosen, draft = first_settings(root, preset, keyed(QUICK | data | (settings or {})))
    if chosen.positions == ["position"] and "position" not in (settings or {}).values():
        chosen = changed(chosen, keyed(POSITION_AS_INPUT))
    (root / "params.yaml").write_text(params_text(chosen, draft.reasons))
    return Project(root)


def change(project, settings):
    update_file(project.params, keyed(settings))


def run_stages(project, last="promote", first="prepare"):
    project = Project(project.root)
    for name in STAGES[STAGES.index(first) : STAGES.index(last) + 1]:
        import_module(f"ctrflow.stages.{name}").run(project)
    return project


def report(project, name):
    return read_json(project.report(name))


def environment(**extra):
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | extra


def shell(folder, *command, code=0, **options):
    """Run a real command, and return all that it printed."""
    options = {"env": environment(), "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
    done = subprocess.run(list(map(str, command)), cwd=folder, text=True, timeout=400, **options)
    assert done.returncode == code, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


def read(path, types, size=1 << 22, **format):
    """A file's typed rows; `types` maps each column to a type or a Column."""
    columns = [kind if isinstance(kind, Column) else Column(name, kind) for name, kind in types.items()]
    blocks = [
        parse() for parse in Reader(Schema(columns, "y", FileFormat(**format))).blocks(path, path.name, size=size)
    ]
    for block in blocks:
        block.refuse_bad_rows()
    return pl.concat(block.rows for block in blocks) if blocks else pl.DataFrame()


LAYOUT = Layout((
    Field("number", "numeric", 0, 10, buckets=8),
    Field("item", "categorical", 10, 12),
    Field("site", "categorical", 22, 6),
    Field("history", "multi", 10, 12, slots=3),
    Field("cross", "cross", 28, 9),
))  # fmt: skip


def examples(rows, seed=0):
    """Random rows of LAYOUT, whose label follows the item."""
    rng = np.random.default_rng(seed)
    fields = [LAYOUT.fields[field] for field in LAYOUT.slot_field]
    ids = np.stack([field.start + rng.integers(field.size, size=rows) for field in fields], 1).astype(np.int32)
    values = (rng.random((rows, 3)) * (rng.random((rows, 3)) < 0.7)).astype(np.float32)
    labels = rng.random(rows) < np.where(ids[:, 1] % 2, 0.7, 0.15)
    return Examples(ids, values, labels.astype(np.int8), np.ones(rows, np.float32))
