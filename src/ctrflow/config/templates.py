"""The files that ctrflow writes into a project."""

from pathlib import Path

RETRAIN_FLOW = "flows/retrain.py"
TEMPLATES = ("dvc.yaml", "prefect.yaml", RETRAIN_FLOW, "flows/score_inbox.py")


def template_root() -> Path:
    """A wheel carries copies of the repository's own files. A checkout has the files themselves."""
    package = Path(__file__).parents[1]
    return package / "_project" if (package / "_project").is_dir() else package.parents[1]
