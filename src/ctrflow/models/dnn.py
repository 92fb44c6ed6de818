"""An MLP over the fields' vectors."""

from torch import Tensor

from ctrflow.models import CTRModel, Embedded, ModelSettings, Shape
from ctrflow.models.layers import MLP


class DNN(CTRModel):
    def __init__(self, shape: Shape, settings: ModelSettings) -> None:
        super().__init__(shape, settings)
        self.mlp = MLP(shape.flat, shape.labels, settings)

    def forward(self, x: Embedded) -> Tensor:
        logits: Tensor = self.mlp(x.flat())
        return logits
