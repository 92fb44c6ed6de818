"""The lookup as ONNX nodes: from `ids` and `values` to the parts of `Embedded`."""

from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ctrflow.embeddings.store import TableSpec
from ctrflow.layout import Array

if TYPE_CHECKING:
    from ctrflow.export.builder import Graph

_CHUNK_ROWS = 1 << 19


class TableFiles(NamedTuple):
    """Raw float32 files, with a row for each of the table's."""

    vectors: Path
    weights: Path
    squares: Path
    """|v|^2, which the pair sum needs, and which is faster to look up than to compute."""


def write_tables(spec: TableSpec, table: Array, curves: Array, files: TableFiles) -> None:
    """The numeric fields' curves are added in."""
    with files.vectors.open("wb") as vectors, files.weights.open("wb") as weights, files.squares.open("wb") as squares:
        for start in range(0, len(table), _CHUNK_ROWS):
            rows = table[start : start + _CHUNK_ROWS, : spec.width].copy()
            overlap = curves[start : start + _CHUNK_ROWS]
            rows[: len(overlap)] += overlap
            weights.write(rows[:, : spec.labels].tobytes())
            vectors.write(rows[:, spec.labels :].tobytes())
            squares.write(np.square(rows[:, spec.labels :]).sum(1).tobytes())


class OnnxGather:
    """Each method adds nodes to `graph` and gives a tensor's name, so only what a model reads is computed."""

    def __init__(self, graph: "Graph", spec: TableSpec, files: TableFiles) -> None:
        self.graph = graph
        self.spec = spec
        self.layout = spec.layout
        self.files = files
        self._gathered: dict[int, str] = {}

    def _slots_of(self, source: str, columns: slice) -> str:
        return source if len(self._runs) == 1 else self.graph.columns(source, columns.start, columns.stop)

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
        return self.graph.stored(self.files.vectors, (self.layout.table_rows, self.spec.dim))

    def _vectors(self, columns: slice) -> str:
        """-> (rows, slots, dim)"""
        if columns.start not in self._gathered:
            ids = self._slots_of("ids", columns)
            self._gathered[columns.start] = self.graph.op("Gather", self._vector_table, ids)
        return self._gathered[columns.start]

    @cached_property
    def _pooled(self) -> list[str]:
        """For each run, (rows, its fields, dim)"""
        op = self.graph.op
        parts = []
        for columns, list_name in self._runs:
            vectors = self._vectors(columns)
            if list_name is not None:
                vectors = op("MatMul", op("Unsqueeze", self.sequence_weights(list_name), [1]), vectors)
            parts.append(vectors)
        return parts

    @cached_property
    def _fields(self) -> str:
        return self.graph.join(self._pooled)

    @cached_property
    def _flat_ids(self) -> str:
        return self.graph.op("Reshape", "ids", [-1])

    def _narrow_rows(self, file: Path, width: int) -> str:
        """-> (rows, slots, width)"""
        op, table_rows = self.graph.op, self.layout.table_rows
        if width > 1:
            return op("Gather", self.graph.stored(file, (table_rows, width)), "ids")
        # Gather would copy each number with a call of its own.
        numbers = op("GatherElements", self.graph.stored(file, (table_rows,)), self._flat_ids)
        return op("Reshape", numbers, [-1, self.layout.slots, 1])

    def fields(self) -> str:
        return self._fields

    def first_order(self) -> str:
        op, labels = self.graph.op, self.spec.labels
        weights = self._narrow_rows(self.files.weights, labels)
        sums = []
        for columns, list_name in self._runs:
            run = self._slots_of(weights, columns)
            if list_name is not None:
                run = op("Mul", run, op("Unsqueeze", self.sequence_weights(list_name), [2]))
            sums.append(self._sum_over_slots(run, columns.stop - columns.start, labels))
        return op("Sum", *sums)

    def pairs(self) -> str:
        """(|sum of v|^2 - sum of |v|^2) / 2"""
        op = self.graph.op
        squares = self._narrow_rows(self.files.squares, 1)
        sums = []
        for (columns, list_name), pooled in zip(self._runs, self._pooled, strict=True):
            if list_name is None:
                sums.append(self._sum_over_slots(self._slots_of(squares, columns), columns.stop - columns.start, 1))
            else:
                sums.append(op("ReduceSumSquare", pooled, [2], keepdims=0))
        summed = self._sum_over_slots(self._fields, len(self.layout.fields), self.spec.dim)
        return op("Mul", op("Sub", op("ReduceSumSquare", summed, [1]), op("Sum", *sums)), 0.5)

    def _sum_over_slots(self, source: str, slots: int, width: int) -> str:
        """(rows, slots, width) -> (rows, width). A product is faster than ReduceSum here."""
        flat = self.graph.op("Flatten", source)
        return self.graph.op("MatMul", flat, np.tile(np.eye(width, dtype=np.float32), (slots, 1)))

    def dense(self) -> str:
        return self.graph.columns("values", self.layout.valued_slots, self.layout.value_columns)

    def sequence_weights(self, name: str) -> str:
        columns = self.layout.value_columns_of(name)
        return self.graph.columns("values", columns.start, columns.stop)

    def sequence_vectors(self, name: str) -> str:
        op = self.graph.op
        is_item = op("Abs", op("Sign", self.sequence_weights(name)))
        return op("Mul", self._vectors(self.layout.id_columns(name)), op("Unsqueeze", is_item, [2]))
