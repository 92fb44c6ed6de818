"""How often the champion-challenger decision promotes a worse, an equal and a better model."""

import numpy as np
import polars as pl
from scipy.stats import norm

from ctrflow.config.sections.operation import Promote
from ctrflow.evaluation.challenge import Challenge
from ctrflow.evaluation.metrics import sigmoid

ROWS = 100_000
CLICK_RATE = 0.2
CHAMPION_AUC = 0.76


def promotion_rate(gap, trials=200, correlation=0.97):
    """Each model's score is normal within a class, so its true AUC is known exactly."""
    promoted = 0
    for seed in range(trials):
        rng = np.random.default_rng(seed)
        labels = (rng.random(ROWS) < CLICK_RATE).astype(np.int8)
        shared, scores = rng.normal(size=ROWS), []
        for auc in (CHAMPION_AUC, CHAMPION_AUC + gap):
            distance = np.sqrt(2) * norm.ppf(auc)
            x = distance * labels + np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.normal(size=ROWS)
            scores.append(sigmoid(distance * x - distance**2 / 2 + np.log(CLICK_RATE / (1 - CLICK_RATE))))
        promoted += not Challenge(labels, np.ones(ROWS), *scores).judge(Promote(), pl.DataFrame()).reasons
    return promoted / trials


if __name__ == "__main__":
    for gap in (-0.005, 0, 0.005):
        print(f"AUC {gap:+.3f}: promoted in {promotion_rate(gap):.1%} of 200 trials")
