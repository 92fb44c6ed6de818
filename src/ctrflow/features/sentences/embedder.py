"""From texts to their vectors, running the model only on those that it has not met."""

from collections import OrderedDict
from pathlib import Path
from threading import Lock

import numpy as np
import polars as pl

from ctrflow.data.hashing import column_hashes
from ctrflow.features.sentences.model import SentenceFiles, SentenceModel
from ctrflow.features.sentences.stored import StoredVectors, write_vectors
from ctrflow.files import fingerprint
from ctrflow.layout import Array

RECENT_TEXTS = 50_000


def cached_files(cache: Path, model_id: str) -> list[Path]:
    """`cache` is a project's folder of all the vectors that its runs have computed."""
    return sorted(cache.glob(f"{model_id}/*.arrow"))


def add_to_cache(cache: Path, model_id: str, keys: Array, vectors: Array) -> None:
    """In a file of their own, so any number of processes may add at once."""
    write_vectors(cache / model_id / f"{fingerprint(keys.tolist())}.arrow", keys, vectors)


class Embedder:
    """Any thread may use it."""

    def __init__(self, files: SentenceFiles) -> None:
        self.id = files.id
        self.model = SentenceModel(files)
        self._known = [files.known] if files.known.exists() else []
        self._stored = StoredVectors(self._known)
        self._recent: OrderedDict[int, Array] = OrderedDict()
        self._lock = Lock()
        self._cache: Path | None = None

    def use_cache(self, cache: Path) -> None:
        self._cache = cache
        self._stored = StoredVectors([*self._known, *cached_files(cache, self.id)])

    def vectors(self, texts: pl.Series) -> Array:
        """(texts, length), for texts of which none is missing."""
        keys, first_rows, text_of_row = np.unique(column_hashes(texts), return_index=True, return_inverse=True)
        vectors = np.empty((len(keys), self.model.length), np.float32)
        unstored = np.flatnonzero(~self._stored.fill(keys, vectors))
        new = []
        with self._lock:
            for place, key in zip(unstored.tolist(), keys[unstored].tolist(), strict=True):
                if key in self._recent:
                    self._recent.move_to_end(key)
                    vectors[place] = self._recent[key]
                else:
                    new.append(place)
        if new:
            vectors[new] = self.model.embed(texts.gather(first_rows[new]).to_list())
            self._remember(keys[new], vectors[new])
        return np.asarray(vectors[text_of_row])

    def _remember(self, keys: Array, vectors: Array) -> None:
        if self._cache:
            add_to_cache(self._cache, self.id, keys, vectors)
        with self._lock:
            # Copies, or one text that stays would keep its whole block in memory.
            self._recent.update(zip(keys.tolist(), map(np.copy, vectors), strict=True))
            while len(self._recent) > RECENT_TEXTS:
                self._recent.popitem(last=False)
