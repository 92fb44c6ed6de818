"""The past of every key at one moment, as a bundle holds it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ctrflow.files import read_json, write_json
from ctrflow.layout import Array
from ctrflow.past.definition import Definition

PAST_FILES = "past*"
_SUMMARY = "past.json"


@dataclass(frozen=True)
class PastTable:
    keys: Array
    """uint64 (keys,), in order."""
    values: Array
    """(keys, width)"""

    def look_up(self, definition: Definition, keys: Array) -> Array:
        if not len(self.keys):
            return definition.blank(len(keys))
        places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        values = self.values.take(places, axis=0)
        values[self.keys.take(places) != keys] = definition.blank(1)
        return values

    def row(self, definition: Definition, key: int) -> list[Any]:
        """As `look_up`, for one key."""
        place = self.keys.searchsorted(np.uint64(key))
        is_known = place < len(self.keys) and self.keys[place] == key
        values: list[Any] = (self.values[place] if is_known else definition.blank(1)[0]).tolist()
        return values

    def save(self, folder: Path, definition: Definition) -> None:
        keys_path, values_path = _paths(folder, definition)
        np.save(keys_path, self.keys)
        np.save(values_path, self.values)

    @classmethod
    def load(cls, folder: Path, definition: Definition) -> Self:
        return cls(*(np.asarray(np.load(path, mmap_mode="r")) for path in _paths(folder, definition)))


def _paths(folder: Path, definition: Definition) -> tuple[Path, Path]:
    return folder / f"past-{definition.name}-keys.npy", folder / f"past-{definition.name}-values.npy"


def write_past_until(folder: Path, second: int) -> None:
    write_json(folder / _SUMMARY, {"until": second})


def read_past_until(folder: Path) -> int | None:
    """The tables in this folder know the labels of rows before this second. None if it has no tables."""
    if not (folder / _SUMMARY).exists():
        return None
    return int(read_json(folder / _SUMMARY)["until"])
