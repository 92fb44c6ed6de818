"""Options that several commands take."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path, readable=False)
model_option = click.option(
    "--model", type=PATH, metavar="BUNDLE", help="A bundle's folder. Default: the project's champion."
)
