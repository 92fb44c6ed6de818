"""FinalNet (Zhu et al., SIGIR 2023): two blocks of factorized interaction layers, which teach each other."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ctrflow.models import CTRModel, Embedded, ModelSettings, Shape
from ctrflow.models.layers import ACTIVATIONS, Dropout


@dataclass(frozen=True)
class FinalSettings(ModelSettings):
    field_gate: bool = True
    """Whether the first block also sees each vector gated by a mix of all fields' vectors."""


class FactorizedInteraction(nn.Module):
    """[h, h * g], where h and g are linear in the input. Each layer doubles the degree of the interactions."""

    def __init__(self, inputs: int, half_width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, 2 * half_width)

    def forward(self, inputs: Tensor) -> Tensor:
        h, g = self.linear(inputs).chunk(2, 1)
        return torch.cat([h, h * g], 1)


def _block(inputs: int, outputs: int, settings: ModelSettings) -> nn.Sequential:
    block = nn.Sequential()
    for width in settings.hidden:
        half_width = (width + 1) // 2
        block.append(FactorizedInteraction(inputs, half_width))
        inputs = 2 * half_width
        if settings.batch_norm:
            block.append(nn.BatchNorm1d(inputs))
        block.append(ACTIVATIONS[settings.activation]())
        block.append(Dropout(settings.dropout))
    return block.append(nn.Linear(inputs, outputs, bias=False))


class FinalNet(CTRModel):
    Settings = FinalSettings

    def __init__(self, shape: Shape, settings: FinalSettings) -> None:
        super().__init__(shape, settings)
        self.gate = None
        first_inputs = shape.flat
        if settings.field_gate:
            self.gate = nn.Linear(shape.fields, shape.fields)
            nn.init.zeros_(self.gate.weight)
            nn.init.ones_(self.gate.bias)
            first_inputs += shape.fields * shape.dim
        self.first = _block(first_inputs, shape.labels, settings)
        self.second = _block(shape.flat, shape.labels, settings)

    def branches(self, x: Embedded) -> list[Tensor]:
        gated = x
        if self.gate is not None:
            gates = self.gate(x.fields.transpose(1, 2)).transpose(1, 2)
            gated = replace(x, fields=torch.cat([x.fields, x.fields * gates], 1))
        return [self.first(gated.flat()), self.second(x.flat())]

    def forward(self, x: Embedded) -> Tensor:
        first, second = self.branches(x)
        return (first + second) / 2
