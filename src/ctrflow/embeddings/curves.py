"""Smooth curves over each numeric field's buckets."""

import torch
from torch import Tensor, nn

from ctrflow.layout import RESERVED, Layout

# Each field has a straight line, and a curve with nine knots.
KNOTS = (2, 9)
# Every example moves the knots, so they learn at this share of the network's rate.
LEARNING_RATE_SCALE = 0.4


def _tents(buckets: int, knots: int) -> Tensor:
    """(buckets, knots): each bucket's weight on the knots to its left and right"""
    position = torch.linspace(0, 1, buckets)[:, None] * (knots - 1)
    return (1 - (position - torch.arange(knots)).abs()).clamp(min=0)


class NumericCurves(nn.Module):
    """Piecewise-linear curves, which the lookup adds to the buckets' own rows.

    Neighbouring buckets learn from each other through the curves, so buckets can be fine.
    """

    basis: Tensor

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        fields = layout.of_kind("numeric")
        basis = torch.zeros(len(fields), fields[0].size if fields else 0, sum(KNOTS))
        for rows, field in zip(basis, fields, strict=True):
            tents = torch.cat([_tents(field.buckets, knots) for knots in KNOTS], 1)
            rows[RESERVED : RESERVED + field.buckets] = LEARNING_RATE_SCALE * tents
        self.register_buffer("basis", basis, persistent=False)
        self.knots = nn.Parameter(torch.zeros(len(fields), sum(KNOTS), width))

    def forward(self) -> Tensor:
        """-> (table rows of the numeric fields, width)"""
        return (self.basis @ self.knots).flatten(0, 1)
