"""DCN V2 (Wang et al., WWW 2021): a cross network beside an MLP."""

from dataclasses import dataclass

from torch import Tensor, nn

from ctrflow.models import CTRModel, Embedded, ModelSettings, Shape
from ctrflow.models.layers import MLP


@dataclass(frozen=True)
class DCNSettings(ModelSettings):
    cross_layers: int = 2
    rank: int = 32
    """Of each cross layer's matrix, W = U V. With 0 it is a full matrix."""

    def __post_init__(self) -> None:
        if self.cross_layers < 1 or self.rank < 0:
            raise ValueError("cross_layers must be 1 or more, and rank 0 or more")


def _cross_matrix(width: int, rank: int) -> nn.Module:
    if rank == 0:
        return nn.Linear(width, width)
    return nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, width))


class DCNv2(CTRModel):
    Settings = DCNSettings

    def __init__(self, shape: Shape, settings: DCNSettings) -> None:
        super().__init__(shape, settings)
        self.mlp = MLP(shape.flat, shape.labels, settings)
        self.cross = nn.ModuleList(_cross_matrix(shape.flat, settings.rank) for _ in range(settings.cross_layers))
        self.head = nn.Linear(shape.flat, shape.labels, bias=False)

    def forward(self, x: Embedded) -> Tensor:
        x0 = x.flat()
        crossed = x0
        for matrix in self.cross:
            crossed = x0 * matrix(crossed) + crossed  # x_{l+1} = x_0 * (W x_l + b) + x_l
        logits: Tensor = self.head(crossed) + self.mlp(x0)
        return logits
