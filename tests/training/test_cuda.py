from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from torch import distributed

from ctrflow.config.sections.model import Model, Train, built_in_models
from ctrflow.evaluation.metrics import auc
from ctrflow.export.bundling import check_parity, write_float_model
from ctrflow.more_labels import MoreLabel
from ctrflow.scoring.scorer import OnnxModel
from ctrflow.training.architecture import Architecture
from ctrflow.training.batches import Batches
from ctrflow.training.learner import Learner
from ctrflow.training.loop import Job, fit
from ctrflow.training.process_group import DistributedGroup, ProcessGroup
from ctrflow.training.recipe import Recipe
from ctrflow.training.search import distill, search
from tests.helpers import LAYOUT, examples
from tests.models.inputs import RICH, rich_examples

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

SMALL = Architecture("deepfm", 4, (8, 8), dropout=0.2, batch_norm=True)
RECIPE = Recipe(batch_size=64, max_epochs=6, patience=9, device="cuda", precision="bfloat16")
JOB = Job(LAYOUT, examples(4000), examples(1000, 1))


def valid_auc(model):
    return auc(JOB.valid.labels, model.logits(JOB.valid), JOB.valid.weights)


def batches(recipe, count):
    return list(islice(Batches(JOB.train, LAYOUT, recipe).starting_at(0), count))


@pytest.mark.parametrize("name", built_in_models())
def test_each_model_learns_and_then_exports_and_scores_on_the_cpu(name, tmp_path):
    model, _ = fit(JOB, replace(SMALL, name=name), RECIPE)
    write_float_model(model, tmp_path)
    check_parity(model, JOB.valid, OnnxModel(tmp_path / "model.onnx").logits(JOB.valid.ids, JOB.valid.values))
    assert valid_auc(model) > 0.73


def test_the_captured_step_follows_the_cpu_as_the_rates_change():
    recipes = [replace(RECIPE, device=device, precision="float32") for device in ("cpu", "cuda")]
    cpu, cuda = learners = [
        Learner(LAYOUT, Architecture("deepfm", 4, (8,)), each, [0.4], ProcessGroup()) for each in recipes
    ]
    for learner, recipe in zip(learners, recipes, strict=True):
        learner.table *= 100
        for step, batch in enumerate(batches(recipe, 12)):
            learner.scale_learning_rates(1 - step / 15)
            learner.step(batch)
    torch.testing.assert_close(cuda.table.cpu(), cpu.table, atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(cuda.network.cpu().state_dict(), cpu.network.state_dict(), atol=1e-5, rtol=1e-3)


def test_a_step_does_not_wait_for_the_card():
    learner, steps = Learner(LAYOUT, SMALL, RECIPE, [0.4], ProcessGroup()), batches(RECIPE, 20)
    for batch in steps[:10]:
        learner.step(batch)
    before = learner.table.clone()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in steps[10:]:
            learner.scale_learning_rates(0.5)
            learner.step(batch)
        learner.sweep(0.1, 0.5)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(before, learner.table)


def test_resuming_and_a_warm_start(tmp_path):
    job, seen = replace(JOB, checkpoints=tmp_path, checkpoint_seconds=0), []

    def interrupt(rows):
        seen.append(rows)
        if len(seen) == 200:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(job, SMALL, RECIPE, interrupt)
    resumed, state = fit(job, SMALL, RECIPE, interrupt)
    assert len(seen) <= state.step + 4 and valid_auc(resumed) > 0.73
    short = replace(JOB, train=JOB.train[:400], parent=resumed, window_rows=len(JOB.train))
    child = fit(short, SMALL, replace(RECIPE, max_epochs=1))[0]
    assert np.corrcoef(child.logits(JOB.valid), resumed.logits(JOB.valid))[0, 1] > 0.99


def test_auto_takes_the_card_through_the_search_and_its_student():
    runs = search(JOB, Model(hidden=[8]), Train(search_trials=2), print)
    student = distill(JOB, runs, print)
    assert {run.plan.recipe.device for run in runs} == {"cuda"} and valid_auc((student or runs[0]).model) > 0.73


def test_a_group_exchanges_over_nccl(tmp_path):
    distributed.init_process_group("nccl", store=distributed.FileStore(str(tmp_path / "meet"), 1), rank=0, world_size=1)
    try:
        group = DistributedGroup()
        assert valid_auc(fit(replace(JOB, group=group), SMALL, RECIPE)[0]) > 0.73 and group.bytes_sent
    finally:
        distributed.destroy_process_group()


@pytest.mark.parametrize("name", ["deepfm", "tests.models.own:Attentive"])
def test_attention_dense_inputs_two_labels_and_a_users_model(name):
    job = Job(RICH, rich_examples(4000), rich_examples(1000, 1), more_labels=(MoreLabel("like", 1),))
    model, _ = fit(job, replace(SMALL, name=name), replace(RECIPE, learning_rate=0.01))
    assert auc(job.valid.clicks, model.logits(job.valid), job.valid.weights) > 0.79
