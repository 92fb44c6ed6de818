"""Texts' vectors in mapped Arrow files. A text is known by its hash, so no file holds one."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctrflow.files import atomic
from ctrflow.layout import Array


def write_vectors(path: Path, keys: Array, vectors: Array) -> None:
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    batch = pa.record_batch({"key": keys, "vector": lists})
    with atomic(path) as draft, pa.ipc.new_file(draft, batch.schema) as file:
        file.write(batch)


class StoredVectors:
    """Only the keys are held in memory."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths = list(paths)
        self._vectors: list[Array] = []
        keys = [np.empty(0, np.uint64)]
        for path in self.paths:
            with pa.memory_map(str(path)) as mapped:
                batch = pa.ipc.open_file(mapped).get_batch(0)
            keys.append(batch["key"].to_numpy())
            lists = batch["vector"]
            self._vectors.append(lists.values.to_numpy().reshape(len(batch), lists.type.list_size))
        self._file_starts = np.cumsum([len(each) for each in keys])
        self._keys, self._places = np.unique(np.concatenate(keys), return_index=True)

    def find(self, keys: Array) -> tuple[Array, Array]:
        """-> each key's file, or -1 if it is in none, and its row there"""
        if not len(self._keys):
            return np.full(len(keys), -1), np.zeros(len(keys), int)
        nearest = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
        places = self._places[nearest]
        files = self._file_starts.searchsorted(places, side="right") - 1
        return np.where(self._keys[nearest] == keys, files, -1), places - self._file_starts[files]

    def fill(self, keys: Array, vectors: Array) -> Array:
        """Copy each stored vector to its key's row of `vectors`. Returns which keys had one."""
        files, rows = self.find(keys)
        is_stored: Array = files >= 0
        for file in np.unique(files[is_stored]):
            in_file = files == file
            vectors[in_file] = self._vectors[file][rows[in_file]]
        return is_stored
