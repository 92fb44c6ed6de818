"""Logistic regression beside an MLP."""

from torch import Tensor

from ctrflow.models import CTRModel, Embedded, ModelSettings, Shape
from ctrflow.models.layers import MLP


class LRAndDNN(CTRModel):
    def __init__(self, shape: Shape, settings: ModelSettings) -> None:
        super().__init__(shape, settings)
        self.mlp = MLP(shape.flat, shape.labels, settings)

    def forward(self, x: Embedded) -> Tensor:
        deep: Tensor = self.mlp(x.flat())
        return x.first_order + deep
