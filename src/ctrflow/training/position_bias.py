"""A bias for each position. It is added to the logit after the model, so it can't change the order of items."""

import torch
from torch import Tensor, nn

from ctrflow.evaluation.metrics import sigmoid
from ctrflow.layout import NO_POSITION, POSITION_PLACES, Array, Examples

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
    def set_average(self, examples: Examples, logits: Array, click_scale: float) -> None:
        """Give "no position" the bias with which these rows expect as many clicks as at their own positions.

        `logits` (rows, labels) are calibrated, which multiplied the click's by `click_scale`.
        """
        biases = self(torch.tensor(examples.values[:, -1])).numpy()
        for label, (own, logit) in enumerate(zip(biases.T, logits.T, strict=True)):
            scale = click_scale if label == 0 else 1.0
            expected = sigmoid(logit) @ examples.weights
            low = float(own.min())
            high = float(own.max())
            for _ in range(_BISECTIONS):
                middle = (low + high) / 2
                if sigmoid(logit + scale * (middle - own)) @ examples.weights < expected:
                    low = middle
                else:
                    high = middle
            self.weight[NO_POSITION, label] = (low + high) / 2 / GAIN
