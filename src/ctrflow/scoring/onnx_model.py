"""Run a bundle's ONNX graph."""

from pathlib import Path

import numpy as np
import onnxruntime

from ctrflow.bundle.links import unlinked
from ctrflow.errors import UsageError
from ctrflow.layout import Array

# Rows in one call of the model: on a CPU, few enough that a layer's output stays in the cache.
CPU_ROWS = 512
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


class OnnxModel:
    def __init__(self, path: Path, device: str = "cpu") -> None:
        self._session = open_session(path, device)
        self._rows = CPU_ROWS if device == "cpu" else GPU_ROWS
        shapes = {output.name: output.shape for output in self._session.get_outputs()}
        self.labels: int = shapes["probabilities"][1] if "probabilities" in shapes else 1

    def predict(self, ids: Array, values: Array, output: str = "probability") -> Array:
        """(rows,): the click's `probability` or `logit`"""
        return self._run(ids, values, output, np.empty(len(ids), np.float32))

    def probabilities(self, ids: Array, values: Array) -> Array:
        """(rows, labels)"""
        if self.labels == 1:
            return self.predict(ids, values)[:, None]
        return self._run(ids, values, "probabilities", np.empty((len(ids), self.labels), np.float32))

    def logits(self, ids: Array, values: Array) -> Array:
        """(rows, labels). That of a label with a `given` is conditional."""
        if self.labels == 1:
            return self.predict(ids, values, "logit")[:, None]
        return self._run(ids, values, "logits", np.empty((len(ids), self.labels), np.float32))

    def _run(self, ids: Array, values: Array, output: str, results: Array) -> Array:
        for start in range(0, len(ids), self._rows):
            rows = slice(start, start + self._rows)
            inputs = {"ids": ids[rows]}
            if values.shape[1]:
                inputs["values"] = values[rows]
            results[rows] = self._session.run([output], inputs)[0]
        return results
