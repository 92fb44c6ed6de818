"""Commands that keep a champion fresh, and say how it does."""

import click

from ctrflow.cli.options import current_project
from ctrflow.locks import locked
from ctrflow.machine import lasting_objects


@click.command()
def refresh() -> None:
    """Bring the champion's rates, histories and side tables up to the data, with no training.

    New files are validated first. The result is a new version, which `ctrflow rollback` undoes.

    \b
    Example:
      cp yesterday.csv data/log/ && ctrflow refresh
    """
    project = current_project()
    with lasting_objects():
        from ctrflow.daily import refresh as refreshing

    with locked(project.state / "run.lock"):
        print(refreshing.refresh(project))
