"""MMoE (Ma et al., KDD 2018): each label mixes the same experts with a gate of its own, and has its own tower."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ctrflow.models import CTRModel, Embedded, ModelSettings, Shape
from ctrflow.models.layers import MLP


@dataclass(frozen=True)
class MMoESettings(ModelSettings):
    experts: int = 3
    """Each has the layers of `hidden`."""
    width: int = 32
    """Of an expert's output, and of the one hidden layer in each label's tower."""

    def __post_init__(self) -> None:
        if self.experts < 1 or self.width < 1:
            raise ValueError("experts and width must be 1 or more")


class MMoE(CTRModel):
    Settings = MMoESettings
    has_towers = True

    def __init__(self, shape: Shape, settings: MMoESettings) -> None:
        super().__init__(shape, settings)
        self.experts = nn.ModuleList(MLP(shape.flat, settings.width, settings) for _ in range(settings.experts))
        self.gates = nn.Linear(shape.flat, shape.labels * settings.experts)
        tower = replace(settings, hidden=(settings.width,), dropout=0.0)
        self.towers = nn.ModuleList(MLP(settings.width, 1, tower) for _ in range(shape.labels))

    def forward(self, x: Embedded) -> Tensor:
        inputs = x.flat()
        experts = torch.stack([expert(inputs) for expert in self.experts], 1)  # (rows, experts, width)
        gates = self.gates(inputs).view(-1, self.shape.labels, len(self.experts)).softmax(2)
        mixtures = (gates @ experts).unbind(1)  # For each label, (rows, width)
        logits = [tower(mixture) for tower, mixture in zip(self.towers, mixtures, strict=True)]
        return x.first_order + torch.cat(logits, 1)
