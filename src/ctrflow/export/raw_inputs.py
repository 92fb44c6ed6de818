"""The inputs of the standalone file: the raw columns, filled in from the side tables that the file holds."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
import polars as pl
from onnx import helper, numpy_helper

from ctrflow.data.lists import split_weighted
from ctrflow.data.reader import Join
from ctrflow.errors import UsageError
from ctrflow.export.builder import Graph, tensor
from ctrflow.layout import Array

ROWS = "ctrflow/rows"
"""int64 (1,): how many rows were given."""
WEIGHTS_SUFFIX = ":weights"


def _empty(dtype: Any, *shape: int) -> Array:
    return np.full(shape, "" if dtype is object else np.nan, dtype)


def _padded(cells: Array, lengths: Array, dtype: Any) -> Array:
    """Lists that lie end to end -> (lists, the longest)"""
    table = _empty(dtype, len(lengths), max(lengths.max(), 1))
    table[np.arange(table.shape[1]) < lengths[:, None]] = cells
    return table


class RawInputs(Graph):
    def __init__(self, joins: Collection[Join], read: Collection[str], outputs: Collection[str]) -> None:
        """`read` are the columns that the features read."""
        super().__init__("ctrflow/encoder/")
        self._joins = {name: join for join in joins for name in join.names}
        self._read = read
        self._outputs = outputs
        self.inputs: dict[str, onnx.ValueInfoProto] = {}
        self._columns: dict[str, str] = {}
        self._table_rows: dict[Join, str] = {}

    def input(self, column: str, dtype: Any, *shape: int) -> str:
        """A column, (rows, *shape). A missing value is empty text or NaN."""
        if column not in self._columns:
            if column in self._joins:
                self._columns[column] = self._joined(column, dtype, *shape)
            else:
                self._columns[column] = self._declare(tensor(column, dtype, *shape))
        return self._columns[column]

    def optional_text(self, column: str) -> str:
        """(rows,), or (1,) if it is left out."""
        return self.input(column, object) if column in self._joins else self._optional(column, _empty(object, 1))

    def list_input(self, column: str, most_items: int, weighted: bool) -> tuple[str, str | None]:
        """-> ids (rows, any number), in which empty text is no item, and their weights, if they have any."""
        types = {column: object, column + WEIGHTS_SUFFIX: np.float32} if weighted else {column: object}
        if column in self._joins:
            parts = self._joined_lists(column, types, most_items)
        else:
            parts = [self._declare(tensor(name, dtype, f"{column} items")) for name, dtype in types.items()]
        return parts[0], parts[1] if weighted else None

    def look_up(self, text: str, places: dict[str, int], default: int) -> str:
        keys = list(places)
        values = list(places.values())
        return self.op("ai.onnx.ml.LabelEncoder", text, keys_strings=keys, values_int64s=values, default_int64=default)

    def is_present(self, text: str) -> str:
        """int64: 0 for empty text, and else 1."""
        return self.look_up(text, {"": 0}, default=1)

    def count_rows(self) -> None:
        """Define ROWS, once all inputs are known. Those that are left out have one row."""
        first = len(self.nodes)
        tensors = [
            name if value.type.HasField("tensor_type") else self._or_else(name, _empty(object, 1))
            for name, value in self.inputs.items()
        ]
        self.op("Max", *(self.op("Shape", name, end=1) for name in tensors), name=ROWS)
        self.nodes = self.nodes[first:] + self.nodes[:first]

    def _declare(self, value: onnx.ValueInfoProto) -> str:
        if value.name in self._outputs:
            raise UsageError(f"The column '{value.name}' has the name of a standalone file's output. Rename it.")
        self.inputs[value.name] = value
        return value.name

    def _optional(self, name: str, default: Array, *shape: int | str) -> str:
        """An input that is also a constant may be left out. It then has one row, to be broadcast."""
        self.constants.append(numpy_helper.from_array(default, name))
        value = tensor(name, default.dtype, *shape)
        value.type.tensor_type.shape.dim[0].dim_param = "rows_or_one"
        return self._declare(value)

    def _key(self, column: str) -> str:
        if column in self._read or column in self._joins or column in self._columns:
            return self.input(column, object)
        # No feature reads it, so a caller who joins the side table need not have it.
        text = helper.make_optional_type_proto(tensor(column, object).type)
        self._declare(helper.make_value_info(column, text))
        self._columns[column] = self.op("Expand", self._or_else(column, _empty(object, 1)), ROWS)
        return self._columns[column]

    def _or_else(self, optional: str, default: Array) -> str:
        def branch(kind: str, source: str) -> onnx.GraphProto:
            name = f"{self.prefix}{len(self.nodes)}_{kind}"
            result = helper.make_tensor_value_info(name, onnx.TensorProto.STRING, [None])
            return helper.make_graph([helper.make_node(kind, [source], [name])], kind, [], [result])

        given = branch("OptionalGetElement", optional)
        left_out = branch("Identity", self.constant(default))
        return self.op("If", self.op("OptionalHasElement", optional), then_branch=given, else_branch=left_out)

    def _from_table(self, column: str, cells: Array) -> str:
        """`cells` has a row for each key of the column's side table."""
        join = self._joins[column]
        if join not in self._table_rows:
            rows = {key: row for row, key in enumerate(join.rows[join.key], 1)}
            self._table_rows[join] = self.look_up(self._key(join.key), rows, default=0)
        for_unknown_keys = _empty(object if cells.dtype == object else cells.dtype, 1, *cells.shape[1:])
        table = np.concatenate([for_unknown_keys, cells])
        if table.ndim == 1 or table.dtype != object:
            return self.op("Gather", table, self._table_rows[join])
        # From a row of several texts, onnxruntime's Gather copies only the first.
        width = table.shape[1]
        starts = self.op("Mul", self.op("Unsqueeze", self._table_rows[join], [1]), width)
        return self.op("Gather", table.ravel(), self.op("Add", starts, np.arange(width)))

    def _joined(self, column: str, dtype: Any, *shape: int) -> str:
        """As in `Join.fill`, a value that a row gives itself wins."""
        cells = self._joins[column].rows[column]
        given = self._optional(column, _empty(dtype, 1, *shape), *shape)
        if dtype is object:
            in_table = self._from_table(column, cells.fill_null("").to_numpy())
            return self.op("Where", self.cast(self.is_present(given), bool), given, in_table)
        numbers = cells.cast(pl.Array(pl.Float32, *shape)) if shape else cells
        with np.errstate(over="ignore"):
            in_table = self._from_table(column, numbers.to_numpy().astype(dtype))
        return self.op("Where", self.op("IsNaN", given), in_table, given)

    def _joined_lists(self, column: str, types: dict[str, Any], most_items: int) -> list[str]:
        """The table's items and the row's own side by side. The table's are blanked where the row has any."""
        lists = self._joins[column].rows[column].list.tail(most_items)
        lengths = lists.list.len().fill_null(0).to_numpy()
        items = lists.explode().drop_nulls()
        ids, weights = split_weighted(items) if len(types) > 1 else (items, np.empty(0))
        to_rows = self.join([ROWS, self.constant([1])], axis=0)
        given = [
            self.op("Expand", self._optional(name, _empty(dtype, 1, 1), f"{column} items"), to_rows)
            for name, dtype in types.items()
        ]
        has_own = self.cast(self.op("ReduceSum", self.is_present(given[0]), [1]), bool)
        in_table = self._from_table(column, _padded(ids.to_numpy(), lengths, object))
        parts = [self.op("Where", has_own, _empty(object, 1), in_table)]
        if len(types) > 1:
            parts.append(self._from_table(column, _padded(weights, lengths, np.float32)))
        return [self.join([table, own]) for table, own in zip(parts, given, strict=True)]
