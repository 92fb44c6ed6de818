"""A small MLP that only the labels beside the click read.

A model's own layers are shaped mostly by the click. Without these, a rare label does worse than in a model of its own.
"""

from dataclasses import replace

from torch import Tensor, nn

from ctrflow.embeddings.embedded import Embedded
from ctrflow.models import ModelSettings, Shape
from ctrflow.models.layers import MLP

UNITS_PER_LABEL = 32


class Towers(nn.Module):
    def __init__(self, shape: Shape, settings: ModelSettings) -> None:
        super().__init__()
        labels = shape.labels - 1
        self.mlp = MLP(shape.flat, labels, replace(settings, hidden=(UNITS_PER_LABEL * labels,), dropout=0.0))

    def forward(self, x: Embedded) -> Tensor:
        """-> (rows, labels), to be added to the model's logits. The click's column is zero."""
        return nn.functional.pad(self.mlp(x.flat()), (1, 0))
