"""What data-parallel workers exchange: dense gradients, and the table rows that they touched."""

from collections.abc import Sequence

import torch
from torch import Tensor, distributed


class ProcessGroup:
    """A group of one process, which has nothing to exchange."""

    rank = 0
    workers = 1
    bytes_sent = 0
    steps = 0

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor with its sum over the workers."""

    def merge_rows(self, rows: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """The table rows that any worker touched, each with the sum of its gradients."""
        return rows, gradients


class DistributedGroup(ProcessGroup):
    """Every worker holds the whole table, and applies the same merged step to it."""

    def __init__(self) -> None:
        self.rank = distributed.get_rank()
        self.workers = distributed.get_world_size()

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        self.bytes_sent += flat.nbytes
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))

    def _all_gather(self, own: Tensor, counts: list[int]) -> Tensor:
        """Every worker's tensor, end to end. `counts` is their lengths."""
        padded = torch.cat([own, own.new_zeros(max(counts) - len(own), *own.shape[1:])])
        parts = [torch.empty_like(padded) for _ in counts]
        distributed.all_gather(parts, padded)
        self.bytes_sent += padded.nbytes
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    def merge_rows(self, rows: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        self.steps += 1
        counts = self._all_gather(rows.new_tensor([len(rows)]), [1] * self.workers).tolist()
        distinct, places = self._all_gather(rows, counts).unique(return_inverse=True)
        totals = gradients.new_zeros(len(distinct), gradients.shape[1])
        return distinct, totals.index_add_(0, places, self._all_gather(gradients, counts))
