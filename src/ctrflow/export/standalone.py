"""One ONNX file from raw columns to probabilities: each feature's own graph, joined to the model's."""

from pathlib import Path

import numpy as np
import onnx

from ctrflow.bundle.links import unlinked
from ctrflow.bundle.manifest import MODEL, Bundle
from ctrflow.errors import UsageError
from ctrflow.export.builder import tensor
from ctrflow.export.encoder_graph import EncoderGraph
from ctrflow.export.raw_inputs import ROWS
from ctrflow.features.encoder import Encoder
from ctrflow.files import atomic
from ctrflow.more_labels import score_names
from ctrflow.scoring.scorer import Scorer

MAX_BYTES = 1_900_000_000
OUTPUT = "probability"
# The prefix keeps the model's own names apart from the user's columns.
MODEL_PREFIX = "ctrflow/model/"


def _add_encoder(graph: EncoderGraph, encoder: Encoder) -> None:
    """Up to the model's inputs, `ids` and `values`."""
    layout = encoder.layout
    slots = []
    for feature, field in zip(encoder.features, layout.fields, strict=True):
        graph.places[feature.name] = places = feature.onnx(graph)
        slots.append(places if field.kind == "multi" else graph.op("Unsqueeze", places, [1]))
    starts = [layout.fields[field].start for field in layout.slot_field]
    graph.op("Identity", graph.cast(graph.op("Add", graph.join(slots), starts), np.int32), name=MODEL_PREFIX + "ids")
    if layout.value_columns:
        shape = graph.join([ROWS, graph.constant([1])], axis=0)
        numbers = [graph.op("Expand", feature.onnx(graph), shape) for feature in encoder.dense_features]
        graph.op("Identity", graph.join([*graph.list_x, *graph.projected, *numbers]), name=MODEL_PREFIX + "values")
    graph.count_rows()


def _refuse_if_too_large(size: int) -> None:
    if size > MAX_BYTES:
        raise UsageError(
            "This model and its tables are larger than the 2 GB that one ONNX file can hold. Use the bundle, "
            "or lower encode.max_vocabulary."
        )


def write_standalone(bundle: Bundle, out: Path) -> None:
    _refuse_if_too_large(sum((bundle.folder / name).stat().st_size for name in bundle.files))
    scorer = Scorer(bundle)
    outputs = score_names(bundle.manifest.more_labels)
    graph = EncoderGraph(scorer.encoder, scorer.reader, outputs)
    _add_encoder(graph, scorer.encoder)

    with unlinked(bundle.folder / MODEL) as path:
        model = onnx.compose.add_prefix(onnx.load(path), MODEL_PREFIX)
    graph.nodes += model.graph.node
    graph.constants += model.graph.initializer
    graph.op("Identity", MODEL_PREFIX + "probability", name=OUTPUT)
    for label, name in enumerate(outputs[1:], 1):
        graph.op("Gather", MODEL_PREFIX + "probabilities", label, axis=1, name=name)
    _refuse_if_too_large(sum(node.ByteSize() for node in graph.nodes) + sum(c.ByteSize() for c in graph.constants))
    whole = graph.model(list(graph.inputs.values()), [tensor(name, np.float32) for name in outputs])
    with atomic(out) as draft:
        draft.write_bytes(whole.SerializeToString())
