"""Logistic regression."""

from torch import Tensor

from ctrflow.models import CTRModel, Embedded


class LR(CTRModel):
    tuned = ()
    vectors_per_field = 0
    is_deep = False

    def forward(self, x: Embedded) -> Tensor:
        return x.first_order
