"""One ONNX file from raw columns to probabilities: each feature's own graph, joined to the model's."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ctrflow.bundle.links import unlinked
from ctrflow.bundle.manifest import MODEL, Bundle
from ctrflow.errors import UsageError
from ctrflow.export.builder import Graph, tensor
from ctrflow.features.encoder import Encoder
from ctrflow.features.vocabularies import Vocabularies
from ctrflow.files import atomic
from ctrflow.layout import MISSING, RESERVED
from ctrflow.more_labels import score_names

MAX_BYTES = 1_900_000_000
OUTPUT = "probability"
# The prefix keeps the model's own names apart from the user's columns.
MODEL_PREFIX = "ctrflow/model/"


class EncoderGraph(Graph):
    """What the features build their part of the file with."""

    def __init__(self, vocabularies: Vocabularies, outputs: list[str]) -> None:
        super().__init__("ctrflow/encoder/")
        self.vocabularies = vocabularies
        self.outputs = outputs
        self.inputs: dict[str, onnx.ValueInfoProto] = {}
        self.places: dict[str, str] = {}
        self.projected: list[str] = []
        """The projected fields' columns of `values`, in order."""

    def input(self, column: str, dtype: Any, *shape: int) -> str:
        if column in self.outputs:
            raise UsageError(f"The column '{column}' has the name of a standalone file's output. Rename it.")
        self.inputs[column] = tensor(column, dtype, *shape)
        return column

    def optional_text(self, column: str) -> str:
        """An input that is also a constant may be left out. It is then one empty text, to be broadcast."""
        self.constants.append(onnx.numpy_helper.from_array(np.array([""], object), column))
        self.input(column, object)
        self.inputs[column].type.tensor_type.shape.dim[0].dim_param = "rows_or_one"
        return column

    def place_unless_nan(self, numbers: str, bucket: str) -> str:
        return self.op("Where", self.op("IsNaN", numbers), MISSING, self.op("Add", bucket, RESERVED))

    def look_up(self, text: str, places: dict[str, int], default: int) -> str:
        keys = list(places)
        values = list(places.values())
        return self.op("ai.onnx.ml.LabelEncoder", text, keys_strings=keys, values_int64s=values, default_int64=default)

    def murmur32(self, source: str) -> str:
        return self.cast(self.op("com.microsoft.MurmurHash3", source, seed=0, positive=1), np.int64)


def write_standalone(bundle: Bundle, out: Path) -> None:
    if sum((bundle.folder / name).stat().st_size for name in bundle.files) > MAX_BYTES:
        raise UsageError(
            "This model is larger than the 2 GB that one ONNX file can hold. Use the bundle, "
            "or lower encode.max_vocabulary."
        )
    encoder = Encoder.load(bundle.folder)
    graph = EncoderGraph(encoder.vocabularies, score_names(bundle.manifest.more_labels))
    for feature in encoder.features:
        graph.places[feature.name] = feature.onnx(graph)
    places = graph.join([graph.op("Unsqueeze", place, [1]) for place in graph.places.values()])
    starts = [field.start for field in encoder.layout.fields]
    graph.op("Identity", graph.cast(graph.op("Add", places, starts), np.int32), name=MODEL_PREFIX + "ids")
    if encoder.layout.value_columns:
        shape = graph.join([graph.op("Shape", places, end=1), graph.constant([1])], axis=0)
        numbers = [graph.op("Expand", feature.onnx(graph), shape) for feature in encoder.dense_features]
        graph.op("Identity", graph.join([*graph.projected, *numbers]), name=MODEL_PREFIX + "values")

    with unlinked(bundle.folder / MODEL) as path:
        model = onnx.compose.add_prefix(onnx.load(path), MODEL_PREFIX)
    graph.nodes += model.graph.node
    graph.constants += model.graph.initializer
    graph.op("Identity", MODEL_PREFIX + "probability", name=OUTPUT)
    for label, name in enumerate(graph.outputs[1:], 1):
        graph.op("Gather", MODEL_PREFIX + "probabilities", label, axis=1, name=name)
    whole = graph.model(list(graph.inputs.values()), [tensor(name, np.float32) for name in graph.outputs])
    with atomic(out) as draft:
        draft.write_bytes(whole.SerializeToString())
