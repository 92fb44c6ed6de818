"""Refuse a table that can't fit, before any work is done."""

from ctrflow.errors import UsageError
from ctrflow.machine import memory_bytes

WORKING_BYTES = 1 << 30


def check_memory(table_rows: int, vector_dim: int, available: int | None = None, labels: int = 1) -> None:
    # Three copies: the weights, their average and the best so far. The first has two columns of optimiser state.
    floats_per_row = 3 * (labels + vector_dim) + 2
    needed = 4 * table_rows * floats_per_row + WORKING_BYTES
    available = available or memory_bytes()
    if needed > available:
        raise UsageError(
            f"Training a table of {table_rows:,} rows needs {needed / 1e9:.1f} GB, "
            f"and there are {available / 1e9:.1f}. "
            "Lower encode.max_vocabulary, a feature's hash_buckets or model.embedding_dim, or raise encode.min_count."
        )
