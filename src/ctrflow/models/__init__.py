"""Everything above the lookup. Each file but `base` and `layers` is one model, and its name is the `model.name`."""

from ctrflow.embeddings.embedded import Embedded, Sequence
from ctrflow.models.base import CTRModel, ModelSettings, Shape

__all__ = ["CTRModel", "Embedded", "ModelSettings", "Sequence", "Shape"]
