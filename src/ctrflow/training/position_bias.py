"""A bias for each position. It is added to the logit after the model, so it can't change the order of items."""

import torch
from torch import Tensor, nn

from ctrflow.evaluation.by_label import Calibration
from ctrflow.evaluation.metrics import sigmoid
from ctrflow.layout import NO_POSITION, POSITION_PLACES, Array, Examples
from ctrflow.more_labels import MoreLabels, chained

# Adam moves a weight by about its learning rate a step. At that pace the items' vectors would have taken the credit
# for their positions long before the biases were grown, so these move this many times faster.
GAIN = 30.0
_BISECTIONS = 24


class PositionBias(nn.Module):
    def __init__(self, labels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(POSITION_PLACES, labels))

    def forward(self, places: Tensor) -> Tensor:
        """places (rows,), as floats -> (rows, labels)"""
        return GAIN * self.weight.index_select(0, places.long())

    @torch.no_grad()
    def set_average(
        self, examples: Examples, logits: Array, calibrations: list[Calibration], more_labels: MoreLabels
    ) -> None:
        """Give "no position" the bias with which these rows expect as many clicks as at their own positions.

        `logits` (rows, labels) have been through `calibrations`.
        """
        biases = self(torch.tensor(examples.values[:, -1])).numpy()
        probabilities = chained(sigmoid(logits), more_labels)
        given = {label.column: label.given for label in more_labels if label.given is not None}
        for label, (own, logit) in enumerate(zip(biases.T, logits.T, strict=True)):
            scale, _ = calibrations[label]
            # A conversion's head counts as far as a click is likely.
            weights = examples.weights * probabilities[:, given[label]] if label in given else examples.weights
            expected = sigmoid(logit) @ weights
            low = float(own.min())
            high = float(own.max())
            for _ in range(_BISECTIONS):
                middle = (low + high) / 2
                if sigmoid(logit + scale * (middle - own)) @ weights < expected:
                    low = middle
                else:
                    high = middle
            self.weight[NO_POSITION, label] = (low + high) / 2 / GAIN
