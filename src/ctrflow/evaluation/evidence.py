"""What a contest showed, in a form that adds up over days."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Evidence:
    """Challenger minus champion on some test rows, with standard errors. Figures that played no part are 0."""

    rows: int
    auc: float = 0.0
    auc_error: float = 0.0
    logloss: float = 0.0
    """As a share of the champion's logloss."""
    logloss_error: float = 0.0
    until: int | None = None
    """The time of the newest row. A later contest counts only newer ones."""
    ndcg: float = 0.0
    ndcg_error: float = 0.0


def pool(parts: Sequence[Evidence]) -> Evidence:
    """The mean of contests that share no row, weighted by their rows."""
    rows = sum(part.rows for part in parts)
    return Evidence(
        rows=rows,
        auc=sum(part.rows * part.auc for part in parts) / rows,
        auc_error=math.hypot(*(part.rows * part.auc_error for part in parts)) / rows,
        logloss=sum(part.rows * part.logloss for part in parts) / rows,
        logloss_error=math.hypot(*(part.rows * part.logloss_error for part in parts)) / rows,
        ndcg=sum(part.rows * part.ndcg for part in parts) / rows,
        ndcg_error=math.hypot(*(part.rows * part.ndcg_error for part in parts)) / rows,
    )
