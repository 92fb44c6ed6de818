"""Models as users write them, well and badly."""

from dataclasses import dataclass

import torch
from torch import nn

from ctrflow.models import CTRModel, ModelSettings


@dataclass(frozen=True)
class Heads(ModelSettings):
    heads: int = 2
    widths: tuple[int, ...] = (16,)


class Attentive(CTRModel):
    Settings = Heads
    reads_sequences = True

    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.attention = nn.MultiheadAttention(shape.dim, settings.heads, batch_first=True)
        self.norm = nn.BatchNorm1d(shape.fields)
        width = settings.widths[0]
        self.head = nn.Sequential(
            nn.LazyLinear(width, bias=False), nn.BatchNorm1d(width), nn.GELU(), nn.Linear(width, shape.labels)
        )

    def forward(self, x):
        tags = x.sequences["tags"]
        mixed = self.norm(x.fields + self.attention(x.fields, x.fields, x.fields)[0])
        largest = tags.vectors.masked_fill(~tags.mask[..., None], -1).amax(1)
        logits = x.first_order
        logits += self.head(torch.cat([mixed.reshape(x.fields.shape[0], -1), largest], 1))
        return logits


class Transformer(CTRModel):
    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.encoder = nn.TransformerEncoderLayer(shape.dim, 2, 32, activation="gelu", batch_first=True)
        self.head = nn.Linear(shape.fields * shape.dim, shape.labels)

    def forward(self, x):
        return self.head(self.encoder(x.fields).contiguous().view(len(x.fields), -1)) + x.first_order


class Plain(CTRModel):
    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.head = nn.Linear(shape.fields * shape.dim, shape.labels)

    def forward(self, x):
        return self.head(x.fields.flatten(1)) + x.first_order


class BeyondTheTracer(Plain):
    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.norm = nn.RMSNorm(shape.fields, eps=0.01)
        self.hidden = nn.Linear(shape.fields * shape.dim, shape.fields * shape.dim)

    def forward(self, x):
        return self.head(self.hidden(self.norm(x.fields.mT).flatten(1))) + x.first_order


class Flat(Plain):
    def forward(self, x):
        return super().forward(x)[:, 0]


class MixesRows(Plain):
    def forward(self, x):
        return super().forward(x) - x.first_order.mean(0)


class NotInOnnx(Plain):
    def forward(self, x):
        return super().forward(x) + torch.special.bessel_j0(x.first_order)
