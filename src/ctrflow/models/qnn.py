"""QNN-alpha (Li et al., KDD 2025): quadratic layers with a Khatri-Rao product, trained as their own ensemble."""

from dataclasses import dataclass

from torch import Tensor, nn

from ctrflow.models import CTRModel, Embedded, ModelSettings, Shape
from ctrflow.models.layers import ACTIVATIONS, Dropout


@dataclass(frozen=True)
class QNNSettings(ModelSettings):
    layers: int = 1
    rows: int = 4
    """Of the Khatri-Rao product: how many gates each input has."""

    def __post_init__(self) -> None:
        if self.layers < 1 or self.rows < 1:
            raise ValueError("layers and rows must be 1 or more")


class QuadraticLayer(nn.Module):
    """x + sum_r x * activation(W_r x), with one head. The activation is inside the product, and none follows it."""

    def __init__(self, width: int, settings: QNNSettings) -> None:
        super().__init__()
        self.rows = settings.rows
        self.gates = nn.Sequential(nn.Linear(width, settings.rows * width))
        if settings.batch_norm:
            self.gates.append(nn.BatchNorm1d(settings.rows * width))
        self.gates.append(ACTIVATIONS[settings.activation]())
        self.gates.append(Dropout(settings.dropout))

    def forward(self, x: Tensor) -> Tensor:
        gates: Tensor = self.gates(x).view(-1, self.rows, x.shape[1])
        return x + x * gates.sum(1)


class QNN(CTRModel):
    Settings = QNNSettings
    tuned = ("embedding_dim", "dropout", "batch_norm")

    def __init__(self, shape: Shape, settings: QNNSettings) -> None:
        super().__init__(shape, settings)
        self.layers = nn.Sequential()
        for _ in range(settings.layers):
            self.layers.append(QuadraticLayer(shape.flat, settings))
            self.layers.append(Dropout(settings.dropout))
        self.head = nn.Linear(shape.flat, shape.labels, bias=False)

    def forward(self, x: Embedded) -> Tensor:
        logits: Tensor = self.head(self.layers(x.flat()))
        return logits

    def branches(self, x: Embedded) -> list[Tensor]:
        """The self-ensemble loss: two passes, which differ only by their dropout."""
        return [self(x), self(x)] if self.settings.dropout else [self(x)]
