"""The model as two graphs, for rows that share some of their fields: one user's, beside many items'.

A first layer's sums and the FM's sums are each the shared fields' part plus the others' part. `lookup.onnx` looks up
any set of fields. `pairs.onnx` takes that for one user and for the items, and adds the user's part as a bias.
Which fields are whose is an input, since only the caller knows.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ctrflow.bundle.manifest import LOOKUP_MODEL, MODEL, PAIRS_MODEL
from ctrflow.embeddings.onnx_gather import TableFiles
from ctrflow.embeddings.store import TableSpec
from ctrflow.export.builder import Graph
from ctrflow.export.first_layers import FirstLayer, first_layers
from ctrflow.export.graph import table_files
from ctrflow.export.linear_layers import GraphIndex
from ctrflow.export.outputs import add_outputs
from ctrflow.export.tracing import OUTPUT, NetworkGraph
from ctrflow.layout import Layout
from ctrflow.scoring.onnx_model import OnnxModel
from ctrflow.scoring.split_model import SplitModel
from ctrflow.training.trained import Trained

# What `lookup.onnx` can give. `pairs.onnx` takes each as user/NAME and items/NAME.
_LOOKUP_OUTPUTS = ("flat", "first_order", "summed", "pairs")
_CHECKED_ROWS = 8


def _value(name: str, dtype: Any, axes: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), [None] * axes)


def _add_sum(graph: Graph, flat: str, width: int, most_terms: int, name: str) -> None:
    """(rows, terms * width) -> (rows, width). A product is faster than ReduceSum here."""
    summing = np.tile(np.eye(width, dtype=np.float32), (most_terms, 1))
    graph.op("MatMul", flat, graph.op("Slice", summing, [0], graph.op("Shape", flat, start=1), [0]), name=name)


def _lookup_graph(spec: TableSpec, files: TableFiles, outputs: list[str]) -> onnx.ModelProto:
    """Takes `ids` (rows, single fields), and each list's ids and x as (rows, 1, slots). A 0 for the 1 skips it."""
    graph = Graph("lookup/")
    op = graph.op
    layout = spec.layout
    vectors = graph.stored(files.vectors, (layout.table_rows, spec.dim))
    weights = graph.stored(files.weights, (layout.table_rows, spec.labels))
    inputs = [_value("ids", np.int32, 2)]
    field_vectors = [op("Gather", vectors, "ids")]
    slot_weights = [op("Flatten", op("Gather", weights, "ids"))]
    for number in range(len(layout.of_kind("multi"))):
        ids = f"list_{number}_ids"
        x = f"list_{number}_x"
        inputs += [_value(ids, np.int32, 3), _value(x, np.float32, 3)]
        # Pooled as in the whole graph, to the last bit, so that both round to the same int8.
        field_vectors.append(op("Squeeze", op("MatMul", op("Unsqueeze", x, [2]), op("Gather", vectors, ids)), [2]))
        slot_weights.append(op("Flatten", op("Mul", op("Unsqueeze", x, [3]), op("Gather", weights, ids))))

    _add_sum(graph, graph.join(slot_weights), spec.labels, layout.slots, "first_order")
    _add_sum(graph, op("Flatten", graph.join(field_vectors), name="flat"), spec.dim, len(layout.fields), "summed")
    squares = op("Sub", op("ReduceSumSquare", "summed", [1]), op("ReduceSumSquare", "flat", [1]))
    op("Mul", squares, 0.5, name="pairs")
    graph.keep_only(outputs)
    return graph.model(inputs, [_value(name, np.float32, 2) for name in outputs])


def _add_first_layer(graph: Graph, layer: FirstLayer) -> None:
    op = graph.op
    table = graph.constant(layer.field_weights)
    units = len(layer.bias)
    user_weights = op("Reshape", op("Gather", table, "user/fields"), [-1, units])
    item_weights = op("Reshape", op("Gather", table, "items/fields"), [-1, units])
    items = "items/flat"
    if layer.dense_weights.any():
        items = graph.join([items, "dense"])
        item_weights = graph.join([item_weights, graph.constant(layer.dense_weights)], axis=0)
    output = layer.node.output[0]
    if not layer.is_int8:
        op("Gemm", items, item_weights, op("Gemm", "user/flat", user_weights, layer.bias), name=output)
        return
    # The sums are integers, so their two parts add up to exactly the whole.
    _, scale, zero, _, steps, weight_zeros, bias, *after = layer.node.input
    user_sums = op("MatMulInteger", op("QuantizeLinear", "user/flat", scale, zero), user_weights, zero)
    operands = [op("QuantizeLinear", items, scale, zero), scale, zero, item_weights, steps, weight_zeros]
    op("com.microsoft.QGemm", *operands, op("Add", user_sums, bias), *after, name=output)


def _add_later_node(graph: Graph, index: GraphIndex, node: onnx.NodeProto) -> None:
    """With the first layer split, a tenth of the time would go to the last layer and the bias, in their usual forms."""
    layer = index.linear_layer(node)
    if layer and layer.on_matrix and layer.weight.shape[1] == 1:
        # onnxruntime has a kernel for one row of output, and none for one column.
        as_row = graph.op("Gemm", layer.weight.T, layer.input, layer.bias, transB=1)
        graph.op("Reshape", as_row, [-1, 1], name=layer.output)
    elif node.op_type == "Add" and node.output[0] == OUTPUT and index.is_one_number(node.input[0]):
        graph.op("Add", node.input[1], index.constant(node.input[0])[None], name=OUTPUT)
    else:
        graph.nodes.append(node)


def _pairs_graph(model: Trained, network: NetworkGraph) -> onnx.ModelProto | None:
    """None if the network reads the fields' vectors in any other way than through first layers."""
    graph = Graph("split/")
    op = graph.op
    op("Add", "items/dense", "user/dense", name="dense")
    op("Add", "items/first_order", "user/first_order", name="first_order")
    across = op("Gemm", "items/summed", "user/summed", "user/pairs", transB=1)
    op("Add", "items/pairs", across, name="pairs")
    index = GraphIndex(network.model)
    layers = {layer.node.output[0]: layer for layer in first_layers(network, model.network.input_shape)}
    for node in network.model.graph.node:
        if node.output[0] in layers:
            _add_first_layer(graph, layers[node.output[0]])
        else:
            _add_later_node(graph, index, node)
    graph.rename(OUTPUT, "split/heads")
    outputs = add_outputs(graph, "split/heads", model)
    graph.constants += network.model.graph.initializer
    read = graph.keep_only([output.name for output in outputs])

    if read & {value.name for value in network.model.graph.input} - {"first_order", "pairs", "dense"}:
        return None
    inputs = []
    for side in ("user", "items"):
        inputs.append(_value(f"{side}/fields", np.int64, 1))
        inputs += [_value(f"{side}/{name}", np.float32, 2) for name in (*_LOOKUP_OUTPUTS, "dense")]
    return graph.model([value for value in inputs if value.name in read], outputs)


def _agrees_with_whole(folder: Path, layout: Layout) -> bool:
    """On made-up rows, of which every other field is the user's."""
    random = np.random.default_rng(0)
    fields = [layout.fields[field] for field in layout.slot_field]
    ids = np.stack([field.start + random.integers(field.size, size=_CHECKED_ROWS) for field in fields], 1)
    values = random.random((_CHECKED_ROWS, layout.value_columns), np.float32)
    of_user = layout.slot_field % 2 == 0
    ids[:, of_user] = ids[0, of_user]
    user_values = layout.slot_value[of_user & (layout.slot_value >= 0)]
    values[:, user_values] = values[0, user_values]
    rows = ids.astype(np.int32), values
    split = SplitModel(folder, layout).split({field.name for field in layout.fields[::2]})
    whole = OnnxModel(folder / MODEL)
    expected = whole.predict(*rows, whole.every_logit)
    return split is not None and np.allclose(split.predict(*rows, whole.every_logit), expected, rtol=1e-4, atol=1e-4)


def write_split(model: Trained, network: NetworkGraph, folder: Path) -> None:
    """Beside the whole graph. A model that can't be split is left without, and is then scored pair by pair."""
    paths = [folder / LOOKUP_MODEL, folder / PAIRS_MODEL]
    pairs = None if network.fixed_rows else _pairs_graph(model, network)
    read = {value.name for value in pairs.graph.input} if pairs else set()
    outputs = [name for name in _LOOKUP_OUTPUTS if f"items/{name}" in read]
    if pairs and outputs:
        lookup = _lookup_graph(model.network.spec, table_files(folder), outputs)
        for path, graph in zip(paths, (lookup, pairs), strict=True):
            path.write_bytes(graph.SerializeToString())
        if _agrees_with_whole(folder, model.layout):
            return
    for path in paths:
        path.unlink(missing_ok=True)
