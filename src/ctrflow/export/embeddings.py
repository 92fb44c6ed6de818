"""A bundle's vectors, each with the raw value that it stands for."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
from pyarrow import parquet

from ctrflow.bundle.manifest import VECTORS, Bundle
from ctrflow.errors import UsageError
from ctrflow.features.encoder import Encoder
from ctrflow.files import atomic
from ctrflow.layout import RESERVED, Array, Layout


def mapped_vectors(bundle: Bundle, layout: Layout) -> Array:
    if VECTORS not in bundle.files:
        raise UsageError(f"A model of kind {bundle.manifest.model['name']} has no vectors.")
    return np.asarray(np.memmap(bundle.folder / VECTORS, np.float32, "r")).reshape(layout.table_rows, -1)


def write_embeddings(bundle: Bundle, out: Path) -> None:
    encoder = Encoder.load(bundle.folder)
    vectors = mapped_vectors(bundle, encoder.layout)
    with atomic(out) as draft, ExitStack() as stack:
        writer = None
        for feature, field in zip(encoder.features, encoder.layout.fields, strict=True):
            if not feature.owns_table:
                continue
            kind, values = feature.meanings(encoder.vocabularies)
            kinds = pl.Series(["missing", "unknown"]).extend_constant(kind, len(values))
            table = pl.DataFrame(
                {
                    "field": feature.name,
                    "kind": kinds,
                    "value": pl.concat([pl.Series([None] * RESERVED, dtype=pl.String), values]),
                    "vector": vectors[field.start : field.start + len(kinds)],
                }
            ).to_arrow()
            writer = writer or stack.enter_context(parquet.ParquetWriter(draft, table.schema))
            writer.write_table(table)
