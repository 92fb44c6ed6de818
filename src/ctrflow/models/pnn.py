"""The product-based neural network (Qu et al., ICDM 2016): an MLP over the vectors and their products."""

import torch
from torch import Tensor

from ctrflow.models import CTRModel, Embedded, ModelSettings, Shape
from ctrflow.models.layers import MLP


class PNN(CTRModel):
    has_inner_products = True
    has_outer_product = True
    upper_triangle: Tensor

    def __init__(self, shape: Shape, settings: ModelSettings) -> None:
        super().__init__(shape, settings)
        first, second = torch.triu_indices(shape.fields, shape.fields, 1)
        self.register_buffer("upper_triangle", first * shape.fields + second, persistent=False)
        inputs = shape.flat
        if self.has_inner_products:
            inputs += len(self.upper_triangle)
        if self.has_outer_product:
            inputs += shape.dim**2
        self.mlp = MLP(inputs, shape.labels, settings)

    def forward(self, x: Embedded) -> Tensor:
        parts = [x.flat()]
        if self.has_inner_products and self.shape.fields > 1:
            inner = (x.fields @ x.fields.transpose(1, 2).contiguous()).flatten(1)
            parts.append(inner.gather(1, self.upper_triangle.expand(inner.shape[0], -1)))
        if self.has_outer_product:
            # The paper's superposition: one outer product, of the summed vectors.
            summed = x.fields.sum(1)
            parts.append((summed[:, :, None] * summed[:, None, :]).flatten(1))
        logits: Tensor = self.mlp(torch.cat(parts, 1))
        return logits
