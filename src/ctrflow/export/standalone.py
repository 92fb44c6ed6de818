"""One ONNX file from raw columns to `probability`, generated from the encoder's description."""

from pathlib import Path

import numpy as np
import onnx

from ctrflow.bundle.manifest import MODEL, Bundle
from ctrflow.errors import UsageError
from ctrflow.export.builder import Graph, tensor
from ctrflow.features.encoder import CALENDAR, CROSS_FACTOR, Encoder, Feature
from ctrflow.files import atomic
from ctrflow.layout import MISSING, RESERVED, UNKNOWN

MAX_BYTES = 1_900_000_000
_INPUT_TYPES = {"numeric": np.float32, "categorical": object, "hour": np.float64, "weekday": np.float64}


class _EncoderGraph(Graph):
    """Each method gives a field's place within its part of the table, as int64 (rows,)."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__("ctrflow/encoder/")
        self.encoder = encoder
        self.places: dict[str, str] = {}

    def _unless_nan(self, column: str, place: str) -> str:
        return self.op("Where", self.op("IsNaN", column), MISSING, self.op("Add", place, RESERVED))

    def _labels(self, column: str, keys: list[str], values: list[int], default: int) -> str:
        return self.op(
            "ai.onnx.ml.LabelEncoder", column, keys_strings=keys, values_int64s=values, default_int64=default
        )

    def numeric(self, feature: Feature) -> str:
        column = feature.columns[0]
        passed = self.op(
            "GreaterOrEqual", self.op("Unsqueeze", column, [1]), np.array([*feature.edges, np.nan], np.float32)
        )
        return self._unless_nan(
            column, self.cast(self.op("ReduceSum", self.cast(passed, np.float32), [1], keepdims=0), np.int64)
        )

    def categorical(self, feature: Feature) -> str:
        column = feature.columns[0]
        if feature.hashed:
            murmur = self.cast(self.op("com.microsoft.MurmurHash3", column, seed=0, positive=1), np.int64)
            place = self.op("Add", self.op("Mod", murmur, feature.size - RESERVED), RESERVED)
            return self.op("Mul", place, self._labels(column, [""], [MISSING], 1))
        values = self.encoder.vocabulary(feature.table).to_list()
        return self._labels(column, ["", *values], [MISSING, *range(RESERVED, feature.size)], UNKNOWN)

    def calendar(self, feature: Feature) -> str:
        (step, cycle, shift), column = CALENDAR[feature.kind], feature.columns[0]
        steps = self.cast(self.op("Floor", self.op("Div", column, np.array(step, np.float64))), np.int64)
        return self._unless_nan(column, self.op("Mod", self.op("Add", steps, shift), cycle))

    def cross(self, feature: Feature) -> str:
        mixed: str | int = 0
        for member in feature.columns:
            mixed = self.op(
                "Mod", self.op("Add", self.op("Mul", mixed, CROSS_FACTOR), self.places[member]), feature.size - RESERVED
            )
        return self.op("Add", mixed, RESERVED)


def write_standalone(bundle: Bundle, out: Path) -> None:
    encoder = Encoder.load(bundle.folder)
    if lists := [f"'{feature.name}'" for feature in encoder.features if feature.kind == "multi"]:
        raise UsageError(
            "A standalone file has one value for each column, "
            f"so it can't hold the multi-valued {', '.join(lists)}. Use the bundle, or retrain without."
        )
    if "probability" in encoder.columns:
        raise UsageError("The column 'probability' has the name of the standalone file's output. Rename it.")
    if sum((bundle.folder / name).stat().st_size for name in bundle.manifest["files"]) > MAX_BYTES:
        raise UsageError(
            "This model is larger than the 2 GB that one ONNX file can hold. Use the bundle, "
            "or lower encode.max_vocabulary."
        )
    graph = _EncoderGraph(encoder)
    for feature in encoder.features:
        graph.places[feature.name] = getattr(graph, "calendar" if feature.kind in CALENDAR else feature.kind)(feature)
    places = graph.join([graph.op("Unsqueeze", place, [1]) for place in graph.places.values()])
    ids = graph.cast(graph.op("Add", places, [field.start for field in encoder.layout.fields]), np.int32)
    # The prefix keeps the model's own names apart from the user's columns.
    model = onnx.compose.add_prefix(onnx.load(bundle.folder / MODEL), "ctrflow/model/")
    graph.op("Identity", ids, name="ctrflow/model/ids")
    graph.nodes += model.graph.node
    graph.constants += model.graph.initializer
    graph.op("Identity", "ctrflow/model/probability", name="probability")
    inputs = {f.columns[0]: tensor(f.columns[0], _INPUT_TYPES[f.kind]) for f in encoder.features if f.kind != "cross"}
    with atomic(out) as draft:
        draft.write_bytes(graph.model(list(inputs.values()), [tensor("probability", np.float32)]).SerializeToString())
