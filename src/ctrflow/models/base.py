"""What a model is given, and what it must give back."""

from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor, nn

from ctrflow.embeddings.embedded import Embedded


@dataclass(frozen=True)
class Shape:
    """The sizes of what `forward` is given."""

    fields: int
    dim: int
    labels: int = 1
    dense: int = 0
    crosses: int = 0
    """How many of the last fields are crosses of others."""
    sequences: dict[str, int] = field(default_factory=dict)
    """The length of each of `Embedded.sequences`."""
    names: tuple[str, ...] = ()
    """The fields' names, in order."""

    @property
    def flat(self) -> int:
        """The width of `Embedded.flat()`."""
        return self.fields * self.dim + self.dense


@dataclass(frozen=True)
class ModelSettings:
    """The `model` section of params.yaml, with `auto` resolved. A subclass's own fields are set in `model.options`."""

    embedding_dim: int = 10
    hidden: tuple[int, ...] = (256, 128)
    activation: str = "relu"
    dropout: float = 0.0
    batch_norm: bool = False


class CTRModel(nn.Module):
    """From the looked-up vectors to logits. The table, the bias, training and export are not its concern."""

    Settings: ClassVar[type[ModelSettings]] = ModelSettings

    tuned: ClassVar[tuple[str, ...]] = ("embedding_dim", "hidden", "dropout", "batch_norm")
    """The settings that the search and `tune` may move."""
    vectors_per_field: ClassVar[int] = 1
    """`shape.dim` is this many times `embedding_dim`."""
    is_deep: ClassVar[bool] = True
    """If not, lists are never pooled by attention, and training stays in float32."""
    reads_sequences: ClassVar[bool] = False
    """Whether `Embedded.sequences` is to hold every list."""
    has_towers: ClassVar[bool] = False
    """Whether each label has layers of its own. If not, a deep model may get a small MLP for all but the click."""
    pretrained_by: ClassVar[str | None] = None
    """The name of a model that is trained first, and whose table this one starts from."""

    def __init__(self, shape: Shape, settings: ModelSettings) -> None:
        super().__init__()
        self.shape = shape
        self.settings = settings

    def forward(self, x: Embedded) -> Tensor:
        """-> logits (rows, labels)"""
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def branches(self, x: Embedded) -> list[Tensor]:
        """In training: logits whose mean is the prediction. Where there are several, each also learns that mean."""
        return [self(x)]
