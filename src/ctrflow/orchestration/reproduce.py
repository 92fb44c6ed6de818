"""`dvc repro --single-item STAGE`, with an exit code that says whether the stage had to run."""

import sys

ALREADY_FRESH = 10


def main(stage: str) -> int:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo() as repo:
            repo.scm_context.quiet = True  # No advice on what to `git add`, after every stage.
            return 0 if repo.reproduce([stage], single_item=True) else ALREADY_FRESH
    except DvcException as error:
        print(f"{error}: {error.__cause__}" if error.__cause__ else error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
