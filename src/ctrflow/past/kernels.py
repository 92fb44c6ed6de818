"""The loops over events. Constants come as arguments, since Numba's cache would not see an edit to one."""

import numba
import numpy as np

from ctrflow.layout import Array

kernel = numba.njit(cache=True, nogil=True, error_model="numpy")

# The columns of a rate's counters.
SHOWN, CLICKS, RECENT_SHOWN, RECENT_CLICKS, LAST_SECOND = range(5)
COUNTERS = 5


@kernel
def find_keys(slots: Array, known: Array, count: int, keys: Array, add: bool) -> tuple[Array, int]:
    """Open addressing -> each key's place in `known` or -1, and how many keys are then known. Key 0 is no key."""
    places = np.full(len(keys), -1, np.int32)
    last_slot = len(slots) - 1
    for i, key in enumerate(keys):
        if key == 0:
            continue
        slot = np.int64(key >> np.uint64(20)) & last_slot
        while slots[slot] >= 0 and known[slots[slot]] != key:
            slot = (slot + 1) & last_slot
        if slots[slot] < 0 and add:
            slots[slot] = count
            known[count] = key
            count += 1
        places[i] = slots[slot]
    return places, count


@kernel
def _count(counters: Array, second: int, shown: float, clicks: float, period_seconds: int, decays: Array) -> None:
    periods = second // period_seconds - np.int64(counters[LAST_SECOND]) // period_seconds
    if periods > 0:
        kept = np.exp(-decays[0] * periods)
        recent_kept = np.exp(-decays[1] * periods)
        counters[SHOWN] *= kept
        counters[CLICKS] *= kept
        counters[RECENT_SHOWN] *= recent_kept
        counters[RECENT_CLICKS] *= recent_kept
    counters[SHOWN] += shown
    counters[CLICKS] += clicks
    counters[RECENT_SHOWN] += shown
    counters[RECENT_CLICKS] += clicks
    counters[LAST_SECOND] = second


@kernel
def count_events(
    counters: Array,
    overall: Array,
    places: Array,
    seconds: Array,
    labels: Array,
    weights: Array,
    period_seconds: int,
    decays: Array,
) -> None:
    """Add events, in time order, to their keys' counters and to those of the whole log."""
    for i, place in enumerate(places):
        _count(overall, seconds[i], weights[i], weights[i] * labels[i], period_seconds, decays)
        if place >= 0:
            _count(counters[place], seconds[i], weights[i], weights[i] * labels[i], period_seconds, decays)


@kernel
def _logit(rate: float) -> float:
    return float(np.log(rate / (1 - rate)))


@kernel
def measure_rates(
    counters: Array,
    overall: Array,
    places: Array,
    period: int,
    period_seconds: int,
    decays: Array,
    prior_clicks: float,
    measures: Array,
) -> None:
    """Fill `measures`, in the order of RATE_MEASURES, for the keys that have a past."""
    average = (overall[CLICKS] + 1) / (overall[SHOWN] + 2)
    prior_rows = prior_clicks / min(average, 1 - average)
    average_logit = _logit(average)
    for i, place in enumerate(places):
        if place < 0:
            continue
        own = counters[place]
        # The long rate is smoothed towards the log's average, and the recent one towards the long one.
        # Both stand as of the key's last event: what a user last did still tells after a long absence.
        rate = (own[CLICKS] + prior_rows * average) / (own[SHOWN] + prior_rows)
        recent_rate = (own[RECENT_CLICKS] + prior_rows * rate) / (own[RECENT_SHOWN] + prior_rows)
        idle_periods = period - 1 - np.int64(own[LAST_SECOND]) // period_seconds
        measures[i, 0] = own[SHOWN] * np.exp(-decays[0] * idle_periods)
        measures[i, 1] = _logit(rate) - average_logit
        measures[i, 2] = own[RECENT_SHOWN] * np.exp(-decays[1] * idle_periods)
        measures[i, 3] = _logit(recent_rate) - average_logit
        measures[i, 4] = period * period_seconds - own[LAST_SECOND]


@kernel
def push_items(histories: Array, places: Array, items: Array) -> None:
    """Put each item at the front of its key's history, which drops the oldest."""
    for i, place in enumerate(places):
        if place >= 0:
            for position in range(histories.shape[1] - 1, 0, -1):
                histories[place, position] = histories[place, position - 1]
            histories[place, 0] = items[i]
