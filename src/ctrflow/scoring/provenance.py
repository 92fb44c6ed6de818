"""Which model gave the scores in a file."""

from contextlib import suppress

from ctrflow.bundle.pointer import version_of
from ctrflow.data.timeline import as_text
from ctrflow.errors import UsageError
from ctrflow.scoring.scorer import Scorer


def provenance(scorer: Scorer) -> dict[str, int | str | None]:
    """A bundle that was copied out of its registry has no version. `ctrflow models --json` has each one's id."""
    version = None
    with suppress(UsageError):  # A damaged record must not stop a bundle that was named by its folder.
        version = version_of(scorer.bundle)
    until = scorer.encoder.past_until
    return {
        "model_version": version,
        "model_id": scorer.bundle.id,
        "tables_until": None if until is None else as_text(until - 1),
    }
