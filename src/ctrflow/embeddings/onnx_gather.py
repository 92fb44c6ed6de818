"""The lookup as ONNX nodes: from `ids` and `values` to the parts of `Embedded`."""

from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ctrflow.embeddings.store import TableSpec
from ctrflow.layout import Array

if TYPE_CHECKING:
    from ctrflow.export.builder import Graph

_CHUNK_ROWS = 1 << 19


def write_tables(spec: TableSpec, table: Array, curves: Array, vectors: Path, weights: Path) -> None:
    """Raw float32 files of (table rows, dim) and (table rows, labels), with the numeric fields' curves added in."""
    with vectors.open("wb") as vector_file, weights.open("wb") as weight_file:
        for start in range(0, len(table), _CHUNK_ROWS):
            rows = table[start : start + _CHUNK_ROWS, : spec.width].copy()
            overlap = curves[start : start + _CHUNK_ROWS]
            rows[: len(overlap)] += overlap
            weight_file.write(rows[:, : spec.labels].tobytes())
            vector_file.write(rows[:, spec.labels :].tobytes())


class OnnxGather:
    """Each method adds nodes to `graph` and gives a tensor's name, so only what a model reads is computed."""

    def __init__(self, graph: "Graph", spec: TableSpec, vectors: Path, weights: Path) -> None:
        self.graph = graph
        self.spec = spec
        self.layout = spec.layout
        self._vector_file = vectors
        self._weight_file = weights
        self._gathered: dict[int, str] = {}

    def _slice(self, source: str, columns: slice) -> str:
        return self.graph.columns(source, columns.start, columns.stop)

    @cached_property
    def _runs(self) -> list[tuple[slice, str | None]]:
        """Columns of `ids` that are gathered together, with the list's name if they are one list's."""
        runs = []
        start = 0
        for name, run in groupby(self.layout.fields, lambda field: field.name if field.kind == "multi" else None):
            slots = sum(field.slots for field in run)
            runs.append((slice(start, start + slots), name))
            start += slots
        return runs

    @cached_property
    def _vector_table(self) -> str:
        return self.graph.stored(self._vector_file, (self.layout.table_rows, self.spec.dim))

    def _vectors(self, columns: slice) -> str:
        """-> (rows, slots, dim)"""
        if columns.start not in self._gathered:
            ids = "ids" if len(self._runs) == 1 else self._slice("ids", columns)
            self._gathered[columns.start] = self.graph.op("Gather", self._vector_table, ids)
        return self._gathered[columns.start]

    @cached_property
    def _fields(self) -> str:
        op = self.graph.op
        parts = []
        for columns, list_name in self._runs:
            vectors = self._vectors(columns)
            if list_name is not None:
                vectors = op("MatMul", op("Unsqueeze", self.sequence_weights(list_name), [1]), vectors)
            parts.append(vectors)
        return self.graph.join(parts)

    def fields(self) -> str:
        return self._fields

    def first_order(self) -> str:
        op, labels = self.graph.op, self.spec.labels
        if labels == 1:
            # Gather would copy each number with a call of its own.
            table = self.graph.stored(self._weight_file, (self.layout.table_rows,))
            weights = op("GatherElements", table, op("Reshape", "ids", [-1]))
        else:
            weights = op("Gather", self.graph.stored(self._weight_file, (self.layout.table_rows, labels)), "ids")
        weights = op("Reshape", weights, [-1, self.layout.slots, labels])
        sums = []
        for columns, list_name in self._runs:
            run = weights if len(self._runs) == 1 else self._slice(weights, columns)
            if list_name is not None:
                run = op("Mul", run, op("Unsqueeze", self.sequence_weights(list_name), [2]))
            sums.append(self._sum_over_slots(op("Flatten", run), columns.stop - columns.start, labels))
        return op("Sum", *sums)

    def pairs(self) -> str:
        op = self.graph.op
        flat = op("Flatten", self._fields)
        summed = self._sum_over_slots(flat, len(self.layout.fields), self.spec.dim)
        return op("Mul", op("Sub", op("ReduceSumSquare", summed, [1]), op("ReduceSumSquare", flat, [1])), 0.5)

    def _sum_over_slots(self, flat: str, slots: int, width: int) -> str:
        """(rows, slots * width) -> (rows, width). A product is faster than ReduceSum here."""
        return self.graph.op("MatMul", flat, np.tile(np.eye(width, dtype=np.float32), (slots, 1)))

    def dense(self) -> str:
        return self.graph.columns("values", self.layout.valued_slots, self.layout.value_columns)

    def sequence_weights(self, name: str) -> str:
        return self._slice("values", self.layout.value_columns_of(name))

    def sequence_vectors(self, name: str) -> str:
        op = self.graph.op
        is_item = op("Abs", op("Sign", self.sequence_weights(name)))
        return op("Mul", self._vectors(self.layout.id_columns(name)), op("Unsqueeze", is_item, [2]))
