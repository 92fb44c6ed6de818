"""A BERT's weights as an ONNX graph, for a sentence model that is published without one."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from safetensors.numpy import load_file

from ctrflow.export.builder import Graph
from ctrflow.layout import Array


def is_plain_bert(config: dict[str, Any]) -> bool:
    """`config` is the model's config.json."""
    positions = config.get("position_embedding_type", "absolute")
    return (config.get("model_type"), config.get("hidden_act"), positions) == ("bert", "gelu", "absolute")


class _BertGraph(Graph):
    """It takes texts of equal length, so nothing is masked."""

    def __init__(self, config: dict[str, Any], weights: dict[str, Array]) -> None:
        super().__init__("")
        self.config = config
        self.weights = {name.removeprefix("bert."): array.astype(np.float32) for name, array in weights.items()}

    def linear(self, name: str, x: str) -> str:
        return self.op("Add", self.op("MatMul", x, self.weights[f"{name}.weight"].T), self.weights[f"{name}.bias"])

    def norm(self, name: str, x: str) -> str:
        scale = self.weights[f"{name}.LayerNorm.weight"]
        bias = self.weights[f"{name}.LayerNorm.bias"]
        return self.op("LayerNormalization", x, scale, bias, epsilon=self.config["layer_norm_eps"])

    def embeddings(self, ids: str) -> str:
        words = self.op("Gather", self.weights["embeddings.word_embeddings.weight"], ids)
        first_segment = self.weights["embeddings.token_type_embeddings.weight"][0]
        all_positions = self.weights["embeddings.position_embeddings.weight"] + first_segment
        positions = self.op("Slice", all_positions, [0], self.op("Shape", ids, start=1))
        return self.norm("embeddings", self.op("Add", words, positions))

    def attention(self, name: str, x: str) -> str:
        heads = self.config["num_attention_heads"]

        def by_head(part: str, axes: list[int]) -> str:
            return self.op(
                "Transpose", self.op("Reshape", self.linear(f"{name}.{part}", x), [0, 0, heads, -1]), perm=axes
            )

        scores = self.op("MatMul", by_head("query", [0, 2, 1, 3]), by_head("key", [0, 2, 3, 1]))
        shares = self.op("Softmax", self.op("Mul", scores, 1 / math.sqrt(self.config["hidden_size"] / heads)))
        mixed = self.op("MatMul", shares, by_head("value", [0, 2, 1, 3]))
        return self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])

    def residual(self, name: str, x: str, change: str) -> str:
        return self.norm(name, self.op("Add", self.linear(f"{name}.dense", change), x))

    def layer(self, name: str, x: str) -> str:
        x = self.residual(f"{name}.attention.output", x, self.attention(f"{name}.attention.self", x))
        wide = self.linear(f"{name}.intermediate.dense", x)
        return self.residual(f"{name}.output", x, self.op("com.microsoft.Gelu", wide))


def bert_as_onnx(config: dict[str, Any], weights: Path) -> bytes:
    """From `input_ids` (rows, tokens) to `last_hidden_state` (rows, tokens, width). `weights` is safetensors."""
    graph = _BertGraph(config, load_file(weights))
    x = graph.embeddings("input_ids")
    for number in range(config["num_hidden_layers"]):
        x = graph.layer(f"encoder.layer.{number}", x)
    ids = onnx.helper.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, ["rows", "tokens"])
    states = onnx.helper.make_tensor_value_info("last_hidden_state", onnx.TensorProto.FLOAT, None)
    graph.op("Identity", x, name=states.name)
    return bytes(graph.model([ids], [states]).SerializeToString())
