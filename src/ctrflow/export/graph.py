"""Join the lookup's graph to the network's: from `ids` and `values` to `probability` and `logit`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from ctrflow.bundle.manifest import VECTORS
from ctrflow.embeddings.onnx_gather import OnnxGather, TableFiles
from ctrflow.export.builder import Graph, tensor
from ctrflow.export.outputs import add_outputs
from ctrflow.export.tracing import OUTPUT, NetworkGraph
from ctrflow.training.trained import Trained

_PREFIX = "network/"


def table_files(folder: Path) -> TableFiles:
    return TableFiles(folder / VECTORS, folder / "weights.bin", folder / "squares.bin")


def _network_inputs(gather: OnnxGather) -> dict[str, Callable[[], str]]:
    """Under the names of `tracing.named_inputs`."""
    sources: dict[str, Callable[[], str]] = {
        "fields": gather.fields,
        "first_order": gather.first_order,
        "pairs": gather.pairs,
        "dense": gather.dense,
    }
    for number, name in enumerate(gather.spec.sequences):
        sources[f"sequence_{number}_vectors"] = partial(gather.sequence_vectors, name)
        sources[f"sequence_{number}_weights"] = partial(gather.sequence_weights, name)
    return sources


def _add_network(graph: Graph, network: onnx.GraphProto, inputs: list[str]) -> str:
    for value, source in zip(network.input, inputs, strict=True):
        graph.op("Identity", source, name=value.name)
    graph.nodes += network.node
    graph.constants += network.initializer
    return _PREFIX + OUTPUT


def _add_network_in_blocks(graph: Graph, network: onnx.GraphProto, inputs: list[str], block_rows: int) -> str:
    """For a graph that takes a fixed number of rows: pad to whole blocks, run each, and drop the padding."""
    rows = graph.op("Shape", "ids", end=1)
    padding = graph.join([graph.constant([0]), graph.op("Mod", graph.op("Neg", rows), [block_rows])], axis=0)
    blocks = []
    for value, source in zip(network.input, inputs, strict=True):
        block_shape = [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        blocks.append(graph.op("Reshape", graph.op("Pad", source, padding, 0.0, [0]), [-1, *block_shape]))
    logits = graph.op("Scan", *blocks, body=network, num_scan_inputs=len(blocks))
    return graph.op("Slice", graph.op("Flatten", logits, axis=2), [0], rows, [0])


def write_graph(model: Trained, network: NetworkGraph, path: Path) -> set[str]:
    """Returns the names of the table files that the graph reads, which lie beside it."""
    spec, layout = model.network.spec, model.layout
    graph = Graph("")
    sources = _network_inputs(OnnxGather(graph, spec, table_files(path.parent)))
    inputs = [sources[value.name]() for value in network.model.graph.input]
    prefixed = onnx.compose.add_prefix_graph(network.model.graph, _PREFIX)
    if network.fixed_rows:
        logits = _add_network_in_blocks(graph, prefixed, inputs, network.fixed_rows)
    else:
        logits = _add_network(graph, prefixed, inputs)

    outputs = add_outputs(graph, logits, model)

    graph_inputs = [tensor("ids", np.int32, layout.slots)]
    if layout.value_columns:
        graph_inputs.append(tensor("values", np.float32, layout.value_columns))
    path.write_bytes(graph.model(graph_inputs, outputs).SerializeToString())
    return {entry.value for constant in graph.constants for entry in constant.external_data}
