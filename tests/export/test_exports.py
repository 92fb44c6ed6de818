import numpy as np
import onnxruntime
import polars as pl
import pytest

import ctrflow
from ctrflow.errors import UsageError
from ctrflow.export.embeddings import mapped_vectors, write_embeddings
from ctrflow.export.standalone import write_standalone
from tests.helpers import clicks


def test_the_standalone_file_matches_the_scorer_on_unseen_and_missing_values_too(scorer, tmp_path):
    rows = clicks(400, seed=9).with_columns(
        pl.col("time").str.to_datetime(time_zone="UTC").dt.epoch("s"), pl.col("position").cast(str)
    )
    rows = pl.concat([rows, rows[:3].with_columns(site=pl.lit("néw"), ad=pl.lit("広告"), price=np.inf), rows.clear(1)])
    write_standalone(scorer.bundle, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    numbers = {"tensor(float)": np.float32, "tensor(double)": np.float64}
    inputs = {
        spec.name: rows[spec.name].to_numpy().astype(numbers[spec.type])
        if spec.type in numbers
        else rows[spec.name].fill_null("").to_numpy()
        for spec in session.get_inputs()
    }
    np.testing.assert_allclose(session.run(["probability"], inputs)[0], scorer.score(rows), atol=1e-5)


def test_embeddings_carry_their_raw_values(scorer, tmp_path):
    write_embeddings(scorer.bundle, tmp_path / "vectors.parquet")
    row = clicks(1).with_columns(device=pl.lit("tv"), time=pl.lit(0, pl.Int64))
    ids = scorer.encoder.encode(scorer.reader.conform(row))[0][0]
    slot = [field.name for field in scorer.encoder.layout.fields].index("device")
    written = pl.read_parquet(tmp_path / "vectors.parquet").filter(field="device", value="tv")["vector"].item()
    np.testing.assert_array_equal(written, mapped_vectors(scorer.bundle, scorer.encoder.layout)[ids[slot]])


def test_a_copy_of_the_bundle_replaces_only_a_bundle(scorer, tmp_path):
    for _ in range(2):
        scorer.bundle.copy_to(tmp_path / "live")
    assert ctrflow.load(tmp_path / "live").bundle.id == scorer.bundle.id
    with pytest.raises(UsageError, match="would be lost"):
        scorer.bundle.copy_to(tmp_path)
