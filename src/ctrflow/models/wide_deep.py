"""Wide & Deep (Cheng et al., DLRS 2016). Only the wide part sees the crosses."""

from dataclasses import replace

from torch import Tensor

from ctrflow.models import CTRModel, Embedded, ModelSettings, Shape
from ctrflow.models.layers import MLP


class WideAndDeep(CTRModel):
    def __init__(self, shape: Shape, settings: ModelSettings) -> None:
        super().__init__(shape, settings)
        self.deep_fields = shape.fields - shape.crosses
        self.mlp = MLP(self.deep_fields * shape.dim + shape.dense, shape.labels, settings)

    def forward(self, x: Embedded) -> Tensor:
        without_crosses = replace(x, fields=x.fields[:, : self.deep_fields])
        deep: Tensor = self.mlp(without_crosses.flat())
        return x.first_order + deep
