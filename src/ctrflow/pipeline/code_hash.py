"""A hash of the code behind each stage, so that an upgrade reruns those that it touches and no others."""

import re
from importlib import metadata
from pathlib import Path

from ctrflow.files import fingerprint

PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^\s*(?:from|import) ([\w.]+)(?: import (\w+))?", re.MULTILINE)
# The libraries whose release can change a stage's outputs.
_LIBRARIES = {"great_expectations", "numba", "numpy", "onnx", "onnxruntime", "polars", "pyarrow", "torch"}


def code_hash(module: str, package: Path = PACKAGE) -> str:
    """Covers the module, all of ours that it imports, and the versions of their main libraries."""
    found: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        top, *inside = name.split(".")
        if top in _LIBRARIES and top not in found:
            # The CPU and CUDA builds of one release count as the same.
            found[top] = metadata.version(top).split("+")[0]
        elif (
            top == "ctrflow"
            and inside
            and name not in found
            and (path := package.joinpath(*inside).with_suffix(".py")).exists()
        ):
            found[name] = path.read_text(encoding="utf-8")
            for parent, child in _IMPORT.findall(found[name]):
                pending += [parent, f"{parent}.{child}"] if child else [parent]
    return fingerprint(found)
