"""Options that several commands take."""

from pathlib import Path
from typing import Any

import click

from ctrflow.config.paths import local_path


class _LocalPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        local_path(value)
        return super().convert(value, param, ctx)


PATH = _LocalPath(path_type=Path, readable=False)
model_option = click.option(
    "--model", type=PATH, metavar="BUNDLE", help="A bundle's folder. Default: the project's champion."
)
