"""Write format_1.tar.xz: the weights of each model of release c32e4a6, with its logits. Run it with that release."""

import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ctrflow.models.architecture import WIRINGS, Architecture

from ctrflow.training.loop import Job, fit
from ctrflow.training.recipe import Recipe
from tests.helpers import LAYOUT, examples

with TemporaryDirectory() as scratch, tarfile.open(Path(__file__).with_name("format_1.tar.xz"), "w:xz") as archive:
    for name in WIRINGS:
        architecture = Architecture(name, 4, (4, 3), dropout=0.1, batch_norm=name != "lr_dnn")
        recipe = Recipe(batch_size=128, max_epochs=4, learning_rate=0.01, table_learning_rate=0.03)
        model, _ = fit(Job(LAYOUT, examples(2000), examples(300, 1), logit_offset=-0.3), architecture, recipe)
        model.save(Path(scratch, name))
        np.save(Path(scratch, name, "logits.npy"), model.logits(examples(50, 2)))
        archive.add(Path(scratch, name), name)
