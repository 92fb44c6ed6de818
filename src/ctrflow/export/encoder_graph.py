"""What the features build their part of the standalone file with."""

from collections.abc import Collection
from typing import Any, NoReturn

import numpy as np

from ctrflow.data.hashing import JOINT_FACTOR, KEY_SEEDS
from ctrflow.data.reader import Reader
from ctrflow.errors import UsageError
from ctrflow.export.raw_inputs import ROWS, RawInputs
from ctrflow.features.encoder import Encoder
from ctrflow.features.kinds.base import Block, Feature
from ctrflow.layout import MISSING, RESERVED
from ctrflow.past.definition import Definition


def _no_column(name: str) -> NoReturn:
    raise TypeError(f"A feature that is made from the past alone can't read '{name}'.")


class EncoderGraph(RawInputs):
    def __init__(self, encoder: Encoder, reader: Reader, outputs: Collection[str]) -> None:
        super().__init__(reader.joins, encoder.columns, outputs)
        self._encoder = encoder
        self._id_columns = reader.schema.names("text")
        self.vocabularies = encoder.vocabularies
        self.places: dict[str, str] = {}
        self.list_x: list[str] = []
        """The lists' columns of `values`, in order."""
        self.projected: list[str] = []
        """The projected fields' columns of `values`, in order."""
        self._past_rows: dict[Definition, str] = {}

    def place_unless_nan(self, numbers: str, bucket: str) -> str:
        return self.op("Where", self.op("IsNaN", numbers), MISSING, self.op("Add", bucket, RESERVED))

    def murmur32(self, source: str, seed: int = 0) -> str:
        return self.cast(self.op("com.microsoft.MurmurHash3", source, seed=seed, positive=1), np.int64)

    def pooled(self, ids: str, places: str, weights: str | None, slots: int, mean: bool) -> str:
        """As `multi.pooled`, on the last `slots` items of each row, whose padding may be anywhere. -> the places."""
        op = self.op
        is_item = self.is_present(ids)
        count = op("ReduceSum", is_item, [1])
        length = op("Min", count, slots)
        slot = op("Sub", op("CumSum", is_item, 1), op("Add", op("Sub", count, length), 1))
        # Padding and the oldest items go to one more slot, which is cut off.
        slot = op("Where", op("And", self.cast(is_item, bool), op("GreaterOrEqual", slot, 0)), slot, slots)

        def gathered(source: str, dtype: type) -> str:
            zeros = op("Expand", np.zeros((1, slots + 1), dtype), self.join([ROWS, self.constant([1])], axis=0))
            return self.columns(op("ScatterElements", zeros, slot, source, axis=1, reduction="add"), 0, slots)

        x = gathered(weights or self.cast(is_item, np.float32), np.float32)
        if mean:
            x = op("Div", x, self.cast(op("Max", length, 1), np.float32))
        is_missing = op("Mul", self.cast(op("Equal", length, 0), np.float32), np.eye(1, slots, dtype=np.float32))
        self.list_x.append(op("Add", x, is_missing))
        return gathered(places, np.int64)

    def from_past(self, feature: Feature, definition: Definition) -> str:
        """A rate or a history is encoded now for every key, and the file only looks a row's key up. -> the places."""
        table = self._encoder.past_tables[definition]
        if definition not in self._past_rows:
            keys = [0, *table.keys.view(np.int64).tolist()]
            lookup: dict[str, Any] = {"keys_int64s": keys, "values_int64s": list(range(len(keys))), "default_int64": 0}
            self._past_rows[definition] = self.op("ai.onnx.ml.LabelEncoder", self._past_key(feature), **lookup)
        rows = self._past_rows[definition]
        past = {definition: np.concatenate([definition.blank(1), table.values])}
        encoded = feature.encode(Block(_no_column, {}, self.vocabularies, past, _no_column, {}))
        if encoded.x is not None:
            self.list_x.append(self.op("Gather", encoded.x, rows))
        return self.cast(self.op("Gather", encoded.places.T.astype(np.int32), rows), np.int64)

    def _past_key(self, feature: Feature) -> str:
        """As `hashing.past_key_of`, in signed integers, which wrap round alike."""
        op = self.op
        key: str | int = 0
        has_key: str | int = 1
        for column in feature.columns:
            if column not in self._id_columns:
                raise UsageError(
                    f"A standalone file can't hold '{feature.name}', since its key '{column}' is no column of ids. "
                    "Use the bundle, or retrain with that column as categorical."
                )
            text = self.input(column, object)
            high, low = (self.murmur32(text, seed) for seed in KEY_SEEDS)
            shifted = op("Mul", key, np.array(JOINT_FACTOR, np.uint64).view(np.int64))
            key = op("Add", shifted, op("Add", op("Mul", high, 1 << 32), low))
            has_key = op("Mul", has_key, self.is_present(text))
        return op("Mul", key, has_key)
