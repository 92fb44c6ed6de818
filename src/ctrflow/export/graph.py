"""A trained model as an ONNX graph, from `ids` and `values` to `probability` and `logit`.

It is written by hand for speed, and export holds it to the torch model before accepting it.
"""

from itertools import groupby
from pathlib import Path

import numpy as np
import torch

from ctrflow.bundle.manifest import MODEL, VECTORS
from ctrflow.export.builder import Graph, tensor
from ctrflow.export.folding import folded_layers
from ctrflow.export.mlp import Int8, add_float_mlp, add_int8_mlp
from ctrflow.training.trained import Trained

WEIGHTS, SCALARS = "weights.bin", "scalars.bin"
_CHUNK_ROWS = 1 << 19


def write_tables(model: Trained, folder: Path) -> None:
    """Each row's vector, its weight w, and w - |v|^2 / 2: all it adds to the FM by itself when x is 1."""
    k = model.architecture.pair_dim
    with torch.no_grad():
        curves = model.network.curves().numpy()
    with (
        (folder / VECTORS).open("wb") as vectors,
        (folder / WEIGHTS).open("wb") as weights,
        (folder / SCALARS).open("wb") as scalars,
    ):
        for start in range(0, len(model.table), _CHUNK_ROWS):
            rows = model.table[start : start + _CHUNK_ROWS, : curves.shape[1]].copy()
            overlap = curves[start : start + _CHUNK_ROWS]
            rows[: len(overlap)] += overlap
            vectors.write(rows[:, 1:].tobytes())
            weights.write(rows[:, 0].tobytes())
            scalars.write((rows[:, 0] - 0.5 * np.square(rows[:, 1 : 1 + k]).sum(1)).tobytes())


class _ModelGraph(Graph):
    def __init__(self, model: Trained, folder: Path) -> None:
        super().__init__("")
        self.trained, self.folder = model, folder
        self.layout, self.architecture = model.layout, model.architecture
        self.terms: list[str] = []

    def table(self, file: str, *columns: int) -> str:
        name = Path(file).stem
        known = any(constant.name == name for constant in self.constants)
        return name if known else self.stored(self.folder / file, (self.layout.table_rows, *columns))

    def scalars(self, file: str, ids: str, slots: int) -> str:
        """Gather would copy each number with a call of its own."""
        flat = self.op("GatherElements", self.table(file), self.op("Reshape", ids, [-1]))
        return self.op("Reshape", flat, [-1, slots])

    def row_sums(self, source: str) -> str:
        return self.op("ReduceSum", source, [1], keepdims=0)

    def half_squares(self, source: str, sign: int) -> str:
        return self.op("Mul", self.op("ReduceSumSquare", source, [1], keepdims=0), sign * 0.5)

    def field_vectors(self) -> str | None:
        """-> (rows, fields * dim). Adds to `terms` what each field gives the low-order part by itself."""
        layout, dim, k = self.layout, self.architecture.vector_dim, self.architecture.pair_dim
        linear, parts, slot = self.architecture.wiring.linear, [], 0
        # Each multi-valued field is pooled alone; a run of other fields is one gather.
        for multi, run in groupby(layout.fields, lambda field: field.kind == "multi" and field.name):
            slots = sum(field.slots for field in run)
            ids = "ids" if slots == layout.slots else self.columns("ids", slot, slot + slots)
            vectors = self.op("Gather", self.table(VECTORS, dim), ids) if dim else None
            if multi:
                x = self.columns("values", int(layout.slot_value[slot]), int(layout.slot_value[slot]) + slots)
                vectors = vectors and self.op("MatMul", self.op("Unsqueeze", x, [1]), vectors)
                if linear:
                    self.terms.append(self.row_sums(self.op("Mul", self.scalars(WEIGHTS, ids, slots), x)))
                if vectors and k:
                    self.terms.append(self.half_squares(self.columns(self.op("Flatten", vectors), 0, k), -1))
            elif linear:
                self.terms.append(self.row_sums(self.scalars(SCALARS, ids, slots)))
            if vectors:
                parts.append(self.op("Flatten", vectors))
            slot += slots
        return self.join(parts) if parts else None

    def sum_over_fields(self, flat: str, fields: int, dim: int, k: int) -> str:
        """The first k of each field's dim columns, added up. A product is faster than ReduceSum here."""
        return self.op("MatMul", flat, np.tile(np.eye(dim, k, dtype=np.float32), (fields, 1)))

    def deep_input(self, flat: str) -> str:
        network, dim = self.trained.network, self.architecture.vector_dim
        fields, k = network.fields, network.k
        if fields < len(self.layout.fields):
            flat = self.columns(flat, 0, fields * dim)
        if k < dim:
            flat = self.op("Flatten", self.columns(self.op("Reshape", flat, [-1, fields, dim]), dim - k, dim, axis=2))
        parts = [flat]
        if network.wiring.inner_products and fields > 1:
            vectors = self.op("Reshape", flat, [-1, fields, k])
            products = self.op("MatMul", vectors, self.op("Transpose", vectors, perm=[0, 2, 1]))
            parts.append(self.op("Gather", self.op("Flatten", products), network.upper.numpy(), axis=1))
        if network.wiring.outer_products:
            total = self.sum_over_fields(flat, fields, k, k)
            parts.append(
                self.op("Flatten", self.op("Mul", self.op("Unsqueeze", total, [2]), self.op("Unsqueeze", total, [1])))
            )
        return self.join(parts)


def write_graph(model: Trained, folder: Path, int8: Int8 | None = None, name: str = MODEL) -> set[str]:
    """Returns the names of the table files that the graph reads."""
    graph, layout, architecture = _ModelGraph(model, folder), model.layout, model.architecture
    flat = graph.field_vectors()
    if flat and architecture.pair_dim:
        total = graph.sum_over_fields(flat, len(layout.fields), architecture.vector_dim, architecture.pair_dim)
        graph.terms.append(graph.half_squares(total, +1))
    if flat and model.network.mlp is not None:
        deep, layers = graph.deep_input(flat), folded_layers(model.network.mlp, architecture.activation)
        graph.terms.append(add_int8_mlp(graph, deep, int8) if int8 else add_float_mlp(graph, deep, layers))
    scaled = graph.op("Mul", graph.op("Sum", *graph.terms), model.scale)
    logit = graph.op("Add", scaled, model.scale * model.network.bias.item() + model.shift, name="logit")
    # onnxruntime's Sigmoid is an approximation that loses the digits of small probabilities.
    odds_against = graph.op("Exp", graph.op("Neg", graph.op("Clip", logit, -30.0, 30.0)))
    graph.op("Reciprocal", graph.op("Add", odds_against, 1.0), name="probability")
    inputs = [tensor("ids", np.int32, layout.slots)]
    inputs += [tensor("values", np.float32, layout.valued_slots)] * bool(layout.valued_slots)
    onnx_model = graph.model(inputs, [tensor("probability", np.float32), tensor("logit", np.float32)])
    (folder / name).write_bytes(onnx_model.SerializeToString())
    return {entry.value for constant in graph.constants for entry in constant.external_data}
