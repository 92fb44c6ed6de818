"""What the lookup hands to a model."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sequence:
    """A list field's items, not pooled."""

    vectors: Tensor
    """(rows, length, dim), zero at padding"""
    weights: Tensor
    """(rows, length): each item's share of the pooled vector, zero at padding"""

    @property
    def mask(self) -> Tensor:
        """(rows, length): True at an item, False at padding"""
        return self.weights != 0


@dataclass(frozen=True)
class Embedded:
    fields: Tensor
    """(rows, fields, dim): a vector for each field. A list's items are pooled into one."""
    first_order: Tensor
    """(rows, labels): the sum of the values' weights, which is logistic regression's logit"""
    pairs: Tensor
    """(rows, 1): the sum of <v_i, v_j> over pairs of fields, which the lookup gets nearly for free"""
    dense: Tensor
    """(rows, dense): numbers that bypass the table"""
    sequences: dict[str, Sequence]
    """By field: the lists that are pooled by attention, and all others if the model sets `reads_sequences`."""

    def flat(self) -> Tensor:
        """(rows, fields * dim + dense): the vectors end to end, then the dense inputs"""
        vectors = self.fields.flatten(1)
        if self.dense.shape[1] == 0:
            return vectors
        return torch.cat([vectors, self.dense.to(vectors.dtype)], 1)


def pair_sum(vectors: Tensor) -> Tensor:
    """(rows, fields, k) -> (rows, 1): the sum over pairs of <v_i, v_j>, in O(fields * k)."""
    return 0.5 * (vectors.sum(1).square() - vectors.square().sum(1)).sum(1, keepdim=True)
