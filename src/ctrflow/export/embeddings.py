"""A bundle's vectors, each with the raw value that it stands for."""

from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from pyarrow import parquet

from ctrflow.bundle.manifest import VECTORS, Bundle
from ctrflow.errors import UsageError
from ctrflow.features.encoder import CALENDAR, Encoder, Feature
from ctrflow.files import atomic
from ctrflow.layout import RESERVED, Array, Layout


def mapped_vectors(bundle: Bundle, layout: Layout) -> Array:
    if VECTORS not in bundle.manifest["files"]:
        raise UsageError(f"A model of kind {bundle.manifest['model']['name']} has no vectors.")
    return np.asarray(np.memmap(bundle.folder / VECTORS, np.float32, "r")).reshape(layout.table_rows, -1)


def _values(encoder: Encoder, feature: Feature) -> tuple[str, pl.Series]:
    if feature.is_listed:
        return "value", encoder.vocabulary(feature.name)
    if feature.kind == "numeric":
        bounds = [-np.inf, *feature.edges, np.inf]
        return "range", pl.Series([f"[{low:.7g}, {high:.7g})" for low, high in pairwise(bounds)])
    numbers = pl.int_range(feature.size - RESERVED, eager=True).cast(pl.String)
    return "value" if feature.kind in CALENDAR else "hash bucket", numbers


def write_embeddings(bundle: Bundle, out: Path) -> None:
    encoder = Encoder.load(bundle.folder)
    vectors = mapped_vectors(bundle, encoder.layout)
    with atomic(out) as draft, ExitStack() as stack:
        writer = None
        for feature, field in zip(encoder.features, encoder.layout.fields, strict=True):
            if feature.table != feature.name:
                continue
            kind, values = _values(encoder, feature)
            kinds = pl.Series(["missing", "unknown"]).extend_constant(kind, len(values))
            table = pl.DataFrame({
                "field": feature.name,
                "kind": kinds,
                "value": pl.concat([pl.Series([None] * RESERVED, dtype=pl.String), values]),
                "vector": vectors[field.start : field.start + len(kinds)],
            }).to_arrow()  # fmt: skip
            writer = writer or stack.enter_context(parquet.ParquetWriter(draft, table.schema))
            writer.write_table(table)
