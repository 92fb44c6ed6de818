"""Say when a model's rates and histories are older than any that it met in training."""

import time

import polars as pl

from ctrflow.bundle.contents import Manifest
from ctrflow.data.timeline import as_text
from ctrflow.data.times import DAY, HOUR
from ctrflow.features.encoder import Encoder

# In training, a row's past is at most one period old. One more is the time that a run has to finish.
PERIODS_ALLOWED = 2


def _time_of(manifest: Manifest, rows: pl.DataFrame | None) -> int | None:
    """The rows' median time, if the model reads it."""
    column = manifest.lineage.data_setting("time")
    if rows is None or column not in manifest.schema.names("time") or rows[column].null_count() == len(rows):
        return None
    return int(rows.select(pl.col(column).median()).item())


def stale_tables(encoder: Encoder, manifest: Manifest, rows: pl.DataFrame | None = None) -> str | None:
    """A note, if they are stale for these rows. Rows with no time are taken to be of this moment."""
    if encoder.past_until is None:
        return None
    own_time = _time_of(manifest, rows)
    age = (time.time() if own_time is None else own_time) - encoder.past_until
    if all(age <= PERIODS_ALLOWED * each.period_seconds + each.delay_seconds for each in encoder.definitions):
        return None
    span = f"{age / DAY:,.0f} days" if age >= 2 * DAY else f"{age / HOUR:.0f} hours"
    return (
        f"The model's rates and histories are stale: they end at {as_text(encoder.past_until - 1)} UTC, {span} before "
        f"{'now' if own_time is None else 'these rows'}. Add the newer logs to its project, and run `ctrflow refresh`."
    )
