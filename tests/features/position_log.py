"""A log whose old ranker favoured some ads for no reason."""

import numpy as np
import polars as pl

ADS = 60
POSITION_BIAS = -1.1 * np.log(np.arange(1, 7))


def confounded_log(rows, strength, seed=0):
    """-> the log, and each ad's true appeal. `strength` is the spread of the ranker's favour over that of its noise."""
    rng = np.random.default_rng(seed)
    appeal = rng.normal(0, 0.7, ADS)
    favour = rng.normal(0, strength, ADS)
    pages = rng.integers(ADS, size=(rows // len(POSITION_BIAS), len(POSITION_BIAS)))
    order = np.argsort(-favour[pages] + rng.normal(size=pages.shape), axis=1)
    ad = np.take_along_axis(pages, order, 1).ravel()
    place = np.tile(np.arange(len(POSITION_BIAS)), len(pages))
    device = rng.integers(3, size=len(ad))
    logit = -0.7 + appeal[ad] + POSITION_BIAS[place] + 0.2 * device
    log = {
        "time": 1_704_067_200 + np.arange(len(ad)) * 2 * 86_400 // len(ad),
        "ad": [f"a{number}" for number in ad],
        "device": [f"d{number}" for number in device],
        "position": place + 1,
        "click": (rng.random(len(ad)) < 1 / (1 + np.exp(-logit))).astype(np.int8),
    }
    return pl.DataFrame(log), appeal


def candidates():
    return pl.DataFrame({"ad": [f"a{number}" for number in range(ADS)], "device": "d1", "time": 1_704_200_000})
