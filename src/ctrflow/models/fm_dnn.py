"""An FM beside an MLP, each with vectors of its own."""

from dataclasses import replace

from torch import Tensor

from ctrflow.embeddings.embedded import pair_sum
from ctrflow.models import CTRModel, Embedded, ModelSettings, Shape
from ctrflow.models.layers import MLP


class FMAndDNN(CTRModel):
    vectors_per_field = 2

    def __init__(self, shape: Shape, settings: ModelSettings) -> None:
        super().__init__(shape, settings)
        self.mlp = MLP(shape.fields * settings.embedding_dim + shape.dense, shape.labels, settings)

    def forward(self, x: Embedded) -> Tensor:
        fm_vectors, deep_vectors = x.fields.split(self.settings.embedding_dim, 2)
        deep: Tensor = self.mlp(replace(x, fields=deep_vectors).flat())
        # The pair sum is a difference of large terms, which bfloat16 would lose.
        return x.first_order + pair_sum(fm_vectors.float()) + deep
