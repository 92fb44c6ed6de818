"""How to train, as plain numbers."""

from dataclasses import dataclass

# The table's step, which `TorchTable.update` defines.
MEMORY = 0.9
FLOOR = 4.0
WEIGHT_RATE = 0.3

VECTOR_SCALE = 0.001
# In training this share of ids is replaced with "unknown", so that every field learns that vector.
UNKNOWN_SHARE = 0.002


@dataclass(frozen=True)
class Recipe:
    """The settings page explains these, under `train`."""

    batch_size: int = 4096
    max_epochs: int = 1
    patience: float = 1.0
    learning_rate: float = 0.002
    table_learning_rate: float = 0.008
    table_decay: float = 1.0
    cooldown: float = 0.3
    averaging: float = 0.25
    seed: int = 0
    device: str = "cpu"
    precision: str = "float32"
