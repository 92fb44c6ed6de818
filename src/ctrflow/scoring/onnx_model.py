"""Run a bundle's ONNX graph."""

from pathlib import Path

import numpy as np
import onnxruntime

from ctrflow.bundle.links import unlinked
from ctrflow.errors import UsageError
from ctrflow.layout import Array

# Rows in one call of the model: on a CPU, few enough that a layer's output stays in the cache.
CPU_ROWS = 1024
GPU_ROWS = 1 << 16


def open_session(path: Path, device: str = "cpu") -> onnxruntime.InferenceSession:
    """Each call of it runs on its caller's thread, so callers decide how many cores work."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    provider = f"{device.upper()}ExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise UsageError(f"This onnxruntime can't score on {device}. Install onnxruntime-gpu, or use the device cpu.")
    with unlinked(path) as plain:
        return onnxruntime.InferenceSession(plain, options, providers=[provider])


def with_label_axis(scores: Array) -> Array:
    return scores[:, None] if scores.ndim == 1 else scores


class OnnxModel:
    def __init__(self, path: Path, device: str = "cpu") -> None:
        self._session = open_session(path, device)
        self._rows = CPU_ROWS if device == "cpu" else GPU_ROWS
        self._row_shapes = {output.name: output.shape[1:] for output in self._session.get_outputs()}
        has_several = "probabilities" in self._row_shapes
        self.every_probability = "probabilities" if has_several else "probability"
        """The output with all the labels. With one, it has no axis for them."""
        self.every_logit = "logits" if has_several else "logit"

    def probabilities(self, ids: Array, values: Array) -> Array:
        """(rows, labels)"""
        return with_label_axis(self.predict(ids, values, self.every_probability))

    def logits(self, ids: Array, values: Array) -> Array:
        """(rows, labels). That of a label with a `given` is conditional."""
        return with_label_axis(self.predict(ids, values, self.every_logit))

    def predict(self, ids: Array, values: Array, output: str = "probability") -> Array:
        """One of the graph's outputs, by default the click's probability."""
        results = np.empty((len(ids), *self._row_shapes[output]), np.float32)
        for start in range(0, len(ids), self._rows):
            rows = slice(start, start + self._rows)
            inputs = {"ids": ids[rows]}
            if values.shape[1]:
                inputs["values"] = values[rows]
            results[rows] = self._session.run([output], inputs)[0]
        return results
