"""Run a network over examples, a block at a time."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ctrflow.embeddings.embedded import Embedded
from ctrflow.embeddings.store import Store, TableSpec
from ctrflow.embeddings.torch_store import TorchStore
from ctrflow.layout import Array, Examples
from ctrflow.training.network import Network

BLOCK_CELLS = 160_000


def fastest_store(spec: TableSpec, device: str, dtype: torch.dtype = torch.float32) -> Store:
    if device != "cpu":
        return TorchStore(spec, device)
    from ctrflow.embeddings.numba_store import NumbaStore  # A GPU host need not have Numba.

    return NumbaStore(spec, dtype)


def embedded_blocks(store: Store, table: Tensor, network: Network, examples: Examples) -> Iterator[Embedded]:
    curves = network.curves()
    size = min(8192, max(256, BLOCK_CELLS // examples.ids.shape[1]))
    for start in range(0, len(examples), size):
        block = examples[start : start + size]
        ids = torch.tensor(block.ids, device=table.device)
        values = torch.tensor(block.values, device=table.device)
        yield store.look_up(table, curves, ids, values)


@torch.no_grad()
def predict(store: Store, table: Tensor, network: Network, examples: Examples) -> Array:
    """float32 logits (rows, labels), from a network in evaluation mode"""
    logits = [network(x) for x in embedded_blocks(store, table, network, examples)]
    return torch.cat(logits).cpu().numpy() if logits else np.empty((0, network.shape.labels), np.float32)
