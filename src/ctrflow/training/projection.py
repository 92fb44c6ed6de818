"""How a row's own vector, such as a picture's or a sentence's embedding, becomes a field like any other."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ctrflow.embeddings.embedded import Embedded, pair_sum
from ctrflow.embeddings.store import TableSpec

# Adam moves all of a map's weights at once. Scaled by this over their number, maps of any length learn equally fast.
GAIN = 8.0


class Projection(nn.Module):
    """A linear map for each projected field, from its numbers to a first-order weight and a vector."""

    one_hot: Tensor

    def __init__(self, spec: TableSpec) -> None:
        super().__init__()
        self.spec = spec
        fields = spec.layout.fields
        places = [place for place, field in enumerate(fields) if field.projected]
        self.lengths = [fields[place].projected for place in places]
        self.weights = nn.ParameterList(torch.zeros(length, spec.width) for length in self.lengths)
        self.register_buffer("one_hot", torch.eye(len(fields))[places, :, None], persistent=False)

    def forward(self, x: Embedded) -> Embedded:
        """`x.dense` starts with the fields' numbers. They are added to what the table gave, and leave `dense`."""
        labels = self.spec.labels
        fields = x.fields
        first_order = x.first_order
        start = 0
        for length, weights, one_hot in zip(self.lengths, self.weights, self.one_hot, strict=True):
            row = x.dense[:, start : start + length] @ (weights * (GAIN / length))
            first_order = first_order + row[:, :labels]
            fields = fields + one_hot.to(fields.dtype) * row[:, None, labels:].to(fields.dtype)
            start += length
        pairs = pair_sum(fields.float())
        return replace(x, fields=fields, first_order=first_order, pairs=pairs, dense=x.dense[:, start:])
