"""The network above the lookup as an ONNX graph, from torch's exporters."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from ctrflow.embeddings.embedded import Embedded, Sequence
from ctrflow.errors import UsageError
from ctrflow.export.builder import IR_VERSION, OPSETS
from ctrflow.layout import Array
from ctrflow.training.network import Network, made_up_input

OUTPUT = "logits"
TRACED_ROWS = 64


def named_inputs(x: Embedded) -> dict[str, Tensor]:
    """The tensors of `x`, under the names that the graph gives them."""
    tensors = {"fields": x.fields, "first_order": x.first_order, "pairs": x.pairs, "dense": x.dense}
    for number, sequence in enumerate(x.sequences.values()):
        tensors[f"sequence_{number}_vectors"] = sequence.vectors
        tensors[f"sequence_{number}_weights"] = sequence.weights
    return tensors


class _WithTensorInputs(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, fields: Tensor, first_order: Tensor, pairs: Tensor, dense: Tensor, *lists: Tensor) -> Tensor:
        sequences = dict(zip(self.network.spec.sequences, map(Sequence, lists[::2], lists[1::2]), strict=True))
        # Copies, as in training, where a model may add to them in place.
        logits: Tensor = self.network(Embedded(fields, first_order.clone(), pairs.clone(), dense, sequences))
        return logits


@dataclass(frozen=True)
class NetworkGraph:
    model: onnx.ModelProto
    fixed_rows: int | None = None
    """Set if the graph takes only this many rows at a time. In a trace, `len(tensor)` becomes a constant."""

    def runner(self, outputs: list[str]) -> Callable[[Embedded], list[Array]]:
        """A function that gives the values of these tensors, which may be any in the graph."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name != OUTPUT)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # A failure is raised, and need not be printed too.
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

        def run(x: Embedded) -> list[Array]:
            tensors = named_inputs(x)
            feed = {value.name: tensors[value.name].contiguous().numpy() for value in model.graph.input}
            return list(session.run(outputs, feed))

        return run


@contextmanager
def _exporting() -> Iterator[None]:
    """torch's fused attention has no ONNX form. The exporters' warnings are moot, since each graph is tested."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


def _export(network: Network, dynamo: bool, fixed_rows: int | None) -> NetworkGraph:
    inputs = named_inputs(made_up_input(network.input_shape, TRACED_ROWS))
    file = io.BytesIO()
    with _exporting():
        program = torch.onnx.export(
            _WithTensorInputs(network).eval(),
            tuple(inputs.values()),
            None if dynamo else file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=[OUTPUT],
            dynamic_axes=None if fixed_rows else {name: {0: "rows"} for name in (*inputs, OUTPUT)},
            opset_version=OPSETS[""],
            dynamo=dynamo,
            verbose=False,
        )
    model = program.model_proto if program else onnx.load_from_string(file.getvalue())
    model.ir_version = IR_VERSION
    # The lookup computes only the inputs that are left.
    read = {name for node in model.graph.node for name in node.input}
    for unread in [value for value in model.graph.input if value.name not in read]:
        model.graph.input.remove(unread)
    for node in model.graph.node:
        # Stack traces name the folders of this machine, and a bundle travels.
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
    return NetworkGraph(model, fixed_rows)


def _is_close(actual: Array, expected: Array) -> bool:
    tolerance = 1e-4 * max(1.0, float(np.abs(expected).max()))
    return actual.shape == expected.shape and bool(np.abs(actual - expected).max() <= tolerance)


@torch.no_grad()
def _check_against_torch(graph: NetworkGraph, network: Network) -> None:
    run = graph.runner([OUTPUT])
    for rows in [graph.fixed_rows] if graph.fixed_rows else [1, 7]:
        x = made_up_input(network.input_shape, rows, seed=1)
        if not _is_close(run(x)[0], network(x).numpy()):
            raise ValueError("its graph gives other logits than torch does. Does it branch on a tensor's values?")


@torch.no_grad()
def _rows_are_independent(network: Network) -> bool:
    module = _WithTensorInputs(network)
    inputs = named_inputs(made_up_input(network.input_shape, TRACED_ROWS)).values()
    last_alone = module(*(tensor[-1:].clone() for tensor in inputs))
    return _is_close(last_alone.numpy(), module(*inputs)[-1:].numpy())


def export_network(network: Network, name: str) -> NetworkGraph:
    """The first graph that agrees with torch. `network` is in evaluation mode."""
    # Tracing takes a tenth of a second. torch.export knows more operators, but takes several seconds.
    for dynamo, fixed_rows in ((False, None), (False, TRACED_ROWS), (True, TRACED_ROWS)):
        try:
            graph = _export(network, dynamo, fixed_rows)
            _check_against_torch(graph, network)
            independent = _rows_are_independent(network)
        except Exception as error:  # The exporters and onnxruntime raise many kinds.
            failure = error
            continue
        if not independent:
            raise UsageError(
                f"The model {name} scores a row differently beside other rows. Reduce over no tensor's first axis, "
                "and give torch's attention layers batch_first=True."
            )
        return graph
    reason = str(failure.__cause__ or failure).strip().partition("\n")[0]
    raise UsageError(
        f"The model {name} can't be exported to ONNX: {reason}\n"
        "Its forward must use torch operators that ONNX has, with no NumPy, .item() or `if` on a tensor's values."
    ) from failure
