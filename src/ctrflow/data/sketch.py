"""A sample of a set of rows, small enough for a lineage, that shows how far two sets overlap."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ctrflow.layout import Array

_ALL_HASHES = 2**64 - 1


@dataclass(frozen=True)
class Sketch:
    """All of a set's hashes up to a limit."""

    hashes: Array
    limit: int

    @classmethod
    def of(cls, blocks: Iterable[Array], size: int) -> "Sketch":
        lowest = np.zeros(0, np.uint64)
        limit = _ALL_HASHES
        for hashes in blocks:
            lowest = np.union1d(lowest, hashes[hashes <= np.uint64(limit)])
            if len(lowest) > size:
                lowest = lowest[:size]
                limit = int(lowest[-1])
        return cls(lowest, limit)

    @classmethod
    def from_text(cls, text: str) -> "Sketch":
        numbers = np.frombuffer(base64.b64decode(text), "<u8")
        return cls(numbers[1:], int(numbers[0]))

    def as_text(self) -> str:
        return base64.b64encode(self.limit.to_bytes(8, "little") + self.hashes.astype("<u8").tobytes()).decode()

    @property
    def distinct(self) -> float:
        """About how many hashes the whole set has."""
        return len(self.hashes) * _ALL_HASHES / self.limit

    def found_in(self, other: "Sketch") -> Array:
        """For each hash that the other sketch can answer for, whether its set has it."""
        return np.isin(self.hashes[self.hashes <= np.uint64(other.limit)], other.hashes)
