"""Rates and histories, held to a definition that is written out row by row."""

import math
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrflow.data.hashing import joint_keys, key_hashes, murmur32
from ctrflow.past.definition import Definition
from ctrflow.past.events import Roles, SortedPart
from ctrflow.past.replay import Replay
from ctrflow.past.state import PRIOR_CLICKS, Rates

PERIOD = 100
seeds = st.integers(0, 2**32 - 1)
delays = st.sampled_from([0, 30, 250])


def definitions(delay):
    clock = {"period_seconds": PERIOD, "delay_seconds": delay}
    return [
        Definition(by=("user", "site"), half_life_seconds=900.0, recent_half_life_seconds=150.0, **clock),
        Definition(by=("user",), of="ad", length=3, **clock),
    ]


def log(seed, rows=120):
    """In no order, with many equal times, and some missing ids."""
    rng = np.random.default_rng(seed)

    def ids(count):
        return pl.Series(rng.integers(count + 1, size=rows)).replace(0, None).cast(pl.String)

    seconds = 5000 + 20 * rng.integers(50, size=rows)
    labels = rng.integers(2, size=rows).astype(np.int8)
    return pl.DataFrame({"time": seconds, "user": ids(4), "site": ids(2), "ad": ids(9), "click": labels})


def replay(folder, files, definition):
    """-> the values of all the files' rows, and the table at the end"""
    parts = [SortedPart(Path(folder) / f"{name}.arrow") for name in files]
    for part, rows in zip(parts, files.values(), strict=True):
        if not part.path.exists():
            part.write(rows, Roles("time", "click", None), [definition])
    end = max(rows["time"].max() for rows in files.values()) + 1 - definition.delay_seconds
    with patch.multiple("ctrflow.past.events", CHUNK_ROWS=16, SAMPLE_STEP=2):
        table = Replay(parts, parts, end, Path(folder)).run(definition)
    return np.concatenate([part.read_values(definition) for part in parts]), table


def from_scratch(rows, definition):
    with tempfile.TemporaryDirectory() as folder:
        return replay(folder, dict(enumerate(rows.iter_slices(50))), definition)


def written_out(rows, row, definition):
    period = row["time"] // PERIOD
    known = rows.filter(pl.col("time") < period * PERIOD - definition.delay_seconds).sort("time", maintain_order=True)
    own = [event for event in known.to_dicts() if all(event[c] and event[c] == row[c] for c in definition.by)]
    if definition.of:
        items = [event["ad"] for event in reversed(own) if event["click"] and event["ad"]][:3]
        return murmur32(pl.Series(items, dtype=pl.String)).to_list() + [0] * (3 - len(items))
    if not own:
        return [math.nan] * 5

    def totals(events, half_life, now):
        kept = np.array([0.5 ** ((now - event["time"] // PERIOD) * PERIOD / half_life) for event in events])
        return kept.sum(), kept @ [event["click"] for event in events]

    shown, clicks = totals(known.to_dicts(), 900, known["time"].max() // PERIOD)
    average = (clicks + 1) / (shown + 2)
    prior = PRIOR_CLICKS / min(average, 1 - average)
    shown, clicks = totals(own, 900, own[-1]["time"] // PERIOD)
    rate = (clicks + prior * average) / (shown + prior)
    shown, clicks = totals(own, 150, own[-1]["time"] // PERIOD)
    recent = (clicks + prior * rate) / (shown + prior)
    count, recent_count = (totals(own, half_life, period - 1)[0] for half_life in (900, 150))
    lifts = [math.log(value / (1 - value) * (1 - average) / average) for value in (rate, recent)]
    return [count, lifts[0], recent_count, lifts[1], period * PERIOD - own[-1]["time"]]


@settings(max_examples=5)
@given(seeds, delays)
def test_each_row_is_told_what_was_known_at_the_start_of_its_period(seed, delay):
    rows = log(seed)
    settled = (rows["time"] <= rows["time"].max() - delay).to_numpy()
    for definition in definitions(delay):
        expected = [written_out(rows, row, definition) for row in rows.filter(settled).to_dicts()]
        values, _ = from_scratch(rows, definition)
        np.testing.assert_allclose(values[settled], expected, rtol=0 if definition.of else 1e-5, atol=1e-6)


@settings(max_examples=15)
@given(seeds, delays, st.integers(51, 58))
def test_no_label_at_or_after_a_rows_period_changes_its_features(seed, delay, period):
    rows = log(seed)
    is_later = pl.col("time") >= period * PERIOD - delay
    flipped = rows.with_columns(click=pl.when(is_later).then(1 - pl.col("click")).otherwise("click").cast(pl.Int8))
    until_then = (rows["time"] // PERIOD <= period).to_numpy()
    for definition in definitions(delay):
        before, after = (from_scratch(each, definition)[0] for each in (rows, flipped))
        np.testing.assert_array_equal(before[until_then], after[until_then])


@settings(max_examples=15)
@given(seeds, delays, st.integers(54, 56))
def test_training_rows_get_what_a_table_refreshed_at_that_time_gives(seed, delay, period):
    rows = log(seed)
    rows = pl.concat([rows, rows.head(1).with_columns(time=pl.lit(period * PERIOD - 1, pl.Int64))])
    inside = (rows["time"] // PERIOD == period).to_numpy()
    for definition in definitions(delay):
        values, _ = from_scratch(rows, definition)
        _, table = from_scratch(rows.filter(pl.col("time") < period * PERIOD), definition)
        keys = joint_keys([key_hashes(rows[name]) for name in definition.by])
        np.testing.assert_array_equal(table.look_up(definition, keys[inside]), values[inside])


@settings(max_examples=6)
@given(seeds, delays, st.permutations(range(5)))
def test_files_that_come_and_go_in_any_order_give_the_result_of_a_fresh_run(seed, delay, order):
    rows = log(seed, 200)
    files = [rows.filter((pl.col("time") - 5000) // 200 == number) for number in range(5)]
    steps = [sorted({2, *order[:count]}) for count in range(1, 6)] + [[0, 1, 2, 3], [1, 2, 3, 4]]
    for definition in definitions(delay):
        with tempfile.TemporaryDirectory() as folder:
            for step in steps:
                values, table = replay(folder, {number: files[number] for number in step}, definition)
                present = pl.concat([files[number] for number in step])
                settled = (present["time"] <= present["time"].max() - delay).to_numpy()
                fresh_values, fresh_table = from_scratch(present, definition)
                np.testing.assert_array_equal(values[settled], fresh_values[settled])
                np.testing.assert_array_equal(table.values, fresh_table.values)


def test_a_further_period_replays_only_the_end_of_the_log(tmp_path):
    rate, _ = definitions(0)
    days = {day: log(day, 50).with_columns(time=pl.col("time") % PERIOD + day * PERIOD) for day in range(20)}
    replay(tmp_path, {day: days[day] for day in range(19)}, rate)
    with patch.object(Rates, "add", autospec=True, side_effect=Rates.add) as add:
        replay(tmp_path, days, rate)
    assert sum(len(call.args[1]) for call in add.call_args_list) == pytest.approx(3 * 50)
