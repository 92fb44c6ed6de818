"""A model, with the parts that every model gets: the biases, attention over lists, and the numeric curves."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ctrflow.embeddings.curves import NumericCurves
from ctrflow.embeddings.embedded import Embedded, Sequence
from ctrflow.embeddings.store import TableSpec
from ctrflow.errors import CtrflowError, UsageError
from ctrflow.layout import Layout
from ctrflow.models import Shape
from ctrflow.models.layers import TargetAttention
from ctrflow.training.architecture import Architecture
from ctrflow.training.position_bias import PositionBias
from ctrflow.training.projection import Projection
from ctrflow.training.towers import Towers


def _shape(spec: TableSpec) -> Shape:
    layout = spec.layout
    return Shape(
        fields=len(layout.fields),
        dim=spec.dim,
        labels=spec.labels,
        dense=layout.dense,
        crosses=len(layout.of_kind("cross")),
        sequences={field.name: field.slots for field in layout.fields if field.name in spec.sequences},
        names=tuple(field.name for field in layout.fields),
    )


def made_up_input(shape: Shape, rows: int, seed: int = 0) -> Embedded:
    """Random numbers of the right shapes, to try or trace a model with. torch's own random stream is not touched."""
    generator = torch.Generator().manual_seed(seed)

    def numbers(*sizes: int) -> Tensor:
        return 0.1 * torch.randn(rows, *sizes, generator=generator)

    sequences = {}
    for name, length in shape.sequences.items():
        is_item = torch.arange(length) <= torch.arange(rows)[:, None] % length
        sequences[name] = Sequence(numbers(length, shape.dim) * is_item[..., None], is_item / is_item.sum(1, True))
    return Embedded(
        numbers(shape.fields, shape.dim), numbers(shape.labels), numbers(1), numbers(shape.dense), sequences
    )


class Network(nn.Module):
    """All that Adam trains. The table has an optimiser of its own."""

    def __init__(self, layout: Layout, architecture: Architecture, labels: int = 1) -> None:
        super().__init__()
        self.spec = architecture.table_spec(layout, labels)
        self.shape = _shape(self.spec)
        self.input_shape = replace(self.shape, dense=layout.value_columns - layout.valued_slots)
        """Of what the lookup gives: `dense` starts with any projected numbers, and ends with any position."""
        self.projection = Projection(self.spec) if layout.projected_columns else None
        self.position_bias = PositionBias(labels) if layout.has_position else None
        self.bias = nn.Parameter(torch.zeros(labels))
        self.curves = NumericCurves(layout, self.spec.width)
        self._build_model(architecture)
        needs_towers = labels > 1 and architecture.towers and self.model.is_deep and not self.model.has_towers
        self.towers = Towers(self.shape, architecture.settings()) if needs_towers else None

        attended = [field for field in layout.fields if field.query and self.model.is_deep]
        self.attention = nn.ModuleList(TargetAttention(self.spec.dim) for _ in attended)
        self._attended = [(field.name, layout.index(field.name), layout.index(str(field.query))) for field in attended]
        # Dense inputs join the first-order sum, so that they count even in a model that never reads them.
        self.dense_weights = nn.Parameter(torch.zeros(layout.dense, labels)) if layout.dense else None

    def _build_model(self, architecture: Architecture) -> None:
        """One trial pass shows a mistake in a user's model at once, and gives lazy layers their sizes."""
        rows = 3
        try:
            self.model = architecture.model_class(self.shape, architecture.settings())
            with torch.no_grad():
                logits = self.model.eval()(made_up_input(self.shape, rows))
        except CtrflowError:
            raise
        except Exception as error:
            raise UsageError(
                f"The model {architecture.name} failed on {self.shape}, with {type(error).__name__}: {error}"
            ) from error
        self.model.train()
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        if found != (rows, self.shape.labels):
            raise UsageError(
                f"The model {architecture.name} must return logits of shape (rows, labels), "
                f"which is {(rows, self.shape.labels)} here, but it returned {found}."
            )

    def _prepared(self, x: Embedded) -> Embedded:
        """Attention replaces a list's vector in `fields`. `first_order` and `pairs` keep its plain pooling."""
        if self.projection:
            x = self.projection(x)
        if self.position_bias:
            x = replace(x, dense=x.dense[:, :-1])
        if self.dense_weights is not None:
            x = replace(x, first_order=x.first_order + x.dense @ self.dense_weights)
        if not self._attended:
            return x
        # Cut around the fields that are read or replaced, and leave the stretches between them whole.
        singles = {place for _, *places in self._attended for place in places}
        starts = sorted({0, *singles, *(place + 1 for place in singles)} - {self.shape.fields})
        sizes = [end - start for start, end in zip(starts, [*starts[1:], self.shape.fields], strict=True)]
        pieces = dict(zip(starts, x.fields.split(sizes, 1), strict=True))
        pooled = {
            place: attention(pieces[query], x.sequences[name])
            for attention, (name, place, query) in zip(self.attention, self._attended, strict=True)
        }
        return replace(x, fields=torch.cat(list((pieces | pooled).values()), 1))

    def _beside_model(self, x: Embedded, prepared: Embedded) -> Tensor:
        """What is added to the model's logits."""
        logits: Tensor = self.bias
        if self.position_bias:
            logits = logits + self.position_bias(x.dense[:, -1])
        if self.towers:
            logits = logits + self.towers(prepared)
        return logits

    def forward(self, x: Embedded) -> Tensor:
        """-> logits (rows, labels)"""
        prepared = self._prepared(x)
        logits: Tensor = self._beside_model(x, prepared) + self.model(prepared)
        return logits

    def branches(self, x: Embedded) -> list[Tensor]:
        prepared = self._prepared(x)
        beside = self._beside_model(x, prepared)
        return [beside + logits for logits in self.model.branches(prepared)]
