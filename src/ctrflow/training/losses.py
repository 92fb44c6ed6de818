"""What a step minimises: the mean of the labels' loglosses."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from ctrflow.layout import Examples
from ctrflow.more_labels import CLICK, NO_LABEL, MoreLabels, first_of_chain
from ctrflow.training.batches import Batch

LEAST_RATE = 1e-6
BASE_RATE_ROWS = 1 << 20


class Loss(nn.Module):
    firsts: Tensor
    loss_weights: Tensor
    non_click_boosts: Tensor

    def __init__(self, more_labels: MoreLabels = (), logit_offset: float = 0.0) -> None:
        """`logit_offset` is the logarithm of the share of non-clicks that the training rows have kept."""
        super().__init__()
        self.more_labels = more_labels
        self.is_sampled = logit_offset != 0
        firsts = torch.tensor([CLICK, *(first_of_chain(label, more_labels) for label in more_labels)])
        self.register_buffer("firsts", firsts)
        self.register_buffer("loss_weights", torch.tensor([1.0, *(label.loss_weight for label in more_labels)]))
        # A shift of the click's logit makes up for dropped non-clicks, also in the labels that are given the click.
        # For any other label, each non-click that was kept must count for those that were not.
        self.register_buffer("non_click_boosts", (firsts != CLICK) * math.expm1(-logit_offset))

    def weights(self, labels: Tensor, row_weights: Tensor) -> Tensor:
        """-> (rows, labels): how much each row counts for each label"""
        weights = row_weights[:, None]
        if not self.more_labels:
            return weights
        weights = weights * self.loss_weights * (labels.index_select(1, self.firsts) != NO_LABEL)
        if self.is_sampled:
            weights = weights * (1 + self.non_click_boosts * (1 - labels[:, CLICK, None]))
        return weights

    def base_rates(self, examples: Examples) -> list[float]:
        """Each head's share of positives, where its bias starts."""
        sample = examples.spread(BASE_RATE_ROWS)
        labels = sample.label_columns
        weights = self.weights(torch.tensor(labels), torch.tensor(sample.weights)).numpy()
        weights = weights * (labels != NO_LABEL) + 1e-30
        rates = [np.average(own, weights=own_weights) for own, own_weights in zip(labels.T, weights.T, strict=True)]
        for label in self.more_labels:
            if label.given is not None:
                given_rate = np.average(labels[:, label.given], weights=weights[:, label.column])
                rates[label.column] /= max(given_rate, LEAST_RATE)
        return [float(np.clip(rate, LEAST_RATE, 1 - LEAST_RATE)) for rate in rates]

    def forward(self, branches: list[Tensor], batch: Batch) -> tuple[Tensor, Tensor]:
        """The prediction's logloss, and the loss to minimise, which adds each branch's distance from the prediction."""
        weights = self.weights(batch.labels, batch.weights)
        logits = branches[0] if len(branches) == 1 else torch.stack(branches).mean(0)
        logloss = binary_cross_entropy_with_logits(*self._over_all_impressions(logits, batch.labels), weights)
        if len(branches) == 1:
            return logloss, logloss
        consensus = logits.detach().sigmoid()
        distances = (binary_cross_entropy_with_logits(branch, consensus, weights) for branch in branches)
        return logloss, sum(distances, logloss)

    def _over_all_impressions(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """ESMM's loss judges a conversion by P(click) * P(conversion | click), on every row."""
        conditional = [(label.column, label.given) for label in self.more_labels if label.given is not None]
        if not conditional:
            return logits, labels
        columns = list(logits.unbind(1))
        targets = list(labels.unbind(1))
        for own, given in conditional:
            # A missing conversion takes its expected value. To drop its click, and keep the non-clicks, would bias.
            expected = targets[given] * columns[own].detach().sigmoid()
            targets[own] = torch.where(targets[own] == NO_LABEL, expected, targets[own])
            columns[own] = _logit_of_product(columns[given], columns[own])
        return torch.stack(columns, 1), torch.stack(targets, 1)


def _logit_of_product(a: Tensor, b: Tensor) -> Tensor:
    """logit(sigmoid(a) * sigmoid(b)), whose odds against are e^-a + e^-b + e^-(a + b)."""
    return -torch.stack([-a, -b, -a - b]).logsumexp(0)
