from dataclasses import replace

import numpy as np
import pytest
import torch

from ctrflow.config.sections.model import Model, Train
from ctrflow.embeddings.torch_store import TorchStore
from ctrflow.errors import UsageError
from ctrflow.evaluation.metrics import auc, measure, sigmoid
from ctrflow.layout import Examples
from ctrflow.training.architecture import Architecture
from ctrflow.training.batches import Batches
from ctrflow.training.learner import Learner
from ctrflow.training.loop import Job, fit
from ctrflow.training.process_group import ProcessGroup
from ctrflow.training.recipe import Recipe
from ctrflow.training.search import best_of, distill, search, search_and_distill
from tests.helpers import LAYOUT, examples

SMALL = Architecture("deepfm", 4, (8, 8), dropout=0.2, batch_norm=True)
RECIPE = Recipe(batch_size=64, max_epochs=3, patience=9)
JOB = Job(LAYOUT, examples(2000), examples(400, 1))


@pytest.mark.parametrize("name", ["deepfm", "lr", "dnn"])
def test_the_kernels_follow_autograd_and_the_torch_update_step_for_step(name):
    architecture = Architecture(name, 4, (8,))
    fast, plain = (Learner(LAYOUT, architecture, RECIPE, [0.4], ProcessGroup()) for _ in range(2))
    plain.store = TorchStore(plain.spec)
    for learner in (fast, plain):
        learner.table *= 100
    for _, batch in zip(range(10), Batches(JOB.train, LAYOUT, RECIPE).starting_at(0), strict=False):
        gradients = []
        for learner in (fast, plain):
            learner.step(batch)
            rows, values = learner.store.gradients()
            gradients.append(torch.zeros(LAYOUT.table_rows, learner.spec.width).index_add(0, rows, values))
        torch.testing.assert_close(*gradients, atol=1e-6, rtol=1e-3)
        torch.testing.assert_close(fast.table, plain.table, atol=1e-6, rtol=1e-3)
        torch.testing.assert_close(fast.network.curves.knots, plain.network.curves.knots, atol=1e-5, rtol=1e-3)


def numbered(rows):
    data = examples(rows)
    return Examples(
        data.ids, data.values, (np.arange(rows) < rows / 2).astype(np.int8), np.arange(rows, dtype=np.float32)
    )


@pytest.mark.parametrize(("rows", "workers"), [(65, 1), (101, 2), (5000, 3)])
def test_an_epoch_holds_every_row(rows, workers, monkeypatch):
    monkeypatch.setattr("ctrflow.training.batches.WINDOW_ROWS", 500)
    recipe = replace(RECIPE, max_epochs=1)
    shares = [list(Batches(numbered(rows), LAYOUT, recipe, rank, workers).starting_at(0)) for rank in range(workers)]
    assert len({len(share) for share in shares}) == 1
    assert {row for share in shares for batch in share for row in batch.weights.tolist()} == set(range(rows))


def test_a_file_sorted_by_label_gives_mixed_batches(monkeypatch):
    monkeypatch.setattr("ctrflow.training.batches.WINDOW_ROWS", 16_384)
    batches = Batches(numbered(200_000), LAYOUT, Recipe(batch_size=1024)).starting_at(0)
    assert all(0.35 < batch.labels.mean() < 0.65 for batch in batches)


def test_one_row_more_than_a_batch_and_batches_with_no_clicks():
    train = replace(examples(65), labels=(np.arange(65) == 0).astype(np.int8))
    model, state = fit(replace(JOB, train=train), SMALL, replace(RECIPE, batch_size=8))
    assert state.rows_seen == 3 * 65 and np.isfinite(model.logits(JOB.valid)).all()


def test_the_best_weights_are_kept_when_they_come_first_and_patience_never_runs_out():
    valid = replace(JOB.valid, labels=1 - JOB.valid.labels)
    model, state = fit(replace(JOB, valid=valid, calibrate=False), SMALL, RECIPE)
    assert state.best is state.history[0] and not state.stopped
    assert measure(valid.labels, sigmoid(model.logits(valid)), valid.weights)["logloss"] == pytest.approx(
        state.best.valid_logloss
    )
    assert fit(replace(JOB, valid=valid, calibrate=False), SMALL, replace(RECIPE, patience=1))[1].step < state.step


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path):
    job, seen = replace(JOB, checkpoints=tmp_path, checkpoint_seconds=0), []

    def interrupt(rows):
        seen.append(rows)
        if len(seen) == 51:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(job, SMALL, RECIPE, interrupt)
    resumed, unbroken = fit(job, SMALL, RECIPE, interrupt)[0], fit(JOB, SMALL, RECIPE)[0]
    assert len(seen) <= 3 * 32 + 2
    np.testing.assert_array_equal(resumed.table, unbroken.table)
    np.testing.assert_array_equal(resumed.logits(JOB.valid), unbroken.logits(JOB.valid))


def test_a_nan_loss_stops_the_run():
    with pytest.raises(UsageError, match="NaN"):
        fit(JOB, SMALL, replace(RECIPE, table_learning_rate=1e30))


@pytest.mark.parametrize("architecture", [SMALL, Architecture("deepfm", 4, (64, 64), batch_norm=False)])
def test_bfloat16_learns_too(architecture):
    model, _ = fit(JOB, architecture, replace(RECIPE, precision="bfloat16"))
    assert auc(JOB.valid.labels, model.logits(JOB.valid), JOB.valid.weights) > 0.73


def test_the_search_moves_only_auto_settings_and_a_student_learns_the_mean_of_its_runs():
    job = replace(
        JOB, logit_offset=-1, calibrate=False, valid=replace(JOB.valid, weights=np.where(JOB.valid.labels, 1, np.e))
    )
    runs = search(job, Model(hidden=[8], dropout=0.25), Train(search_trials=4, device="cpu"), print)
    assert {run.plan.architecture.dropout for run in runs} == {0.25} and len(
        {run.plan.recipe.table_decay for run in runs}
    ) > 1
    outcome = distill(job, [best_of(runs)] * 2, print)
    assert [check.step for check in outcome.state.history] == [outcome.state.step]
    student = outcome.model
    taught = [sigmoid(model.logits(JOB.valid)) for model in (student, best_of(runs).model)]
    assert np.abs(np.subtract(*taught)).mean() < 0.03 and student.recipe == best_of(runs).model.recipe


def test_fixing_every_searched_setting_as_tune_does_still_distils(monkeypatch):
    train = Train(
        table_decay=1.0, table_learning_rate=0.03, learning_rate=0.02, max_epochs=3, search_trials=3, device="cpu"
    )
    runs = []
    monkeypatch.setattr("ctrflow.training.search.TEACHER_MARGIN", 0.1)
    _, trials = search_and_distill(JOB, Model(embedding_dim=4, hidden=[8], dropout=0.1), train, runs.append)
    assert len({trial.plan.recipe.seed for trial in trials}) == 3 and len(runs) == 4


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
def test_asking_for_absent_cuda_is_a_clear_error():
    with pytest.raises(UsageError, match="no CUDA device"):
        search(JOB, Model(), Train(device="cuda"), print)


def test_the_learning_rate_scale_reaches_adam():
    learner = Learner(LAYOUT, SMALL, RECIPE, [0.4], ProcessGroup())
    batch = next(Batches(JOB.train, LAYOUT, RECIPE).starting_at(0))
    for scale in (0.0, 0.5):
        before = learner.network.bias.item()
        learner.scale_learning_rates(scale)
        learner.step(batch)
        assert abs(learner.network.bias.item() - before) == pytest.approx(scale * RECIPE.learning_rate, rel=0.2)
