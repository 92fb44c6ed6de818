"""`dvc repro --single-item STAGE`, with an exit code that says whether the stage had to run."""

import logging
import os
import sys

from ctrflow.machine import lasting_objects

ALREADY_FRESH = 10
# DVC runs each command with $SHELL, and that of a service account runs none.
_NO_SHELLS = ("nologin", "false", "true")


def main(stage: str) -> int:
    with lasting_objects():
        from dvc.exceptions import DvcException
        from dvc.repo import Repo

    shell = os.environ.get("SHELL", "")
    if os.path.basename(shell) in _NO_SHELLS or not os.access(shell, os.X_OK):
        os.environ["SHELL"] = "/bin/sh"
    logging.getLogger("dvc").setLevel(logging.WARNING)  # The stage speaks for itself.
    try:
        with Repo() as repo:
            repo.scm_context.quiet = True  # No advice on what to `git add`, after every stage.
            return 0 if repo.reproduce([stage], single_item=True) else ALREADY_FRESH
    except DvcException as error:
        print("Error:", f"{error}: {error.__cause__}" if error.__cause__ else error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
