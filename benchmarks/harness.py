"""Run whole commands as a user would, and measure their time and memory."""

import argparse
import json
import os
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from ctrflow.machine import cpu_count, keep_freed_memory

HERE = Path(__file__).parent
REFERENCE = {
    "model.hidden": [400, 400, 400], "model.dropout": 0.0, "model.batch_norm": False,
    "train.batch_size": 4096, "train.max_epochs": 1, "train.search_trials": 1, "encode.min_count": 2,
}  # fmt: skip
OPEN_GATE = {"gate.min_auc": 0, "gate.significant": False, "gate.max_normalized_entropy": 9}
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
keep_freed_memory()  # As the commands do, for the benchmarks that work in their own process.


@dataclass
class Result:
    seconds: float
    peak_mb: float
    """Of the largest process, mapped files aside."""
    output: str
    code: int


def _private_mb(process):
    with suppress(psutil.Error):
        memory = process.memory_info()
        return (memory.rss - getattr(memory, "shared", 0)) / 1e6
    return 0


def run(*command, cwd=None, check=True):
    with TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), cwd=cwd, stdout=output, stderr=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, *map(_private_mb, [process, *process.children(recursive=True)]))
            until = time.perf_counter() + 0.25
            while process.poll() is None and time.perf_counter() < until:
                time.sleep(0.01)
        seconds = time.perf_counter() - started
        output.seek(0)
        result = Result(seconds, peak, output.read(), process.returncode)
    if check and result.code:
        sys.exit(f"{command} failed:\n{result.output[-3000:]}")
    return result


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--work", type=lambda path: Path(path).resolve(), default="build/benchmarks")
    options.add_argument("--peers", default=".venv-peers/bin/python", help="the Python that has the peers")
    return options


def project(folder, *options, settings=None):
    """A new project, in place of any that an earlier benchmark left."""
    shutil.rmtree(folder, ignore_errors=True)
    assignments = [f"--set={key}={json.dumps(value)}" for key, value in (settings or {}).items()]
    run("ctrflow", "init", folder, *options, *assignments)
    return folder


def own_split(train, valid, test):
    return "--data", train, "--valid", valid, "--test", test


def report(folder, name):
    return json.loads((folder / "reports" / f"{name}.json").read_text())


def peer(python, name, *arguments):
    """The peer's own figures, and its whole process's."""
    result = run(python, HERE / "peers.py", name, *arguments)
    figures = json.loads(next(line for line in reversed(result.output.splitlines()) if line.startswith('{"peer"')))
    return figures | {"seconds": result.seconds, "peak_mb": result.peak_mb}


def criteo_like(work, rows, seed=0, suffix="csv"):
    path = work / f"criteo-like-{rows}-{seed}.{suffix}"
    if not path.exists():
        work.mkdir(parents=True, exist_ok=True)
        run(sys.executable, HERE / "criteo_like.py", rows, path.with_stem("draft"), "--seed", seed)
        path.with_stem("draft").rename(path)
    return path


def reference_files(work, rows=2_000_000):
    return criteo_like(work, rows), criteo_like(work, 200_000, 1), criteo_like(work, 1_000_000, 2)


def hardware():
    import torch

    cpu = torch.cpu.get_capabilities()
    features = [name for name in ("avx2", "avx512_f", "avx512_vnni", "avx512_bf16", "amx_bf16") if cpu.get(name)]
    return f"{cpu['cpu_name']}, {cpu_count()} cores, {' '.join(features)}; torch {torch.__version__}"


def show(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
