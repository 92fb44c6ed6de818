"""The factorization machine (Rendle, ICDM 2010)."""

from torch import Tensor

from ctrflow.models import CTRModel, Embedded


class FM(CTRModel):
    tuned = ("embedding_dim",)
    is_deep = False

    def forward(self, x: Embedded) -> Tensor:
        return x.first_order + x.pairs
