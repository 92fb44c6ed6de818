"""Options that several commands take."""

from pathlib import Path
from typing import Any

import click

from ctrflow.config.paths import local_path
from ctrflow.config.project import Project
from ctrflow.errors import UsageError
from ctrflow.storage.location import locate


class _LocalPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(local_path(value), param, ctx)


class _Location(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return locate(value)


def ray_address(engine: str, address: str | None) -> str | None:
    """The cluster that `--engine` and `--address` name. Without an address, it is the project's."""
    if address and engine != "ray":
        raise UsageError("--address needs --engine ray.")
    if address or engine != "ray":
        return address
    project = Project.find()
    return project.settings.ray.address if project.params.exists() else None


def current_project() -> Project:
    project = Project.find()
    if not project.params.exists():
        raise UsageError("This is not a project. Go to one, or make one with `ctrflow init`.")
    return project


PATH = _LocalPath(path_type=Path, readable=False)
LOCATION = _Location()
"""A local path or a URL."""
model_option = click.option(
    "--model", type=LOCATION, metavar="BUNDLE", help="A bundle's folder or URL. Default: the project's champion."
)
device_option = click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="cuda needs onnxruntime-gpu."
)
address_option = click.option("--address", help="The Ray cluster. Default: the project's ray.address.")
