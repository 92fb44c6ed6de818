"""A small way to write ONNX graphs as expressions."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSETS = {"": 18, "com.microsoft": 1, "ai.onnx.ml": 3}
IR_VERSION = 9


def tensor(name: str, dtype: Any, *shape: int | str) -> onnx.ValueInfoProto:
    """An input or output whose first axis is the rows."""
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["rows", *shape])


def _with_nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those in the bodies of their loops and branches."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_nested(attribute.g.node)


class Graph:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Add a node. An input is a tensor's name, or else a constant. Returns the output's name."""
        output = name or f"{self.prefix}{len(self.nodes)}_{kind}"
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        domain, _, kind = kind.rpartition(".")
        self.nodes.append(helper.make_node(kind, names, [output], domain=domain, **attributes))
        return output

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        self.constants.append(numpy_helper.from_array(array, f"{self.prefix}constant{len(self.constants)}"))
        return self.constants[-1].name

    def stored(self, path: Path, shape: Sequence[int]) -> str:
        """A float32 constant in a file of its own: onnxruntime maps it, and it may pass 2 GB."""
        stored = onnx.TensorProto(name=path.stem, dims=shape, data_type=onnx.TensorProto.FLOAT)
        stored.data_location = onnx.TensorProto.EXTERNAL
        stored.external_data.add(key="location", value=path.name)
        self.constants.append(stored)
        return path.stem

    def drop_unread_constants(self) -> None:
        read = {name for node in _with_nested(self.nodes) for name in node.input}
        self.constants = [constant for constant in self.constants if constant.name in read]

    def keep_only(self, outputs: Iterable[str]) -> set[str]:
        """Drop the nodes and constants that these tensors do not need. Returns the names that are still read."""
        read = set(outputs)
        kept = []
        for node in reversed(self.nodes):
            if read.intersection(node.output):
                kept.append(node)
                read.update(name for inner in _with_nested([node]) for name in inner.input)
        self.nodes = kept[::-1]
        self.drop_unread_constants()
        return read

    def rename(self, old: str, new: str) -> None:
        """The nodes are copied, since they may be another graph's too."""
        self.nodes = deepcopy(self.nodes)
        for names in (each for node in self.nodes for each in (node.input, node.output)):
            names[:] = [new if name == old else name for name in names]

    def columns(self, source: str, start: int, end: int, axis: int = 1) -> str:
        return self.op("Slice", source, [start], [end], [axis])

    def join(self, parts: Sequence[str], axis: int = 1) -> str:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def cast(self, source: str, dtype: Any) -> str:
        return self.op("Cast", source, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def model(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "ctrflow", inputs, outputs, self.constants)
        domains = sorted({node.domain for node in _with_nested(self.nodes)} | {""})
        opsets = [helper.make_opsetid(domain, OPSETS[domain]) for domain in domains]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="ctrflow")
