"""Scoring with onnxruntime. Never imports torch, Prefect, DVC or Great Expectations."""
