"""What data-parallel workers exchange: dense gradients, and the table rows that they touched."""

from collections.abc import Sequence

import torch
from torch import Tensor, distributed


class Team:
    """A team of one, which has nothing to exchange."""

    rank, workers, bytes_sent, steps = 0, 1, 0, 0

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor with its sum over the workers."""

    def merge_rows(self, rows: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        return rows, gradients


class DistributedTeam(Team):
    """Every worker holds the whole table, and applies the same merged step to it."""

    def __init__(self) -> None:
        self.rank, self.workers = distributed.get_rank(), distributed.get_world_size()

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        self.bytes_sent += flat.nbytes
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))

    def _gather(self, own: Tensor, counts: list[int]) -> Tensor:
        padded = torch.cat([own, own.new_zeros(max(counts) - len(own), *own.shape[1:])])
        parts = [torch.empty_like(padded) for _ in counts]
        distributed.all_gather(parts, padded)
        self.bytes_sent += padded.nbytes
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    def merge_rows(self, rows: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        self.steps += 1
        counts = self._gather(rows.new_tensor([len(rows)]), [1] * self.workers).tolist()
        rows, places = self._gather(rows, counts).unique(return_inverse=True)
        return rows, gradients.new_zeros(len(rows), gradients.shape[1]).index_add_(
            0, places, self._gather(gradients, counts)
        )
