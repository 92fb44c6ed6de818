"""Everything below the lookup: the embedding table, in torch, Numba and ONNX. It knows no model."""
