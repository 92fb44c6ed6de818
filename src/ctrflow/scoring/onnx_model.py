"""Run a bundle's ONNX graph."""

from pathlib import Path

import numpy as np
import onnxruntime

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
    return onnxruntime.InferenceSession(path, options, providers=[provider])


class OnnxModel:
    def __init__(self, path: Path, device: str = "cpu") -> None:
        self._session = open_session(path, device)
        self._rows = CPU_ROWS if device == "cpu" else GPU_ROWS

    def predict(self, ids: Array, values: Array, output: str = "probability") -> Array:
        results = np.empty(len(ids), np.float32)
        for start in range(0, len(ids), self._rows):
            rows = slice(start, start + self._rows)
            inputs = {"ids": ids[rows]}
            if values.shape[1]:
                inputs["values"] = values[rows]
            results[rows] = self._session.run([output], inputs)[0]
        return results
