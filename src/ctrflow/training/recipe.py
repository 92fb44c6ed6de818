"""How to train, as plain numbers."""

from dataclasses import dataclass

import torch

_CPU = torch.cpu.get_capabilities()
CPU_HAS_BFLOAT16 = bool(_CPU.get("avx512_bf16") or _CPU.get("amx_bf16"))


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
