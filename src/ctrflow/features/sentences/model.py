"""A pretrained sentence model in onnxruntime. It is two files: the ONNX graph, and JSON with its tokenizer."""

import json
from collections import defaultdict
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from ctrflow.errors import missing_extra
from ctrflow.files import read_json
from ctrflow.layout import Array

SENTENCE_FILES = "sentence-*"
# The tokenizer keeps far less. This spares it the rest of a very long text.
MOST_CHARACTERS = 4000
TOKENS_IN_A_BATCH = 1024
# If a graph has this output, its pooling is built in.
POOLED_OUTPUT = "sentence_embedding"
_INPUT_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}


def text_extra(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise missing_extra("A text feature with an encoder", "text") from None


@dataclass(frozen=True)
class SentenceFiles:
    folder: Path
    id: str
    """A hash of the model's graph, tokenizer and pooling."""

    @property
    def graph(self) -> Path:
        return self.folder / f"sentence-{self.id}.onnx"

    @property
    def description(self) -> Path:
        return self.folder / f"sentence-{self.id}.json"

    @property
    def known(self) -> Path:
        """In a bundle: the vectors of the log's commonest texts."""
        return self.folder / f"sentence-{self.id}.arrow"


class SentenceModel:
    """Each call runs on its caller's thread."""

    def __init__(self, files: SentenceFiles) -> None:
        import onnxruntime  # The encode stage of other projects should not wait for it.

        description = read_json(files.description)
        self._pooling = description["pooling"]
        self._tokenizer = text_extra("tokenizers").Tokenizer.from_str(json.dumps(description["tokenizer"])).compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # A failure is raised, and need not be printed too.
        # From bytes, so that the graph can't name other files, which a bundle would lack.
        self._session = onnxruntime.InferenceSession(files.graph.read_bytes(), options, ["CPUExecutionProvider"])
        outputs = [output.name for output in self._session.get_outputs()]
        self._output = POOLED_OUTPUT if POOLED_OUTPUT in outputs else outputs[0]
        self._inputs = {each.name: _INPUT_TYPES[each.type] for each in self._session.get_inputs()}
        self.length = int(self._run(np.zeros((1, 2), int)).shape[1])

    def embed(self, texts: list[str]) -> Array:
        """-> (texts, length), each of norm 1. A batch has no padding, so no text's vector depends on the others."""
        tokens = [self._tokenizer.encode(text[:MOST_CHARACTERS]).ids for text in texts]
        by_count = defaultdict(list)
        for row, ids in enumerate(tokens):
            if ids:
                by_count[len(ids)].append(row)
        vectors = np.zeros((len(texts), self.length), np.float32)
        for count, rows in by_count.items():
            size = max(1, TOKENS_IN_A_BATCH // count)
            for start in range(0, len(rows), size):
                batch = rows[start : start + size]
                vectors[batch] = self._run(np.array([tokens[row] for row in batch]))
        return vectors

    def _run(self, ids: Array) -> Array:
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        feed = {name: given[name].astype(dtype) for name, dtype in self._inputs.items()}
        vectors = self._session.run([self._output], feed)[0].astype(np.float32)
        if vectors.ndim == 3:
            vectors = vectors[:, 0] if self._pooling == "cls" else vectors.mean(1)
        return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))
